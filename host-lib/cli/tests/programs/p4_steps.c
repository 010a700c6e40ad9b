/* usage: p4_steps [ID send|receive PEER]...
 *
 * Each process takes the steps that have its id, and exits without waiting for the others. A
 * receive says that it has its message, or else p4 says why not. */
#include "p4.h"

int main(int argc, char **argv) {
    p4_initenv(&argc, argv);
    p4_soft_errors(TRUE);
    for (char **step = argv + 1; step + 3 <= argv + argc; step += 3) {
        int type = 1, peer = atoi(step[2]), length;
        char *message = NULL;
        if (atoi(step[0]) != p4_get_my_id()) continue;
        if (strcmp(step[1], "send") == 0)
            p4_send(type, peer, "hello", 6);
        else if (p4_recv(&type, &peer, &message, &length) == 0)
            p4_dprintf("%s from %d\n", message, peer);
    }
    return 0;
}
