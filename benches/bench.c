/* The MPI benchmarks behind `cargo xtask bench`. One source serves every transport.
 *
 *     bench BOARD TEST SIZE...
 *
 * Rank 0 prints one figure for each SIZE: seconds, microseconds, million messages a second or GB/s.
 * Two-rank tests run between the first and the last rank, each pinned to a core. BOARD is an
 * empty file through which the ranks take turns without touching the transport under test.
 *
 * With BENCH_CACHE=shared or separate, a figure is taken again until its two cores were so placed.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { DATA_TAG = 1, CONTROL_TAG, UNSENT_TAG };
enum { CACHE_LINE = 64 };
enum { WINDOW = 64, WORKING_SET = 16 << 20, SAMPLES = 9, POSTED = 1000, MAX_RANKS = 256 };
static const double SAMPLE_SECONDS = 0.01;
/* A line passes between cores that share a cache in less than this, and between others in more. */
static const double NEAR_SECONDS = 80e-9;

static struct board {
    atomic_int arrived, finished, turn[MAX_RANKS], listening;
    double delay[MAX_RANKS];
    atomic_int met, shares_cache;
    _Alignas(2 * CACHE_LINE) atomic_long line;
} * board;

static int rank, ranks, peer;
static size_t size;
static char *outgoing, *incoming;
static unsigned exchanges;

