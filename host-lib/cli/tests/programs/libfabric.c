/* Uses the provider directly, for what no MPI asks of it. One process opens
 * two domains with an endpoint each, and passes messages from the first to the second. */
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sides.h"

static struct side near, far;

static void introduce(struct side *side, struct side *other) {
    char name[FI_NAME_MAX], again[FI_NAME_MAX], text[FI_NAME_MAX];
    size_t length = 0, room = sizeof text;
    CHECK(fi_getname(&other->ep->fid, NULL, &length) == -FI_ETOOSMALL);
    OK(fi_getname(&other->ep->fid, name, &length));
    CHECK(fi_av_insert(side->av, "not a name at all", 1, &side->other, 0, NULL) == 0);
    CHECK(fi_av_insert(side->av, name, 1, &side->other, 0, NULL) == 1 && side->other == 0);
    OK(fi_av_lookup(side->av, side->other, again, &length));
    CHECK(memcmp(name, again, length) == 0);
    CHECK(strncmp(fi_av_straddr(side->av, name, text, &room), "pioneer://0/", 12) == 0);
}

static void bad_calls_are_refused(void) {
    static char message[1024];
    struct iovec nine[9] = {{message, 1}, {message, 1}};
    CHECK(fi_tinject(near.ep, message, sizeof message, near.other, 0) == -FI_EMSGSIZE);
    CHECK(fi_tinject(near.ep, message, 1, 99, 0) == -FI_EINVAL);
    CHECK(fi_tsendv(near.ep, nine, NULL, 9, near.other, 0, &context) == -FI_EINVAL);
    CHECK(fi_listen((struct fid_pep *)near.ep) == -FI_ENOSYS);
}

static void discarded_message_is_counted_and_gone(void) {
    struct fi_msg_tagged peek = {.addr = FI_ADDR_UNSPEC, .tag = 4, .context = &context};
    char in[8] = "";
    OK(fi_tinjectdata(near.ep, "one", 4, 11, near.other, 4));
    OK(fi_tinjectdata(near.ep, "three", 6, 33, near.other, 4));
    OK(fi_tinject(near.ep, NULL, 0, near.other, 5));
    OK(fi_cntr_wait(near.sends, 3, TIMEOUT_MS));
    CHECK(fi_cntr_wait(near.sends, 4, 1) == -FI_ETIMEDOUT);
    OK(fi_trecv(far.ep, NULL, 0, NULL, far.other, 5, 0, &context));
    CHECK(success(&far).flags == (FI_TAGGED | FI_RECV));
    OK(fi_trecvmsg(far.ep, &peek, FI_PEEK | FI_DISCARD));
    CHECK(success(&far).data == 11);
    OK(fi_trecv(far.ep, in, 2, NULL, far.other, 4, 0, &context));
    struct fi_cq_err_entry cut = failure(&far);
    CHECK(cut.err == FI_ETRUNC && cut.len == 2 && cut.olen == 4 && cut.data == 33 &&
          strcmp(in, "th") == 0);
    OK(fi_trecvmsg(far.ep, &peek, FI_PEEK));
    CHECK(failure(&far).err == FI_ENOMSG);
}

