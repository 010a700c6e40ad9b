/* p4 on Pioneer. Link with -lp4, and start with `pioneer run --procgroup FILE -- PROGRAM`.
 *
 * Calls that return a status give 0. One that fails prints why and ends the job, or after
 * p4_soft_errors(TRUE) prints why and gives -1. One thread at a time may call the library.
 */
#ifndef P4_H
#define P4_H

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef TRUE
#define TRUE 1
#endif
#ifndef FALSE
#define FALSE 0
#endif
#define P4_TRUE 1
#define P4_FALSE 0
#define P4VOID void
#define P4BOOL int

/* Data types. Nothing is converted, as all machines of a job represent numbers alike. */
#define P4NOX 0
#define P4INT 1
#define P4LNG 2
#define P4FLT 3
#define P4DBL 4

typedef unsigned long p4_usc_time_t;

/* Joins the job, and takes p4's own options out of the arguments. */
int p4_initenv(int *argc, char **argv);
/* These two have nothing left to do: every process runs, and can reach every other. */
int p4_create_procgroup(void);
int p4_initfc(void);
/* Waits for the other processes to do the same or exit, and leaves the job. */
int p4_wait_for_end(void);

int p4_get_my_id(void);
int p4_num_total_ids(void);
int p4_num_total_slaves(void);

/* A send never waits for its receive, and `msg` may be reused at once. */
int p4_send(int type, int to, const void *msg, int len);
int p4_sendfc(int type, int to, const void *msg, int len);
int p4_sendx(int type, int to, const void *msg, int len, int data_type);
/* Sends to every other process, which receives in the usual way. */
int p4_broadcast(int type, const void *msg, int len);
int p4_broadcastx(int type, const void *msg, int len, int data_type);

/* -1 in *type or *from is a wildcard. A null *msg asks for a buffer, which p4_msg_free frees;
 * any other must have room for the message. All four are set to describe it. */
int p4_recv(int *type, int *from, char **msg, int *len);
int p4_recvfc(int *type, int *from, char **msg, int *len);
/* Whether p4_recv would find a message now. If so, sets *type and *from. */
int p4_messages_available(int *type, int *from);

/* Every process calls these together. `op` combines y into x, element by element. */
int p4_global_op(int type, void *x, int nelem, int size, void (*op)(char *x, char *y, int nelem),
                 int data_type);
void p4_global_barrier(int type);

#define P4_DECLARE_OPS(kind)                                 \
    void p4_##kind##_sum_op(char *x, char *y, int nelem);    \
    void p4_##kind##_mult_op(char *x, char *y, int nelem);   \
    void p4_##kind##_max_op(char *x, char *y, int nelem);    \
    void p4_##kind##_min_op(char *x, char *y, int nelem);    \
    void p4_##kind##_absmax_op(char *x, char *y, int nelem); \
    void p4_##kind##_absmin_op(char *x, char *y, int nelem);
P4_DECLARE_OPS(int)
P4_DECLARE_OPS(flt)
P4_DECLARE_OPS(dbl)
#undef P4_DECLARE_OPS

/* Both kinds of memory are private to the process. The allocators give null if there is none. */
char *p4_msg_alloc(int len);
void p4_msg_free(void *msg);
char *p4_shmalloc(int len);
void p4_shfree(void *memory);

/* The time since p4_initenv: in milliseconds, microseconds and seconds. */
int p4_clock(void);
p4_usc_time_t p4_ustimer(void);
double p4_usclock(void);

/* Prints the message and the value, and ends the job. */
void p4_error(const char *message, int value) __attribute__((noreturn));
/* Gives the previous setting. */
int p4_soft_errors(int on);
char *p4_machine_type(void);
int p4_get_dbg_level(void);
void p4_set_dbg_level(int level);

/* These print on standard output behind the process's id; p4_dprintfl only up to the debug level.
 * They are defined here because Rust cannot define a variadic function. */
static __inline__ void p4_vdprintf_(const char *format, va_list arguments) {
    printf("p%d: ", p4_get_my_id());
    vprintf(format, arguments);
    fflush(stdout);
}

static __inline__ void p4_dprintf(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    p4_vdprintf_(format, arguments);
    va_end(arguments);
}

static __inline__ void p4_dprintfl(int level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (level <= p4_get_dbg_level()) p4_vdprintf_(format, arguments);
    va_end(arguments);
}

#ifdef __cplusplus
}
#endif

#endif
