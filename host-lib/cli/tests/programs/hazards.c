/* usage: hazards NAME
 *
 * Things that have bitten the users of other MPI transports, each between two ranks. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
enum { MIB = 1 << 20 };

static int rank, peer;

static void swap(size_t size, int tag) {
    char *out = allocate(size), *in = allocate(size);
    fill(out, size, 2 * tag + rank);
    MPI_Sendrecv(out, size, MPI_BYTE, peer, tag, in, size, MPI_BYTE, peer, tag, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(is_filled(in, size, 2 * tag + peer));
    free(out);
    free(in);
}

static void *untouched(size_t size, int protection) {
    void *pages = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    madvise(pages, size, MADV_HUGEPAGE);
    return pages;
}

static void over_2_gib(void) {
    const size_t count = (1u << 28) + 1001, stride = 1 << 22;
    uint64_t *words = untouched(8 * count, PROT_READ | PROT_WRITE);
    if (rank == 0) {
        for (size_t i = 1000; i < count; i += stride) words[i] = i;
        MPI_Send(words, count, MPI_UINT64_T, peer, 0, WORLD);
        return;
    }
    MPI_Status status;
    int received;
    MPI_Recv(words, count, MPI_UINT64_T, peer, 0, WORLD, &status);
    MPI_Get_count(&status, MPI_UINT64_T, &received);
    CHECK((size_t)received == count && words[count - 1] == count - 1);
    for (size_t i = 0; i < count; i++) CHECK(words[i] == (i % stride == 1000 ? i : 0));
}

static void untouched_pages(void) {
    for (size_t size = 8; size <= 16 * MIB; size *= 8) {
        char *in = allocate(size);
        memset(in, 1, size);
        MPI_Sendrecv(untouched(size, PROT_READ), size, MPI_BYTE, peer, 0, in, size, MPI_BYTE, peer,
                     0, WORLD, MPI_STATUS_IGNORE);
        CHECK(in[0] == 0 && memcmp(in, in + 1, size - 1) == 0);
    }
}

static long peak_mib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss / 1024;
}

/* Receives `count` messages, of which the ith starts at `text + i`, a few hundred at a time. */
static void receive_flood(const char *text, int count, int size) {
    enum { BATCH = 500 };
    char *in = allocate(BATCH * size);
    MPI_Request receives[BATCH];
    MPI_Status statuses[BATCH];
    for (int first = 0; first < count; first += BATCH) {
        for (int i = 0; i < BATCH; i++)
            MPI_Irecv(in + i * size, size, MPI_BYTE, peer, 1, WORLD, &receives[i]);
        MPI_Waitall(BATCH, receives, statuses);
        for (int i = 0; i < BATCH; i++) CHECK(memcmp(in + i * size, text + first + i, size) == 0);
    }
    free(in);
}

/* Rank 1 waits for the tag that comes last. The largest flood is 390 MiB. */
static void flood(void) {
    enum { MESSAGES = 100000, LARGEST = 4096, BOUND_MIB = 48 };
    static MPI_Request sends[MESSAGES];
    static MPI_Status statuses[MESSAGES];
    static char out[MESSAGES + LARGEST];
    const int sizes[] = {8, 512, LARGEST};
    fill(out, sizeof out, 1);
    long before = peak_mib();
    for (size_t s = 0; s < COUNT(sizes); s++) {
        if (rank == 0) {
            for (int i = 0; i < MESSAGES; i++)
                MPI_Isend(out + i, sizes[s], MPI_BYTE, peer, 1, WORLD, &sends[i]);
            MPI_Send(NULL, 0, MPI_BYTE, peer, 2, WORLD);
            MPI_Waitall(MESSAGES, sends, statuses);
        } else {
            MPI_Recv(NULL, 0, MPI_BYTE, peer, 2, WORLD, MPI_STATUS_IGNORE);
            CHECK(peak_mib() - before < BOUND_MIB);
            receive_flood(out, MESSAGES, sizes[s]);
        }
        MPI_Barrier(WORLD);
    }
}

