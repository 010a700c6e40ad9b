/* What a caller can ask of the provider: levels of completion, several buffers, and order. Rank 0
 * asks and rank 1 serves. They keep in step through files, so that neither polls by accident. */
#include <fcntl.h>

#include "sides.h"

enum { KEY = 3, SHORT = 2000 };
static struct side side;
static int rank;

static void meet(void) {
    static int round;
    char own[32], other[32];
    snprintf(own, sizeof own, "met-%d-%d", rank, round);
    snprintf(other, sizeof other, "met-%d-%d", !rank, round++);
    OK(close(creat(own, 0600)));
    AWAIT(access(other, F_OK) == 0);
}

static void exchange_names(void) {
    char name[FI_NAME_MAX] = "";
    size_t length = sizeof name;
    FILE *file;
    OK(fi_getname(&side.ep->fid, name, &length));
    CHECK((file = fopen(rank ? "name1" : "name0", "w")) && fwrite(name, length, 1, file) == 1);
    OK(fclose(file));
    meet();
    CHECK((file = fopen(rank ? "name0" : "name1", "r")) && fread(name, length, 1, file) == 1);
    OK(fclose(file));
    CHECK(fi_av_insert(side.av, name, 1, &side.other, 0, NULL) == 1);
}

static void nothing_completes(void) {
    struct fi_cq_tagged_entry entry;
    CHECK(fi_cq_sread(side.cq, &entry, 1, NULL, 30) == -FI_EAGAIN);
}

static struct fi_msg_tagged tagged(struct iovec *vector, size_t count) {
    return (struct fi_msg_tagged){
        .msg_iov = vector, .iov_count = count, .addr = side.other, .tag = 1, .context = &context};
}

static int has_arrived(void) {
    struct fi_msg_tagged peek = tagged(NULL, 0);
    struct fi_cq_err_entry entry = {0};
    OK(fi_trecvmsg(side.ep, &peek, FI_PEEK));
    if (fi_cq_read(side.cq, &entry, 1) == 1) return 1;
    CHECK(fi_cq_readerr(side.cq, &entry, 0) == 1 && entry.err == FI_ENOMSG);
    return 0;
}

/* The receiver first stays away, then polls with no receive, and then receives. */
static void send_completes_at_its_level(uint64_t level, size_t length) {
    char *message = allocate(length);
    struct iovec vector = {message, length};
    struct fi_msg_tagged call = tagged(&vector, 1);
    int needs_receive = level == FI_MATCH_COMPLETE || length == LARGE;
    if (rank == 0) {
        fill(message, length, level);
        OK(fi_tsendmsg(side.ep, &call, level));
        nothing_completes();
        meet();
        meet();
        if (needs_receive)
            nothing_completes();
        else
            success(&side);
        meet();
        if (needs_receive) CHECK(success(&side).flags == (FI_TAGGED | FI_SEND));
    } else {
        meet();
        AWAIT(has_arrived());
        meet();
        meet();
        OK(fi_trecvmsg(side.ep, &call, 0));
        CHECK(success(&side).len == length && is_filled(message, length, level));
    }
    meet();
    free(message);
}

static void receipt_is_sent_by_the_poll_that_brings_the_message(void) {
    int word = rank ? 0 : 77;
    struct iovec vector = {&word, sizeof word};
    struct fi_msg_tagged call = tagged(&vector, 1);
    if (rank == 1) OK(fi_trecvmsg(side.ep, &call, 0));
    meet();
    if (rank == 0) OK(fi_tsendmsg(side.ep, &call, FI_DELIVERY_COMPLETE | FI_INJECT));
    if (rank == 0) word = 0;
    success(&side);
    CHECK(word == 77 * rank);
    meet();
}

