/* Exercises p4's calls with three processes. An argument chooses a way to end badly or early. */
#include "check.h"
#include "p4.h"

#undef CHECK
#define CHECK(holds) ((holds) ? (void)0 : p4_error("failed at line", __LINE__))

enum { LARGE = 1 << 20, ELEMENTS = 20000 };

static int id, next, previous;

static void expect_large(int type, int from, char *buffer, char content) {
    int length = 0;
    CHECK(p4_recvfc(&type, &from, &buffer, &length) == 0 && length == LARGE);
    CHECK(buffer[0] == content && memcmp(buffer, buffer + 1, LARGE - 1) == 0);
    p4_msg_free(buffer);
}

/* Every process sends before any receives, and reuses its buffer at once. */
static void late_receives(void) {
    char *buffer = p4_shmalloc(LARGE);
    CHECK(p4_sendfc(1, next, memset(buffer, id, LARGE), LARGE) == 0);
    CHECK(p4_send(2, id, memset(buffer, 7, LARGE), LARGE) == 0);
    CHECK(p4_broadcastx(3, memset(buffer, 10 + id, LARGE), LARGE, P4INT) == 0);
    p4_shfree(buffer);
    p4_global_barrier(0);
    expect_large(3, previous, NULL, 10 + previous);
    expect_large(3, next, p4_shmalloc(LARGE), 10 + next);
    expect_large(2, -1, NULL, 7);
    expect_large(-1, -1, p4_msg_alloc(LARGE), previous);
    p4_global_barrier(0);
}

static void wildcards(void) {
    int type = -1, from = -1, length, value;
    char *message = (char *)&value;
    CHECK(p4_sendx(40 + id, next, &id, sizeof id, P4INT) == 0 && p4_send(0, next, NULL, 0) == 0);
    while (!p4_messages_available(&type, &from)) continue;
    CHECK(type == 40 + previous && from == previous);
    type = from = -1;
    CHECK(p4_recv(&type, &from, &message, &length) == 0);
    CHECK(type == 40 + previous && from == previous && length == sizeof id && value == previous);
    type = from = -1;
    message = NULL;
    CHECK(p4_recv(&type, &from, &message, &length) == 0 && type == 0 && length == 0 && message);
    p4_msg_free(message);
}

struct best {
    double value, owner, unused;
};

static void keep_best(char *x, char *y, int count) {
    struct best *ours = (struct best *)x, *theirs = (struct best *)y;
    for (int i = 0; i < count; i++)
        if (theirs[i].value > ours[i].value) ours[i] = theirs[i];
}

static void global_operations(void) {
    static double sums[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++) sums[i] = i + id;
    CHECK(p4_global_op(9, sums, ELEMENTS, sizeof(double), p4_dbl_sum_op, P4DBL) == 0);
    for (int i = 0; i < ELEMENTS; i++) CHECK(sums[i] == 3 * i + 3);
    double most = 1 - 3 * id, largest = most;
    int product = id + 2;
    struct best best = {id == 1, id, 0};
    p4_global_op(9, &most, 1, sizeof most, p4_dbl_max_op, P4DBL);
    p4_global_op(9, &largest, 1, sizeof largest, p4_dbl_absmax_op, P4DBL);
    p4_global_op(9, &product, 1, sizeof product, p4_int_mult_op, P4INT);
    p4_global_op(9, &best, 1, sizeof best, keep_best, P4NOX);
    CHECK(most == 1 && largest == 5 && product == 24 && best.owner == 1);
}

static void soft_errors(void) {
    int type = 8, length;
    char *small = p4_msg_alloc(2), *any = NULL;
    CHECK(p4_soft_errors(TRUE) == FALSE);
    CHECK(p4_send(8, 3, "", 0) == -1 && p4_send(8, 0, "", -1) == -1 && p4_send(-1, 0, "", 0) == -1);
    CHECK(p4_send(8, id, NULL, 1) == -1 && p4_recv(NULL, NULL, NULL, NULL) == -1);
    CHECK(p4_send(8, id, "long", 5) == 0 && p4_recv(&type, &id, &small, &length) == -1);
    CHECK(p4_recv(&type, &id, &any, &length) == 0 && strcmp(any, "long") == 0);
    CHECK(p4_soft_errors(FALSE) == TRUE);
}

int main(int argc, char **argv) {
    CHECK(p4_initenv(&argc, argv) == 0 && p4_create_procgroup() == 0 && p4_initfc() == 0);
    CHECK(argc == 2 && argv[2] == NULL && p4_num_total_ids() == 3 && p4_num_total_slaves() == 2);
    id = p4_get_my_id(), next = (id + 1) % 3, previous = (id + 2) % 3;
    if (strcmp(argv[1], "all") == 0) {
        late_receives();
        wildcards();
        global_operations();
        if (id == 0) soft_errors();
        usleep(2000);
        p4_usc_time_t microseconds = p4_ustimer();
        CHECK(microseconds >= 2000 && p4_clock() >= 2 && p4_usclock() >= 0.002);
        p4_dprintfl(10, "alive on %s\n", p4_machine_type());
        p4_dprintfl(11, "too much detail\n");
    } else if (id == 1 && strcmp(argv[1], "error") == 0) {
        p4_error("out of luck", 13);
    } else if (id == 1) {
        static char zeros[LARGE];
        CHECK(p4_send(1, 0, zeros, LARGE) == 0 && fopen("sent", "w"));
        return 0;
    } else if (id == 0) {
        AWAIT(access("sent", F_OK) == 0);
        expect_large(1, 1, NULL, 0);
        if (strcmp(argv[1], "greedy") == 0) expect_large(1, 1, NULL, 0);
    }
    return p4_wait_for_end();
}
