/* The floor under any libfabric provider: an MPI's own libfabric layer, over next to nothing.
 *
 * Preloaded into a job, this replaces the provider's tagged calls with a ring for each pair, in the
 * empty file that BARE_RINGS names. It has no gate, no lock, no sleep, no errors and no long
 * messages. The provider still answers the MPI's questions, so the MPI takes the same paths.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_tagged.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
#ifdef __x86_64__
#pragma GCC target("prfchw")
#endif

enum { LINE = 64, INLINE = 40, LONGEST = 8192, PREFETCHED = 1024, RANKS = 8, CELLS = 256 };
enum { PAYLOADS = CELLS * LONGEST };

struct cell {
    _Alignas(LINE) atomic_uint stamp;
    uint32_t length, data, offset;
    uint64_t tag;
    char bytes[INLINE];
};

static struct ring {
    struct cell cells[CELLS];
    _Alignas(2 * LINE) atomic_uint read;
    _Alignas(2 * LINE) char payloads[PAYLOADS + LONGEST];
} (*rings)[RANKS];

/* A receive that waits for its message, or a message that waits for its receive. */
struct waiting {
    uint64_t tag, ignore;
    void *buffer, *context;
    uint32_t length, data;
};

struct queue {
    unsigned head, tail;
    struct waiting entries[CELLS];
};

static struct peer {
    unsigned written, credit, offset;
    struct queue posted, unexpected;
} peers[RANKS];

static struct fi_cq_tagged_entry completions[4 * CELLS];
static unsigned completed, reported, empty_polls;
static int rank, ranks;
static struct fi_ops_cq *real_queue;

static void fail(const char *why) {
    fprintf(stderr, "bare ring: %s\n", why);
    abort();
}

static void push(struct queue *queue, struct waiting entry) {
    if (queue->tail - queue->head == CELLS) fail("too many wait");
    queue->entries[queue->tail++ % CELLS] = entry;
}

/* Takes the oldest entry that matches. */
static inline int take(struct queue *queue, uint64_t tag, uint64_t ignore, struct waiting *taken) {
    for (unsigned at = queue->head; at != queue->tail; at++) {
        *taken = queue->entries[at % CELLS];
        if ((taken->tag ^ tag) & ~(taken->ignore | ignore)) continue;
        for (; at != queue->head; at--)
            queue->entries[at % CELLS] = queue->entries[(at - 1) % CELLS];
        queue->head++;
        return 1;
    }
    return 0;
}

static inline void complete(void *context, uint64_t flags, size_t length, uint64_t data,
                            uint64_t tag) {
    completions[completed++ % (4 * CELLS)] =
        (struct fi_cq_tagged_entry){context, FI_TAGGED | flags, length, NULL, data, tag};
}

static ssize_t inject(struct fid_ep *ep, const void *bytes, size_t length, uint64_t data,
                      fi_addr_t to, uint64_t tag) {
    if (length > LONGEST) fail("a message is too long");
    struct ring *ring = &rings[to][rank];
    struct peer *peer = &peers[to];
    /* One cell stays free, which leaves room for the payload that starts over. */
    while (peer->written - peer->credit >= CELLS - 1) peer->credit = ring->read;
    struct cell *cell = &ring->cells[peer->written % CELLS];
    __builtin_prefetch(cell, 1);
    /* Ranks that share a core are faster with few pages. */
    if (peer->offset >= PAYLOADS || (ranks > 2 && ring->read == peer->written)) peer->offset = 0;
    memcpy(length > INLINE ? ring->payloads + peer->offset : cell->bytes, bytes, length);
    cell->length = length, cell->data = data, cell->offset = peer->offset, cell->tag = tag;
    atomic_store_explicit(&cell->stamp, ++peer->written, memory_order_release);
    __builtin_prefetch(&ring->cells[(peer->written + 7) % CELLS], 1);
    if (length <= INLINE) return 0;
    peer->offset += (length + LINE - 1) / LINE * LINE;
    for (size_t at = 0; at < length && at < PREFETCHED; at += LINE)
        __builtin_prefetch(ring->payloads + peer->offset + at, 1);
    return 0;
}

static ssize_t send_data(struct fid_ep *ep, const void *bytes, size_t length, void *descriptor,
                         uint64_t data, fi_addr_t to, uint64_t tag, void *context) {
    inject(ep, bytes, length, data, to, tag);
    complete(context, FI_SEND, length, 0, tag);
    return 0;
}

/* MPICH sends like this while it starts. */
static ssize_t send_message(struct fid_ep *ep, const struct fi_msg_tagged *it, uint64_t flags) {
    if (it->iov_count != 1) fail("a message is not in one piece");
    return send_data(ep, it->msg_iov->iov_base, it->msg_iov->iov_len, NULL, it->data, it->addr,
                     it->tag, it->context);
}

static ssize_t receive(struct fid_ep *ep, void *buffer, size_t length, void *descriptor,
                       fi_addr_t from, uint64_t tag, uint64_t ignore, void *context) {
    struct waiting message;
    if (from >= (fi_addr_t)ranks) fail("a receive names no source");
    if (!take(&peers[from].unexpected, tag, ignore, &message)) {
        push(&peers[from].posted, (struct waiting){tag, ignore, buffer, context, length, 0});
        return 0;
    }
    memcpy(buffer, message.buffer, message.length);
    free(message.buffer);
    complete(context, FI_RECV | FI_REMOTE_CQ_DATA, message.length, message.data, message.tag);
    return 0;
}