static void what_is_not_offered_is_refused(struct fi_info *offer) {
    struct fi_msg_tagged call = tagged(NULL, 0);
    const uint64_t flags[] = {FI_FENCE, FI_TRIGGER, FI_COMMIT_COMPLETE, FI_MULTICAST, 1ull << 60};
    for (size_t i = 0; i < COUNT(flags); i++) {
        struct fi_info *hints = fi_dupinfo(offer), *info;
        struct fid_ep *ep;
        CHECK(fi_tsendmsg(side.ep, &call, flags[i]) == -FI_EBADFLAGS);
        CHECK(fi_trecvmsg(side.ep, &call, flags[i]) == -FI_EBADFLAGS);
        OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
        fi_freeinfo(info);
        hints->tx_attr->op_flags = flags[i];
        CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info) == -FI_ENODATA);
        CHECK(fi_endpoint(side.domain, hints, &ep, NULL) == -FI_EINVAL);
        fi_freeinfo(hints);
    }
    CHECK(fi_trecvmsg(side.ep, &call, FI_MULTI_RECV) == -FI_EBADFLAGS);
}

static void default_level_is_kept(struct fi_info *offer) {
    struct fi_info *hints = fi_dupinfo(offer), *info;
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
    CHECK(info->tx_attr->op_flags == FI_DELIVERY_COMPLETE);
    fi_freeinfo(info);
    fi_freeinfo(hints);
}

/* Cuts `length` bytes in three, at places that depend on the rank, and lays them out last first. */
static char *cut(struct iovec vector[3], size_t length) {
    char *memory = allocate(length);
    size_t first = length / (3 + rank), second = length / (4 - rank);
    vector[0] = (struct iovec){memory + length - first, first};
    vector[1] = (struct iovec){memory + length - first - second, second};
    vector[2] = (struct iovec){memory, length - first - second};
    return memory;
}

static void deal(struct iovec vector[3], const char *whole) {
    for (int i = 0; i < 3; whole += vector[i++].iov_len)
        memcpy(vector[i].iov_base, whole, vector[i].iov_len);
}

static int holds(struct iovec vector[3], const char *whole) {
    for (int i = 0; i < 3; whole += vector[i++].iov_len)
        if (memcmp(vector[i].iov_base, whole, vector[i].iov_len) != 0) return 0;
    return 1;
}

static void message_may_have_several_buffers(size_t length) {
    struct iovec vector[3];
    char *memory = cut(vector, length), *whole = allocate(length);
    for (int is_tagged = 0; is_tagged < 2; is_tagged++) {
        fill(whole, length, length + is_tagged);
        if (rank == 0) {
            deal(vector, whole);
            OK(is_tagged ? fi_tsendv(side.ep, vector, NULL, 3, side.other, 1, &context)
                         : fi_sendv(side.ep, vector, NULL, 3, side.other, &context));
            CHECK(success(&side).flags == ((is_tagged ? FI_TAGGED : FI_MSG) | FI_SEND));
        } else {
            OK(is_tagged ? fi_trecvv(side.ep, vector, NULL, 3, side.other, 1, 0, &context)
                         : fi_recvv(side.ep, vector, NULL, 3, side.other, &context));
            CHECK(success(&side).len == length && holds(vector, whole));
        }
    }
    OK(fi_trecvv(side.ep, vector, NULL, 3, side.other, 2, 0, &context));
    OK(fi_cancel(&side.ep->fid, &context));
    CHECK(failure(&side).err == FI_ECANCELED);
    free(memory);
    free(whole);
}

/* The target polls until a write brings it completion data. */
static void access_remotely(void) {
    enum { WORDS = 512 };
    struct iovec vector[3];
    char *memory = cut(vector, LARGE), *whole = allocate(LARGE);
    fill(whole, LARGE, 5);
    deal(vector, whole);
    OK(fi_writev(side.ep, vector, NULL, 3, side.other, 0, KEY, &context));
    success(&side);
    memset(memory, 0, LARGE);
    OK(fi_readv(side.ep, vector, NULL, 3, side.other, 0, KEY, &context));
    CHECK(success(&side).flags == (FI_RMA | FI_READ) && holds(vector, whole));

    /* The swap is too long to go at once, and the sum behind it is not. */
    static int64_t ones[WORDS], before[WORDS], low, high[WORDS - 1];
    for (int i = 0; i < WORDS; i++) ones[i] = 1;
    struct fi_ioc results[] = {{&low, 1}, {high, WORDS - 1}};
    OK(fi_compare_atomic(side.ep, ones, WORDS, NULL, whole, NULL, before, NULL, side.other, 0, KEY,
                         FI_INT64, FI_CSWAP, &context));
    OK(fi_inject_atomic(side.ep, &(int64_t){10}, 1, side.other, 0, KEY, FI_INT64, FI_SUM));
    OK(fi_fetch_atomicv(side.ep, &(struct fi_ioc){NULL, WORDS}, NULL, 1, results, NULL, 2,
                        side.other, 0, KEY, FI_INT64, FI_ATOMIC_READ, &context));
    success(&side);
    success(&side);
    CHECK(memcmp(before, whole, sizeof before) == 0 && low == 11 && high[WORDS - 2] == 1);
    OK(fi_writedata(side.ep, "last", 5, NULL, 99, side.other, 0, KEY, &context));
    success(&side);
    free(memory);
    free(whole);
}

