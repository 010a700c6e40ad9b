/* What the test programs share: assertions, and messages that can be checked byte by byte. */
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition)                                                            \
    do {                                                                            \
        if (!(condition)) {                                                         \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                                \
        }                                                                           \
    } while (0)

/* Polls for a condition that nothing announces, and fails if it takes two minutes. */
#define AWAIT(condition)                                                 \
    for (time_t deadline = time(NULL) + 120; !(condition); usleep(1000)) \
    CHECK(time(NULL) < deadline)

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* No two words of one message are alike, nor the same word of two messages. */
static inline uint64_t word_of(uint64_t seed, size_t offset) {
    return (seed * 0x9e3779b97f4a7c15u + offset + 1) * 0xd1342543de82ef95u;
}

static inline void fill(char *message, size_t length, uint64_t seed) {
    size_t whole = length / 8 * 8;
    uint64_t last = word_of(seed, whole);
    for (size_t at = 0; at < whole; at += 8) {
        uint64_t word = word_of(seed, at);
        memcpy(message + at, &word, 8);
    }
    memcpy(message + whole, &last, length - whole);
}

static inline int is_filled(const char *message, size_t length, uint64_t seed) {
    size_t whole = length / 8 * 8;
    uint64_t last = word_of(seed, whole);
    for (size_t at = 0; at < whole; at += 8) {
        uint64_t word = word_of(seed, at);
        if (memcmp(message + at, &word, 8) != 0) return 0;
    }
    return memcmp(message + whole, &last, length - whole) == 0;
}

static inline char *allocate(size_t length) {
    char *memory = calloc(length + 1, 1);
    CHECK(memory != NULL);
    return memory;
}
