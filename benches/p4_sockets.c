/* The calls of p4's ring test over TCP, so that the same test runs on `pioneer ip`.
 * A process can send only to the next one, and receive only from the one before.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "p4.h"

enum { PORT = 7404, ATTEMPTS = 6000, PAUSE_MICROSECONDS = 10000 };

static int id, ids, next, previous;

void p4_error(const char *message, int value) {
    fprintf(stderr, "p%d: %s: %d\n", id, message, value);
    exit(1);
}

static int must(int result, const char *what) {
    if (result < 0) p4_error(what, errno);
    return result;
}

static const char *variable(const char *name) {
    if (!getenv(name)) p4_error("start this under `pioneer ip`", 0);
    return getenv(name);
}

static struct sockaddr_in address_of(int process) {
    uint32_t own = ntohl(inet_addr(variable("PIONEER_ADDRESS")));
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(PORT), .sin_addr = {htonl(own - id + process)}};
}

/* Tries until the process listens. */
static int dial(int process) {
    struct sockaddr_in address = address_of(process);
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        int connection = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
        if (connect(connection, (struct sockaddr *)&address, sizeof address) == 0)
            return connection;
        close(connection);
        usleep(PAUSE_MICROSECONDS);
    }
    p4_error("cannot connect to process", process);
}

int p4_initenv(int *argc, char **argv) {
    (void)argc, (void)argv;
    id = atoi(variable("PIONEER_RANK"));
    ids = atoi(variable("PIONEER_SIZE"));
    struct sockaddr_in own = address_of(id);
    int listener = must(socket(AF_INET, SOCK_STREAM, 0), "socket"), on = 1;
    must(bind(listener, (struct sockaddr *)&own, sizeof own), "bind");
    must(listen(listener, 1), "listen");
    next = dial((id + 1) % ids);
    must(setsockopt(next, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
    previous = must(accept(listener, NULL, NULL), "accept");
    return close(listener);
}

int p4_sendfc(int type, int to, const void *msg, int len) {
    int header[] = {type, len};
    struct iovec parts[] = {{header, sizeof header}, {(void *)msg, len}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    if (sendmsg(next, &message, 0) != (ssize_t)sizeof header + len) p4_error("cannot send to", to);
    return 0;
}

int p4_recvfc(int *type, int *from, char **msg, int *len) {
    int header[2];
    if (recv(previous, header, sizeof header, MSG_WAITALL) != sizeof header ||
        recv(previous, *msg, header[1], MSG_WAITALL) != header[1])
        p4_error("cannot receive from", *from);
    *type = header[0];
    *len = header[1];
    return 0;
}

double p4_usclock(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int p4_create_procgroup(void) { return 0; }
int p4_initfc(void) { return 0; }
int p4_wait_for_end(void) { return 0; }
int p4_get_my_id(void) { return id; }
int p4_num_total_ids(void) { return ids; }
char *p4_msg_alloc(int len) { return malloc(len); }
void p4_msg_free(void *msg) { free(msg); }
