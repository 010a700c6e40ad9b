/* Passes messages round a ring of p4 processes, checks them, and prints their rate.
 *
 *     pioneer run --procgroup ring.pg -- ./ring [SMALLEST LARGEST [LAPS]]
 *
 * The length doubles from SMALLEST to LARGEST bytes: by default, from 1 byte to 1 MiB.
 */
#include "p4.h"

enum { RING_TYPE = 5 };

static int id, ids;

/* Process 0 sends `outgoing`, and the others pass on what they get. */
static void go_round(const char *outgoing, char *incoming, int length) {
    int type = RING_TYPE, from = (id + ids - 1) % ids, to = (id + 1) % ids, received;
    if (id == 0) p4_sendfc(type, to, outgoing, length);
    p4_recvfc(&type, &from, &incoming, &received);
    if (received != length) p4_error("ring: a message has the wrong length", received);
    if (id != 0) p4_sendfc(type, to, incoming, length);
}

/* An untimed lap with new contents, which every process checks. */
static void check(char *outgoing, char *incoming, int length, unsigned seed) {
    for (int i = 0; i < length; i++) outgoing[i] = (char)((i + seed) * 2654435761u >> 24);
    go_round(outgoing, incoming, length);
    if (memcmp(incoming, outgoing, length) != 0) p4_error("ring: wrong data at length", length);
}

int main(int argc, char **argv) {
    p4_initenv(&argc, argv);
    p4_create_procgroup();
    p4_initfc();
    id = p4_get_my_id();
    ids = p4_num_total_ids();
    int smallest = argc > 2 ? atoi(argv[1]) : 1, largest = argc > 2 ? atoi(argv[2]) : 1 << 20;
    int laps = argc > 3 ? atoi(argv[3]) : 10;
    if (argc == 2 || smallest < 1 || largest < smallest || laps < 1)
        p4_error("usage: ring [SMALLEST LARGEST [LAPS]]", 0);
    char *outgoing = p4_msg_alloc(largest), *incoming = p4_msg_alloc(largest);
    if (!outgoing || !incoming) p4_error("ring: no memory for bytes", largest);

    for (long length = smallest; length <= largest; length *= 2) {
        check(outgoing, incoming, length, length + 1);
        double start = p4_usclock();
        for (int lap = 0; lap < laps; lap++) go_round(outgoing, incoming, length);
        double hop = (p4_usclock() - start) / laps / ids;
        check(outgoing, incoming, length, length + 2);
        if (id == 0)
            printf("%8ld bytes %10.2f us a hop %10.2f MB/s\n", length, hop * 1e6,
                   length / hop / 1e6);
    }
    if (id == 0) printf("the ring of %d processes passed\n", ids);
    p4_msg_free(outgoing);
    p4_msg_free(incoming);
    return p4_wait_for_end();
}