static void multi_receive_buffer_is_given_back_when_full(void) {
    char in[10], spare[4];
    struct iovec vector = {in, sizeof in};
    struct fi_msg many = {
        .msg_iov = &vector, .iov_count = 1, .addr = FI_ADDR_UNSPEC, .context = &context};
    size_t least = 4;
    OK(fi_setopt(&far.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
    OK(fi_recvmsg(far.ep, &many, FI_MULTI_RECV));
    for (int i = 0; i < 3; i++) OK(fi_inject(near.ep, "abcdefghijkl" + 4 * i, 4, near.other));
    struct fi_cq_tagged_entry first = success(&far), second = success(&far);
    CHECK(first.buf == in && !(first.flags & FI_MULTI_RECV));
    CHECK(second.buf == in + 4 && (second.flags & FI_MULTI_RECV) && memcmp(in, "abcdefgh", 8) == 0);
    OK(fi_recv(far.ep, spare, sizeof spare, NULL, FI_ADDR_UNSPEC, &context));
    CHECK(success(&far).len == 4 && memcmp(spare, "ijkl", 4) == 0);
    OK(fi_recv(far.ep, spare, sizeof spare, NULL, FI_ADDR_UNSPEC, &context));
    OK(fi_cancel(&far.ep->fid, &context));
    CHECK(failure(&far).err == FI_ECANCELED);
}

static void remote_access_stays_inside_its_registration(void) {
    enum { KEY = 7, READ_ONLY_KEY = 8 };
    char *remote = allocate(LARGE), *local = allocate(LARGE);
    struct fid_mr *writable, *readable;
    OK(fi_mr_reg(far.domain, remote, LARGE, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &writable,
                 NULL));
    CHECK(fi_mr_reg(far.domain, remote, LARGE, FI_REMOTE_READ, 0, KEY, 0, &readable, NULL) ==
          -FI_ENOKEY);
    OK(fi_mr_reg(far.domain, remote, LARGE, FI_REMOTE_READ, 0, READ_ONLY_KEY, 0, &readable, NULL));

    const size_t sizes[] = {1, 512, 513, LARGE};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t size = sizes[i], offset = LARGE - size;
        fill(local, size, size);
        OK(fi_write(near.ep, local, size, NULL, near.other, offset, KEY, &context));
        CHECK(success(&near).flags == (FI_RMA | FI_WRITE) &&
              is_filled(remote + offset, size, size));

        memset(local, 0, size);
        OK(fi_write(near.ep, local, size, NULL, near.other, offset + 1, KEY, &context));
        CHECK(failure(&near).err == FI_EACCES);
        OK(fi_write(near.ep, local, size, NULL, near.other, offset, READ_ONLY_KEY, &context));
        CHECK(failure(&near).err == FI_EACCES);
        OK(fi_read(near.ep, local, size, NULL, near.other, offset, READ_ONLY_KEY, &context));
        CHECK(success(&near).flags == (FI_RMA | FI_READ) && is_filled(local, size, size));
    }

    int64_t *target = (int64_t *)remote, five = 5, twelve = 12, before;
    *target = 2;
    OK(fi_atomic(near.ep, &five, 1, NULL, near.other, 0, KEY, FI_INT64, FI_SUM, &context));
    success(&near);
    OK(fi_fetch_atomic(near.ep, &five, 1, NULL, &before, NULL, near.other, 0, KEY, FI_INT64, FI_SUM,
                       &context));
    success(&near);
    CHECK(before == 7 && *target == 12);
    OK(fi_compare_atomic(near.ep, &five, 1, NULL, &twelve, NULL, &before, NULL, near.other, 0, KEY,
                         FI_INT64, FI_CSWAP, &context));
    success(&near);
    CHECK(before == 12 && *target == 5);
    size_t most;
    CHECK(fi_atomicvalid(near.ep, FI_DOUBLE, FI_SUM, &most) == -FI_EOPNOTSUPP);

    OK(fi_close(&writable->fid));
    OK(fi_close(&readable->fid));
    OK(fi_read(near.ep, local, 1, NULL, near.other, 0, KEY, &context));
    CHECK(failure(&near).err == FI_EACCES);
}

static void plain_endpoints_keep_their_contexts_and_addresses_apart(struct fid_fabric *fabric,
                                                                    struct fi_info *info) {
    struct side first, second;
    open_plain_side(&first, fabric, info);
    open_plain_side(&second, fabric, info);
    OK(fi_enable(first.ep));
    OK(fi_enable(second.ep));
    introduce(&first, &second);
    introduce(&second, &first);

    int in[3] = {0};
    void *contexts[] = {NULL, &context, (void *)UINTPTR_MAX};
    for (int i = 0; i < 3; i++) {
        OK(fi_trecv(first.ep, &in[i], sizeof *in, NULL, first.other, 1, 0, contexts[i]));
        OK(fi_tinject(second.ep, &(int){10 + i}, sizeof(int), second.other, 1));
    }
    for (int i = 0; i < 3; i++) {
        struct fi_cq_tagged_entry entry;
        CHECK(fi_cq_read(second.cq, &entry, 1) == -FI_EAGAIN);
        CHECK(fi_cq_sread(first.cq, &entry, 1, NULL, TIMEOUT_MS) == 1);
        CHECK(entry.op_context == contexts[i] && in[i] == 10 + i);
    }

    OK(fi_trecv(first.ep, in, sizeof *in, NULL, first.other, 2, 0, &context));
    OK(fi_trecv(second.ep, NULL, 0, NULL, second.other, 2, 0, &context));
    OK(fi_cancel(&second.ep->fid, &context));
    CHECK(failure(&second).err == FI_ECANCELED);
    OK(fi_tinject(second.ep, &(int){20}, sizeof(int), second.other, 2));
    CHECK(success(&first).tag == 2 && in[0] == 20);

    OK(fi_av_remove(first.av, &first.other, 1, 0));
    CHECK(fi_tinject(first.ep, NULL, 0, first.other, 3) == -FI_EINVAL);
    close_side(&first);
    close_side(&second);
}

/* Far more than one poll can move. */
enum { HUGE = 16 << 20 };

static char *map_huge(void) {
    char *memory = mmap(NULL, HUGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

/* Closes one end of a long transfer, before or after its first bytes have moved. That end's buffer
 * is then shut, so that any further use of it is a crash. */
static void close_in_mid_transfer(struct fid_fabric *fabric, struct fi_info *info,
                                  int closes_sender, int has_begun) {
    struct side sender, receiver;
    char *out = map_huge(), *in = map_huge();
    open_side(&sender, fabric, info);
    open_side(&receiver, fabric, info);
    introduce(&sender, &receiver);
    introduce(&receiver, &sender);
    fill(out, HUGE, 1);

    if (has_begun || closes_sender)
        OK(fi_tsend(sender.ep, out, HUGE, NULL, sender.other, 6, &context));
    if (has_begun || !closes_sender)
        OK(fi_trecv(receiver.ep, in, HUGE, NULL, receiver.other, 6, 0, &context));
    while (has_begun && !is_filled(in, 8, 1))
        CHECK(fi_cq_read(receiver.cq, &(struct fi_cq_tagged_entry){0}, 1) == -FI_EAGAIN);
    CHECK(!is_filled(in, HUGE, 1));

    if (closes_sender) {
        close_side(&sender);
        OK(mprotect(out, HUGE, PROT_NONE));
        if (!has_begun) OK(fi_trecv(receiver.ep, in, HUGE, NULL, receiver.other, 6, 0, &context));
        CHECK(success(&receiver).len == HUGE && is_filled(in, HUGE, 1));
        close_side(&receiver);
    } else {
        close_side(&receiver);
        OK(mprotect(in, HUGE, PROT_NONE));
        if (!has_begun) OK(fi_tsend(sender.ep, out, HUGE, NULL, sender.other, 6, &context));
        CHECK(success(&sender).flags == (FI_TAGGED | FI_SEND));
        close_side(&sender);
    }
    OK(munmap(out, HUGE));
    OK(munmap(in, HUGE));
}

static void close_in_mid_write(struct fid_fabric *fabric, struct fi_info *info) {
    struct side origin, target;
    struct fid_mr *registration;
    char *out = map_huge(), *in = map_huge();
    open_side(&origin, fabric, info);
    open_side(&target, fabric, info);
    introduce(&origin, &target);
    fill(out, HUGE, 1);
    OK(fi_mr_reg(target.domain, in, HUGE, FI_REMOTE_WRITE, 0, 1, 0, &registration, NULL));
    OK(fi_write(origin.ep, out, HUGE, NULL, origin.other, 0, 1, &context));
    close_side(&origin);
    OK(mprotect(out, HUGE, PROT_NONE));
    while (!is_filled(in, HUGE, 1))
        CHECK(fi_cq_read(target.cq, &(struct fi_cq_tagged_entry){0}, 1) == -FI_EAGAIN);
    OK(fi_close(&registration->fid));
    close_side(&target);
    OK(munmap(out, HUGE));
    OK(munmap(in, HUGE));
}

enum { VOLLEYS = 500 };

static void *volley(void *argument) {
    struct side *side = argument;
    for (int i = 0, in; i < VOLLEYS; i++) {
        OK(fi_trecv(side->ep, &in, sizeof in, NULL, side->other, 9, 0, &context));
        OK(fi_tinject(side->ep, &i, sizeof i, side->other, 9));
        CHECK(success(side).len == sizeof in && in == i);
    }
    return NULL;
}

static void each_domain_may_have_a_thread(void) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, volley, &far));
    volley(&near);
    OK(pthread_join(thread, NULL));
}

