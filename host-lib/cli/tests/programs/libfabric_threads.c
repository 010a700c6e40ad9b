/* usage: libfabric_threads signal|counter|control
 *
 * The calls that a second thread may make at any time, even under FI_THREAD_DOMAIN:
 * those that end a wait, and those of the control interface. The process has one domain, whose
 * endpoint sends to itself. */
#define _GNU_SOURCE
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <stdatomic.h>

#include "check.h"

#define OK(call) CHECK((call) == 0)
enum { FOR_EVER = -1, CALLS = 10000 };

static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_cntr *counter;
static struct fid_ep *ep;
static char name[FI_NAME_MAX];
static fi_addr_t self;

static void open_all(enum fi_threading threading) {
    struct fi_info *hints = fi_allocinfo(), *info;
    size_t length = sizeof name;
    hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
    hints->domain_attr->threading = threading;
    OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
    OK(fi_fabric(info->fabric_attr, &fabric, NULL));
    OK(fi_domain(fabric, info, &domain, NULL));
    OK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
    OK(fi_cq_open(domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_UNSPEC}, &cq, NULL));
    OK(fi_cntr_open(domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &counter, NULL));
    OK(fi_endpoint(domain, info, &ep, NULL));
    OK(fi_ep_bind(ep, &av->fid, 0));
    OK(fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV));
    OK(fi_enable(ep));
    OK(fi_getname(&ep->fid, name, &length));
    CHECK(fi_av_insert(av, name, 1, &self, 0, NULL) == 1);
}

static void close_all(void) {
    struct fid *objects[] = {&ep->fid, &counter->fid, &cq->fid, &av->fid, &domain->fid};
    for (size_t i = 0; i < COUNT(objects); i++) OK(fi_close(objects[i]));
}

struct waiter {
    void (*wait)(void);
    pthread_t thread;
    atomic_int id;
};

static void *run_waiter(void *argument) {
    struct waiter *waiter = argument;
    waiter->id = gettid();
    waiter->wait();
    return NULL;
}

static int is_asleep(pid_t thread) {
    char path[32], state;
    snprintf(path, sizeof path, "/proc/%d/stat", thread);
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
    fclose(file);
    return state == 'S';
}

/* Returns when a new thread sleeps inside `wait`. */
static void start(struct waiter *waiter, void (*wait)(void)) {
    *waiter = (struct waiter){.wait = wait};
    OK(pthread_create(&waiter->thread, NULL, run_waiter, waiter));
    AWAIT(waiter->id != 0 && is_asleep(waiter->id));
}

static void join(struct waiter *waiter) { AWAIT(pthread_tryjoin_np(waiter->thread, NULL) == 0); }

static void wait_for_signal(void) {
    CHECK(fi_cq_sread(cq, &(struct fi_cq_entry){0}, 1, NULL, FOR_EVER) == -FI_EAGAIN);
}

static void signal_waiters(enum fi_threading threading, int count) {
    struct waiter waiters[count];
    open_all(threading);
    /* A signal that finds no waiter ends the next wait, and no later one. */
    OK(fi_cq_signal(cq));
    wait_for_signal();
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < count; i++) start(&waiters[i], wait_for_signal);
        OK(fi_cq_signal(cq));
        for (int i = 0; i < count; i++) join(&waiters[i]);
    }
    close_all();
}

static atomic_int messages, is_done;

static void *send_and_receive(void *unused) {
    for (int in; !is_done; messages++) {
        int out = messages;
        struct fi_cq_entry entry;
        OK(fi_trecv(ep, &in, sizeof in, NULL, self, 0, 0, &in));
        OK(fi_tinject(ep, &out, sizeof out, self, 0));
        CHECK(fi_cq_sread(cq, &entry, 1, NULL, 60000) == 1 && entry.op_context == &in && in == out);
    }
    return unused;
}

/* Makes `call` again and again while another thread's messages flow. Returns how often. */
static uint64_t during_messages(void (*call)(void)) {
    pthread_t thread;
    uint64_t calls = 0;
    OK(pthread_create(&thread, NULL, send_and_receive, NULL));
    for (; calls < CALLS; calls++) {
        /* Some calls come after so many messages that the other thread has stopped locking. */
        if (calls % 100 == 0)
            for (int enough = messages + 1000; messages < enough;) usleep(100);
        call();
    }
    is_done = 1;
    OK(pthread_join(thread, NULL));
    return calls;
}

static void add_one(void) { OK(fi_cntr_add(counter, 1)); }
static void wait_for_one(void) { OK(fi_cntr_wait(counter, 1, FOR_EVER)); }
static void wait_for_error(void) { CHECK(fi_cntr_wait(counter, 2, FOR_EVER) == -FI_EAVAIL); }

static void change_counter(void) {
    struct waiter waiter;
    open_all(FI_THREAD_DOMAIN);
    start(&waiter, wait_for_one);
    add_one();
    join(&waiter);
    start(&waiter, wait_for_error);
    OK(fi_cntr_seterr(counter, 1));
    join(&waiter);
    uint64_t added = during_messages(add_one);
    CHECK(fi_cntr_read(counter) == 1 + added);
    close_all();
}

/* Each of these changes a table that sends and receives read. */
static void open_and_close_objects(void) {
    struct fid_cq *spare;
    fi_addr_t address;
    CHECK(fi_av_insert(av, name, 1, &address, 0, NULL) == 1);
    OK(fi_cq_open(domain, &(struct fi_cq_attr){0}, &spare, NULL));
    OK(fi_av_remove(av, &address, 1, 0));
    OK(fi_close(&spare->fid));
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    if (strcmp(argv[1], "signal") == 0) {
        signal_waiters(FI_THREAD_DOMAIN, 1);
        signal_waiters(FI_THREAD_SAFE, 3);
    } else if (strcmp(argv[1], "counter") == 0) {
        change_counter();
    } else {
        CHECK(strcmp(argv[1], "control") == 0);
        open_all(FI_THREAD_DOMAIN);
        during_messages(open_and_close_objects);
        close_all();
    }
    return 0;
}