static void fail(const char *why) {
    fprintf(stderr, "bench: %s\n", why);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void count_up(atomic_int *counter) {
    ++*counter;
    syscall(SYS_futex, counter, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void sleep_until(atomic_int *counter, int goal) {
    for (int seen; (seen = *counter) < goal;)
        syscall(SYS_futex, counter, FUTEX_WAIT, seen, NULL, NULL, 0);
}

static void sleep_until_all_arrive(void) {
    count_up(&board->arrived);
    sleep_until(&board->arrived, ranks);
}

/* Pins this process to the first or second core that it may use. */
static void pin(int index) {
    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &cores) && index-- == 0) {
            CPU_ZERO(&cores);
            CPU_SET(core, &cores);
            if (sched_setaffinity(0, sizeof cores, &cores) == 0) return;
        }
    fail("two cores are needed");
}

static void send_to(int to, const void *data, size_t bytes, int tag) {
    MPI_Send(data, bytes, MPI_BYTE, to, tag, MPI_COMM_WORLD);
}

static void receive_from(int from, void *data, size_t bytes, int tag) {
    MPI_Recv(data, bytes, MPI_BYTE, from, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Messages in flight at once. Each has a buffer of its own. */
static int window(void) { return size * WINDOW <= WORKING_SET ? WINDOW : WORKING_SET / size; }

static void ping_pong(void) {
    if (rank == 0) send_to(peer, outgoing, size, DATA_TAG);
    receive_from(peer, incoming, size, DATA_TAG);
    if (rank != 0) send_to(peer, outgoing, size, DATA_TAG);
}

static void stream(void) {
    MPI_Request requests[WINDOW];
    MPI_Status *ignore = MPI_STATUSES_IGNORE;
    int count = window();
    for (int i = 0; i < count; i++)
        if (rank == 0)
            MPI_Isend(outgoing + i * size, size, MPI_BYTE, peer, DATA_TAG, MPI_COMM_WORLD,
                      &requests[i]);
        else
            MPI_Irecv(incoming + i * size, size, MPI_BYTE, peer, DATA_TAG, MPI_COMM_WORLD,
                      &requests[i]);
    MPI_Waitall(count, requests, ignore);
    if (rank == 0)
        receive_from(peer, NULL, 0, CONTROL_TAG);
    else
        send_to(peer, NULL, 0, CONTROL_TAG);
}

/* An application writes what it sends and reads what it gets. A buffer that never changed would
 * stay in the other core's cache, and flatter the transports that copy only once. */
static void produce(void) {
    for (size_t i = 0; i < size; i += CACHE_LINE) outgoing[i] = (char)exchanges;
}

static void consume(void) {
    char wrong = 0;
    for (size_t i = 0; i < size; i += CACHE_LINE) wrong |= incoming[i] ^ (char)exchanges;
    if (wrong) fail("wrong data arrived");
}

static void working_ping_pong(void) {
    exchanges++;
    if (rank == 0) {
        produce();
        send_to(peer, outgoing, size, DATA_TAG);
    }
    receive_from(peer, incoming, size, DATA_TAG);
    consume();
    if (rank != 0) {
        produce();
        send_to(peer, outgoing, size, DATA_TAG);
    }
}

static void halo(void) {
    MPI_Request requests[2];
    MPI_Status *ignore = MPI_STATUSES_IGNORE;
    exchanges++;
    MPI_Irecv(incoming, size, MPI_BYTE, peer, DATA_TAG, MPI_COMM_WORLD, &requests[0]);
    produce();
    MPI_Isend(outgoing, size, MPI_BYTE, peer, DATA_TAG, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, ignore);
    consume();
}

static void copy(void) {
    for (int i = 0; i < window(); i++) memcpy(incoming + i * size, outgoing + i * size, size);
}

static void allreduce(void) {
    MPI_Allreduce(outgoing, incoming, size / 8, MPI_UINT64_T, MPI_MAX, MPI_COMM_WORLD);
}

static void alltoall(void) {
    MPI_Alltoall(outgoing, size, MPI_BYTE, incoming, size, MPI_BYTE, MPI_COMM_WORLD);
}

static void barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }

/* The root moves on, or it could run ahead of all others. */
static void broadcast(void) {
    int root = exchanges++ % ranks;
    MPI_Bcast(rank == root ? outgoing : incoming, size, MPI_BYTE, root, MPI_COMM_WORLD);
}

/* A halo exchange with both neighbours in a ring of all ranks. */
static void ring(void) {
    MPI_Request requests[4];
    MPI_Status *ignore = MPI_STATUSES_IGNORE;
    int neighbours[] = {(rank + 1) % ranks, (rank + ranks - 1) % ranks};
    exchanges++;
    for (int i = 0; i < 2; i++)
        MPI_Irecv(incoming + i * size, size, MPI_BYTE, neighbours[i], DATA_TAG, MPI_COMM_WORLD,
                  &requests[i]);
    produce();
    for (int i = 0; i < 2; i++)
        MPI_Isend(outgoing, size, MPI_BYTE, neighbours[i], DATA_TAG, MPI_COMM_WORLD,
                  &requests[2 + i]);
    MPI_Waitall(4, requests, ignore);
    consume();
}

/* These give the ranks that take part rank 0's value. */
static void agree_in_pair(double *value) {
    if (rank == 0)
        send_to(peer, value, sizeof *value, CONTROL_TAG);
    else
        receive_from(peer, value, sizeof *value, CONTROL_TAG);
}

static void agree_among_all(double *value) { MPI_Bcast(value, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD); }

static void agree_alone(double *value) { (void)value; }

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, int count) {
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

static double time_batch(void (*step)(void), long steps) {
    double start = now();
    for (long i = 0; i < steps; i++) step();
    return now() - start;
}

/* The median time of one step. Finding the batch's length is the warm-up. */
static double seconds_for(void (*step)(void), void (*agree)(double *)) {
    long steps = 1;
    for (int long_enough = 0; long_enough < 2;) {
        double seconds = time_batch(step, steps);
        agree(&seconds);
        /* Twice in a row, so that one stall does not pass for a full batch. */
        long_enough = seconds >= SAMPLE_SECONDS ? long_enough + 1 : 0;
        if (!long_enough) steps *= 2;
    }
    double samples[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) samples[i] = time_batch(step, steps) / steps;
    return median(samples, SAMPLES);
}

static void check_received(size_t bytes) {
    if (memcmp(incoming, outgoing, bytes) != 0) fail("wrong data arrived");
}

static double latency(void) {
    double seconds = seconds_for(ping_pong, agree_in_pair);
    check_received(size);
    return seconds / 2 * 1e6;
}

static double rate(void) {
    double seconds = seconds_for(stream, agree_in_pair);
    /* The receiver stays in MPI until the sender has finished: vader may still owe it replies. */
    agree_in_pair(&seconds);
    if (rank != 0) check_received(window() * size);
    return window() / seconds / 1e6;
}

static double bandwidth(void) { return rate() * size / 1e3; }

static double ping_pong_time(void) {
    return seconds_for(working_ping_pong, agree_in_pair) / 2 * 1e6;
}

static double stream_time(void) { return 1 / rate(); }

static double halo_time(void) { return seconds_for(halo, agree_in_pair) * 1e6; }

/* Latency while receives wait for a rank that sends nothing. */
static double posted(void) {
    static MPI_Request requests[POSTED];
    if (ranks < 3) fail("posted needs three ranks");
    for (int i = 0; i < POSTED; i++)
        MPI_Irecv(NULL, 0, MPI_BYTE, 1, UNSENT_TAG + i, MPI_COMM_WORLD, &requests[i]);
    double figure = latency();
    for (int i = 0; i < POSTED; i++) {
        MPI_Cancel(&requests[i]);
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    }
    return figure;
}

static double copy_bandwidth(void) {
    return rank == 0 ? window() * size / seconds_for(copy, agree_alone) / 1e9 : 0;
}

static double allreduce_time(void) {
    double seconds = seconds_for(allreduce, agree_among_all);
    check_received(size);
    return seconds * 1e6;
}

static double alltoall_time(void) {
    if (size * ranks > WORKING_SET) fail("the size is too large");
    double seconds = seconds_for(alltoall, agree_among_all);
    for (int from = 0; from < ranks; from++)
        if (memcmp(incoming + from * size, outgoing + rank * size, size) != 0)
            fail("wrong data arrived");
    return seconds * 1e6;
}

static double barrier_time(void) { return seconds_for(barrier, agree_among_all) * 1e6; }

static double broadcast_time(void) {
    double seconds = seconds_for(broadcast, agree_among_all);
    for (int i = 0; i < ranks; i++) broadcast();
    check_received(size);
    return seconds * 1e6;
}

static double ring_time(void) { return seconds_for(ring, agree_among_all) * 1e6; }

static double pair_time(void) { return alltoall_time() / (ranks * (ranks - 1)); }

static void *wait_for_the_end(void *unused) {
    receive_from(peer, NULL, 0, CONTROL_TAG);
    return unused;
}

/* The time of a send, after a pause, while another thread of the rank waits in a receive. */
static double threads(void) {
    enum { SENDS = 51, PAUSE_MICROSECONDS = 5000 };
    double seconds[SENDS] = {0};
    pthread_t waiter;
    peer = 1 - rank;
    if (rank == 0 && pthread_create(&waiter, NULL, wait_for_the_end, NULL) != 0)
        fail("cannot start a thread");
    for (int i = 0; i < SENDS; i++)
        if (rank == 0) {
            usleep(PAUSE_MICROSECONDS);
            double start = now();
            send_to(peer, outgoing, size, DATA_TAG);
            seconds[i] = now() - start;
        } else {
            receive_from(peer, incoming, size, DATA_TAG);
        }
    if (rank == 0)
        pthread_join(waiter, NULL);
    else
        send_to(peer, NULL, 0, CONTROL_TAG);
    return median(seconds, SENDS) * 1e6;
}

/* The seconds from the launch, whose time is in BENCH_LAUNCHED, until all have left MPI_Init. */
static double start(void) {
    const char *launched = getenv("BENCH_LAUNCHED");
    struct timespec time;
    if (!launched) fail("BENCH_LAUNCHED is not set");
    allreduce();
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec - atof(launched);
}

/* The one-way time of the very first message from rank 0 to each rank of the upper half. */
static double cold(void) {
    int first = ranks / 2;
    double sent;
    pin(rank != 0);
    sleep_until_all_arrive();
    if (rank >= first) {
        sleep_until(&board->turn[rank], 1);
        MPI_Request request;
        MPI_Irecv(&sent, sizeof sent, MPI_BYTE, 0, DATA_TAG, MPI_COMM_WORLD, &request);
        board->listening = rank;
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        board->delay[rank] = (now() - sent) * 1e6;
        send_to(0, NULL, 0, CONTROL_TAG);
    }
    for (int to = first; rank == 0 && to < ranks; to++) {
        count_up(&board->turn[to]);
        while (board->listening != to) sched_yield();
        sent = now();
        send_to(to, &sent, sizeof sent, DATA_TAG);
        receive_from(to, NULL, 0, CONTROL_TAG);
    }
    return rank == 0 ? median(board->delay + first, ranks - first) : 0;
}

/* The floor under that: the time for a word to pass by way of a third process that was asleep. */
static double wake(void) {
    enum { PASSES = 31, SENDER = 0, HELPER = 1, RECEIVER = 2 };
    if (ranks != 3) fail("wake needs three ranks");
    if (rank != HELPER) pin(rank != SENDER);
    sleep_until_all_arrive();
    for (int pass = 1; pass <= PASSES; pass++)
        if (rank == SENDER) {
            for (double start = now(); now() - start < 100e-6;) continue;
            board->delay[pass] = -now();
            count_up(&board->turn[HELPER]);
            sleep_until(&board->turn[SENDER], pass);
        } else if (rank == HELPER) {
            sleep_until(&board->turn[HELPER], pass);
            board->listening = pass;
        } else {
            while (board->listening != pass) continue;
            board->delay[pass] += now();
            count_up(&board->turn[SENDER]);
        }
    return rank == SENDER ? median(board->delay + 1, PASSES) * 1e6 : 0;
}

/* Every other rank exchanges a message with both of the pair, and then falls silent. */
static void introduce_bystanders(void) {
    int pair[] = {0, ranks - 1};
    for (int other = 1; other < ranks - 1; other++)
        for (int i = 0; i < 2; i++)
            if (rank == other || rank == pair[i]) {
                int partner = rank == other ? pair[i] : other;
                MPI_Sendrecv(outgoing, 8, MPI_BYTE, partner, CONTROL_TAG, incoming, 8, MPI_BYTE,
                             partner, CONTROL_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            }
    sleep_until_all_arrive();
}

static const struct test {
    const char *name;
    double (*measure)(void);
    int is_for_a_pair;
} TESTS[] = {
    {"latency", latency, 1},
    {"rate", rate, 1},
    {"bandwidth", bandwidth, 1},
    {"posted", posted, 1},
    {"memcpy", copy_bandwidth, 1},
    {"cold", cold, 0},
    {"wake", wake, 0},
    {"allreduce", allreduce_time, 0},
    {"alltoall", alltoall_time, 0},
    {"ping-pong", ping_pong_time, 1},
    {"stream", stream_time, 1},
    {"halo", halo_time, 1},
    {"barrier", barrier_time, 0},
    {"broadcast", broadcast_time, 0},
    {"ring", ring_time, 0},
    {"pair", pair_time, 0},
    {"threads", threads, 0},
    {"start", start, 0},
    {"busy", allreduce_time, 0},
};

static const struct test *test_named(const char *name) {
    for (size_t i = 0; i < sizeof TESTS / sizeof *TESTS; i++)
        if (strcmp(TESTS[i].name, name) == 0) return &TESTS[i];
    fail("no such test");
    return NULL;
}

static void open_board(const char *path) {
    int file = open(path, O_RDWR);
    if (file < 0 || ftruncate(file, sizeof *board) != 0) fail("cannot open the board");
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (board == MAP_FAILED) fail("cannot map the board");
}

static void meet(int count) {
    static int meetings;
    count_up(&board->met);
    sleep_until(&board->met, ++meetings * count);
}

/* The time in which a cache line passes between the first and the last rank. */
static double pass_line(void) {
    enum { BATCHES = 5, PASSES = 1000 };
    static long passes;
    double samples[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = now();
        for (int i = 0; i < PASSES; i++, passes++) {
            if (passes % 2 != (rank != 0)) continue;
            while (board->line != passes) continue;
            board->line = passes + 1;
        }
        samples[batch] = (now() - start) / PASSES;
    }
    return median(samples, BATCHES);
}

/* A virtual machine's host may move its cores at any time, which changes a figure several times. */
static int cores_share_cache(const struct test *test) {
    int count = test->is_for_a_pair ? 2 : ranks;
    meet(count);
    if (rank == 0 || rank == ranks - 1) {
        cpu_set_t cores;
        sched_getaffinity(0, sizeof cores, &cores);
        if (!test->is_for_a_pair) pin(rank != 0);
        double seconds = pass_line();
        if (rank == 0) board->shares_cache = seconds < NEAR_SECONDS;
        sched_setaffinity(0, sizeof cores, &cores);
    }
    meet(count);
    return board->shares_cache;
}

static double measure(const struct test *test) {
    const char *cache = getenv("BENCH_CACHE");
    /* The first two happen only once, and the others have more than their ranks on the cores. */
    if (!cache || strstr("cold start wake threads busy", test->name)) return test->measure();
    int wanted = strcmp(cache, "shared") == 0;
    for (;;) {
        /* A host chooses a place anew when a core wakes. */
        while (cores_share_cache(test) != wanted) usleep(5000);
        double figure = test->measure();
        if (cores_share_cache(test) == wanted) return figure;
    }
}

static void measure_sizes(const struct test *test, char **sizes) {
    for (; *sizes; sizes++) {
        size = strtoul(*sizes, NULL, 10);
        if (size == 0 || size > WORKING_SET) fail("a size is from 1 byte to 16 MiB");
        /* Real pages with real data: untouched memory is one page of zeros, always in cache. */
        size_t used = size * (window() > ranks ? window() : ranks);
        if (used > WORKING_SET) used = WORKING_SET;
        for (size_t i = 0; i < used; i++) outgoing[i] = (char)(i % 251 + 1);
        memset(incoming, 0, used);
        double figure = measure(test);
        if (rank == 0) printf("%.6g\n", figure);
    }
}

int main(int argc, char **argv) {
    int level =
        argc > 2 && strcmp(argv[2], "threads") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    MPI_Init_thread(&argc, &argv, level, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc < 4 || ranks < 2 || ranks > MAX_RANKS) fail("usage: bench BOARD TEST SIZE...");
    open_board(argv[1]);
    const struct test *test = test_named(argv[2]);
    outgoing = aligned_alloc(4096, WORKING_SET);
    incoming = aligned_alloc(4096, WORKING_SET);
    if (!outgoing || !incoming) fail("out of memory");

    int takes_part = !test->is_for_a_pair || rank == 0 || rank == ranks - 1;
    if (test->is_for_a_pair) {
        peer = ranks - 1 - rank;
        introduce_bystanders();
        if (takes_part) pin(rank != 0);
    }
    if (takes_part) measure_sizes(test, argv + 3);
    /* Ranks with nothing to do sleep here: in MPI_Finalize they would spin. */
    if (rank == 0) count_up(&board->finished);
    sleep_until(&board->finished, 1);
    MPI_Finalize();
    return 0;
}