/* The second of two ranks leaves its name in a file, and ends when the first removes that. */
static void receive_from_a_rank_that_has_just_ended_is_cancelled(void) {
    char name[FI_NAME_MAX] = "", message[512] = "";
    size_t length = sizeof name;
    FILE *file;
    if (strcmp(getenv("PIONEER_RANK"), "1") == 0) {
        OK(fi_getname(&near.ep->fid, name, &length));
        CHECK((file = fopen("draft", "w")) && fwrite(name, length, 1, file) == 1);
        OK(fclose(file) || rename("draft", "name"));
        AWAIT(access("name", F_OK) != 0);
        return;
    }
    AWAIT(file = fopen("name", "r"));
    CHECK(fread(name, 1, sizeof name, file) > 0);
    CHECK(fi_av_insert(near.av, name, 1, &near.other, 0, NULL) == 1);
    OK(fi_trecv(near.ep, NULL, 0, NULL, near.other, 0, 0, &context));
    OK(fclose(file) || unlink("name"));
    /* A send learns of the end without a look at the completion queue. */
    ssize_t status;
    do {
        status = fi_tinject(near.ep, message, sizeof message, near.other, 0);
    } while (status == 0 || status == -FI_EAGAIN);
    CHECK(status == -FI_EHOSTUNREACH);
    OK(fi_cancel(&near.ep->fid, &context));
    CHECK(failure(&near).err == FI_ECANCELED);
}

