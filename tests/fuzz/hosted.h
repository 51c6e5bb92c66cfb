/*
 * These functions serve the targets that fuzz the whole dataplane. The dataplane runs unchanged in threads of
 * the fuzzer's process, on the tests' in-memory ports, and test_fuzz.py sets it up before the first input.
 */
#pragma once

#include "fuzz.h"

/* test_fuzz.py writes this to standard input when it has set up the dataplane. */
struct surroundings {
    int ethernet, infiniband; /* These are the test's ends of the wires. */
    uint32_t qpns[4];
};

extern struct surroundings surroundings;

/*
 * Sends a varlink message and returns the reply, which is valid until the next call. Returns NULL if the
 * dataplane hung up.
 */
const char *hosted_call(const char *message);

/* Returns the number that follows `quoted_key` in a reply, or -1 if the key is missing. */
long reply_number(const char *reply, const char *quoted_key);