static void one_sided_calls_take_several_buffers_and_keep_their_order(void) {
    char *exposed = allocate(LARGE);
    struct fid_mr *registration;
    struct fi_cq_tagged_entry entry;
    OK(fi_mr_reg(side.domain, exposed, LARGE, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0,
                 &registration, NULL));
    meet();
    if (rank == 0) {
        access_remotely();
    } else {
        CHECK(fi_cq_sread(side.cq, &entry, 1, NULL, TIMEOUT_MS) == 1);
        CHECK(entry.flags == (FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA) && entry.data == 99);
        CHECK(strcmp(exposed, "last") == 0);
    }
    meet();
    OK(fi_close(&registration->fid));
    free(exposed);
}

static void events_and_poll_sets_tell_of_news(struct fid_fabric *fabric) {
    struct fid_eq *events;
    struct fid_poll *set;
    uint32_t event;
    char entry[8];
    void *found[2];
    OK(fi_eq_open(fabric, &(struct fi_eq_attr){.flags = FI_WRITE}, &events, NULL));
    CHECK(fi_eq_write(events, FI_NOTIFY, "news", 5, 0) == 5);
    CHECK(fi_eq_sread(events, &event, entry, sizeof entry, TIMEOUT_MS, 0) == 5);
    CHECK(event == FI_NOTIFY && strcmp(entry, "news") == 0);
    CHECK(fi_eq_sread(events, &event, entry, sizeof entry, 1, 0) == -FI_EAGAIN);
    OK(fi_close(&events->fid));

    OK(fi_poll_open(side.domain, &(struct fi_poll_attr){0}, &set));
    OK(fi_poll_add(set, &side.cq->fid, 0));
    OK(fi_trecv(side.ep, NULL, 0, NULL, side.other, 3, 0, &context));
    CHECK(fi_poll(set, found, 2) == 0);
    meet();
    OK(fi_tinject(side.ep, NULL, 0, side.other, 3));
    AWAIT(fi_poll(set, found, 2) == 1);
    success(&side);
    OK(fi_poll_del(set, &side.cq->fid, 0));
    OK(fi_close(&set->fid));
}

int main(void) {
    struct fi_info *info;
    struct fid_fabric *fabric;
    rank = atoi(getenv("PIONEER_RANK"));
    OK(ask(FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_RMA | FI_ATOMIC, FI_EP_RDM, &info));
    OK(fi_fabric(info->fabric_attr, &fabric, NULL));
    open_side(&side, fabric, info);
    exchange_names();

    const uint64_t levels[] = {FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE};
    const size_t lengths[] = {0, 8, SHORT, LARGE};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        for (size_t j = 0; j < COUNT(levels); j++)
            send_completes_at_its_level(levels[j], lengths[i]);
        if (lengths[i] > 0) message_may_have_several_buffers(lengths[i]);
    }
    receipt_is_sent_by_the_poll_that_brings_the_message();
    what_is_not_offered_is_refused(info);
    default_level_is_kept(info);
    one_sided_calls_take_several_buffers_and_keep_their_order();
    events_and_poll_sets_tell_of_news(fabric);

    close_side(&side);
    OK(fi_close(&fabric->fid));
    fi_freeinfo(info);
    return 0;
}