int main(void) {
    struct fi_info *info, *copy;
    CHECK(ask(FI_MSG, FI_EP_MSG, &info) == -FI_ENODATA);
    CHECK(ask(FI_TAGGED | FI_HMEM, FI_EP_RDM, &info) == -FI_ENODATA);
    OK(ask(FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_RMA | FI_ATOMIC, FI_EP_RDM, &info));
    copy = fi_dupinfo(info);
    fi_freeinfo(info);
    CHECK(strstr(fi_tostr(copy, FI_TYPE_INFO), "prov_name: pioneer") != NULL);
    printf("speed %zu\n", copy->nic->link_attr->speed);

    struct fid_fabric *fabric;
    struct fid_eq *events;
    struct fi_eq_attr attributes = {0};
    uint32_t event;
    OK(fi_fabric(copy->fabric_attr, &fabric, NULL));
    OK(fi_eq_open(fabric, &attributes, &events, NULL));
    CHECK(fi_eq_read(events, &event, NULL, 0, 0) == -FI_EAGAIN);
    open_side(&near, fabric, copy);
    if (strcmp(getenv("PIONEER_SIZE"), "2") == 0) {
        receive_from_a_rank_that_has_just_ended_is_cancelled();
        return 0;
    }
    open_side(&far, fabric, copy);
    introduce(&near, &far);
    introduce(&far, &near);

    bad_calls_are_refused();
    discarded_message_is_counted_and_gone();
    multi_receive_buffer_is_given_back_when_full();
    remote_access_stays_inside_its_registration();
    plain_endpoints_keep_their_contexts_and_addresses_apart(fabric, copy);
    for (int closes_sender = 0; closes_sender < 2; closes_sender++)
        for (int has_begun = 0; has_begun < 2; has_begun++)
            close_in_mid_transfer(fabric, copy, closes_sender, has_begun);
    close_in_mid_write(fabric, copy);
    each_domain_may_have_a_thread();

    close_side(&near);
    close_side(&far);
    OK(fi_close(&events->fid));
    OK(fi_close(&fabric->fid));
    fi_freeinfo(copy);
    return 0;
}