static void truncate_once(int size, int room, int posted_first) {
    char *message = allocate(size);
    MPI_Request request;
    int class;
    if (rank == 0) {
        fill(message, size, size);
        if (posted_first) MPI_Barrier(WORLD);
        MPI_Send(message, size, MPI_BYTE, peer, 0, WORLD);
    } else {
        if (!posted_first) MPI_Probe(peer, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(message, room, MPI_BYTE, peer, 0, WORLD, &request);
        if (posted_first) MPI_Barrier(WORLD);
        MPI_Error_class(MPI_Wait(&request, MPI_STATUS_IGNORE), &class);
        CHECK(class == MPI_ERR_TRUNCATE && is_filled(message, room, size));
        for (int i = room; i < size; i++) CHECK(message[i] == 0);
    }
    swap(size, 0);
}

static void truncation(void) {
    const int sizes[] = {16, 500, 5000, 4 * MIB};
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (size_t s = 0; s < COUNT(sizes); s++) {
        for (int posted_first = 0; posted_first < 2; posted_first++) {
            truncate_once(sizes[s], 3, posted_first);
            truncate_once(sizes[s], sizes[s] - 1, posted_first);
        }
    }
}

/* The children come and go while a transfer is under way, and one scribbles on its buffers. */
static void children(void) {
    enum { SIZE = 4 * MIB };
    char *out = allocate(SIZE), *in = allocate(SIZE);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int status;
    fill(out, SIZE, rank);
    MPI_Irecv(in, SIZE, MPI_BYTE, peer, 0, WORLD, &requests[0]);
    MPI_Isend(out, SIZE, MPI_BYTE, peer, 0, WORLD, &requests[1]);
    MPI_Barrier(WORLD);
    pid_t child = fork();
    if (child == 0) {
        memset(out, 0, SIZE);
        memset(in, 0, SIZE);
        exit(7);
    }
    CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
    CHECK(WEXITSTATUS(system("exit 3")) == 3);
    MPI_Waitall(2, requests, statuses);
    CHECK(is_filled(in, SIZE, peer));
    swap(8, 1);
    swap(SIZE, 2);
}

static void *converse(void *tag) {
    const size_t sizes[] = {8, 600, 200000};
    for (int i = 0; i < 150; i++) swap(sizes[i % COUNT(sizes)], (intptr_t)tag);
    return NULL;
}

static void *wait_for_the_end(void *unused) {
    MPI_Recv(NULL, 0, MPI_BYTE, peer, 99, WORLD, MPI_STATUS_IGNORE);
    return unused;
}

/* One more thread sits in a receive all the while. */
static void threads(void) {
    pthread_t waiter, talkers[4];
    CHECK(pthread_create(&waiter, NULL, wait_for_the_end, NULL) == 0);
    for (size_t i = 0; i < COUNT(talkers); i++)
        CHECK(pthread_create(&talkers[i], NULL, converse, (void *)i) == 0);
    for (size_t i = 0; i < COUNT(talkers); i++) pthread_join(talkers[i], NULL);
    MPI_Send(NULL, 0, MPI_BYTE, peer, 99, WORLD);
    pthread_join(waiter, NULL);
}

static void stopped_for_a_minute(void) {
    swap(8, 0);
    double began = MPI_Wtime();
    if (rank == 1) {
        pid_t self = getpid(), alarm = fork();
        if (alarm == 0) {
            sleep(61);
            _exit(kill(self, SIGCONT));
        }
        raise(SIGSTOP);
        waitpid(alarm, NULL, 0);
        CHECK(MPI_Wtime() - began >= 60);
    }
    swap(MIB, 1);
}

/* Rank 0 leaves at once, with more sent than rank 1 will hold, while rank 1 is still busy. */
static void early_exit(void) {
    enum { MESSAGES = 9000, SIZE = 512 };
    static char out[MESSAGES + SIZE];
    static MPI_Request sends[MESSAGES];
    static MPI_Status statuses[MESSAGES];
    fill(out, sizeof out, 1);
    if (rank == 0) {
        for (int i = 0; i < MESSAGES; i++)
            MPI_Isend(out + i, SIZE, MPI_BYTE, peer, 1, WORLD, &sends[i]);
        MPI_Send(NULL, 0, MPI_BYTE, peer, 2, WORLD);
        MPI_Waitall(MESSAGES, sends, statuses);
        return;
    }
    MPI_Request never;
    int done;
    MPI_Irecv(NULL, 0, MPI_BYTE, peer, 3, WORLD, &never);
    MPI_Recv(NULL, 0, MPI_BYTE, peer, 2, WORLD, MPI_STATUS_IGNORE);
    usleep(300000);
    receive_flood(out, MESSAGES, SIZE);
    /* A receive that is never matched may be cancelled after its source has gone. */
    usleep(500000);
    MPI_Test(&never, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Cancel(&never);
    MPI_Wait(&never, MPI_STATUS_IGNORE);
}

static const struct {
    const char *name;
    void (*run)(void);
} HAZARDS[] = {
    {"over-2-gib", over_2_gib}, {"untouched-pages", untouched_pages},
    {"flood", flood},           {"truncation", truncation},
    {"children", children},     {"threads", threads},
    {"early-exit", early_exit}, {"stopped-for-a-minute", stopped_for_a_minute},
};

int main(int argc, char **argv) {
    size_t chosen = 0;
    while (argc == 2 && chosen < COUNT(HAZARDS) && strcmp(HAZARDS[chosen].name, argv[1]) != 0)
        chosen++;
    CHECK(argc == 2 && chosen < COUNT(HAZARDS));

    int wanted = HAZARDS[chosen].run == threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided;
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    CHECK(provided >= wanted);
    MPI_Comm_rank(WORLD, &rank);
    peer = 1 - rank;
    HAZARDS[chosen].run();
    return MPI_Finalize();
}