/* Takes one message: a look for the next would take its line from the writer. */
static inline void poll_ring(int from) {
    struct ring *ring = &rings[rank][from];
    unsigned next = atomic_load_explicit(&ring->read, memory_order_relaxed) + 1;
    struct cell *cell = &ring->cells[(next - 1) % CELLS];
    if (atomic_load_explicit(&cell->stamp, memory_order_acquire) != next) return;
    struct waiting taker;
    if (take(&peers[from].posted, cell->tag, 0, &taker)) {
        complete(taker.context, FI_RECV | FI_REMOTE_CQ_DATA, cell->length, cell->data, cell->tag);
    } else {
        taker =
            (struct waiting){cell->tag, 0, malloc(cell->length), NULL, cell->length, cell->data};
        push(&peers[from].unexpected, taker);
    }
    if (cell->length > taker.length) fail("a receive is too short");
    memcpy(taker.buffer, cell->length > INLINE ? ring->payloads + cell->offset : cell->bytes,
           cell->length);
    atomic_store_explicit(&ring->read, next, memory_order_release);
}

static void poll_rings(size_t room) {
    for (int from = 0; from < ranks; from++)
        for (unsigned before = completed - 1; from != rank && before != completed;) {
            before = completed;
            poll_ring(from);
            struct queue *posted = &peers[from].posted;
            if (posted->head == posted->tail || completed - reported >= room) break;
        }
}

static ssize_t read_queue(struct fid_cq *queue, void *entries, size_t room) {
    enum { SPINS = 16, RARELY = 4096 };
    poll_rings(room);
    /* The first empty poll may only be the MPI making sure that it has every completion. */
    if (completed == reported && empty_polls++ > 0) {
        if (ranks > 2) sched_yield();
        /* As it ends, MPICH probes through the provider and sends to itself. */
        if (empty_polls % RARELY == 0) {
            poll_ring(rank);
            return real_queue->read(queue, entries, room);
        }
        for (int spin = ranks > 2 ? 1 : SPINS; spin > 0 && completed == reported; spin--)
            poll_rings(room);
    }
    size_t count = 0;
    for (; count < room && reported != completed; count++, empty_polls = 0)
        ((struct fi_cq_tagged_entry *)entries)[count] = completions[reported++ % (4 * CELLS)];
    return count ? (ssize_t)count : -FI_EAGAIN;
}

/* Each object that the MPI opens gets a copy of its table of calls, with ours put in. */
static struct fi_ops_fabric *real_fabric, our_fabric;
static struct fi_ops_domain *real_domain, our_domain;
static struct fi_ops_tagged our_tagged;
static struct fi_ops_cq our_queue;

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context) {
    int error = real_domain->endpoint(domain, info, ep, context);
    if (error) return error;
    our_tagged = *(*ep)->tagged;
    our_tagged.injectdata = inject, our_tagged.senddata = send_data;
    our_tagged.sendmsg = send_message, our_tagged.recv = receive;
    (*ep)->tagged = &our_tagged;
    return 0;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attributes,
                      struct fid_cq **queue, void *context) {
    int error = real_domain->cq_open(domain, attributes, queue, context);
    if (error) return error;
    real_queue = (*queue)->ops;
    our_queue = *real_queue;
    our_queue.read = read_queue;
    (*queue)->ops = &our_queue;
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context) {
    int error = real_fabric->domain(fabric, info, domain, context);
    if (error) return error;
    real_domain = (*domain)->ops;
    our_domain = *real_domain;
    our_domain.endpoint = open_endpoint, our_domain.cq_open = open_queue;
    (*domain)->ops = &our_domain;
    return 0;
}

static int number(const char *in_mpich, const char *in_open_mpi) {
    const char *text = getenv(in_open_mpi) ? getenv(in_open_mpi) : getenv(in_mpich);
    if (!text) fail("no launcher has started this process");
    return atoi(text);
}

int fi_fabric(struct fi_fabric_attr *attributes, struct fid_fabric **fabric, void *context) {
    rank = number("PMI_RANK", "OMPI_COMM_WORLD_RANK");
    ranks = number("PMI_SIZE", "OMPI_COMM_WORLD_SIZE");
    int file = getenv("BARE_RINGS") ? open(getenv("BARE_RINGS"), O_RDWR) : -1;
    if (ranks > RANKS) fail("there are too many ranks");
    if (file < 0 || ftruncate(file, RANKS * sizeof *rings) != 0) fail("cannot open BARE_RINGS");
    rings = mmap(NULL, RANKS * sizeof *rings, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (rings == MAP_FAILED) fail("cannot map BARE_RINGS");

    typeof(fi_fabric) *real = dlsym(dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD), "fi_fabric");
    int error = real(attributes, fabric, context);
    if (error) return error;
    real_fabric = (*fabric)->ops;
    our_fabric = *real_fabric;
    our_fabric.domain = open_domain;
    (*fabric)->ops = &our_fabric;
    return 0;
}
