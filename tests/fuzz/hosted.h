/*
 * For targets that fuzz the whole dataplane. It runs unchanged in threads of the fuzzer's process, on the
 * tests' in-memory ports, and test_fuzz.py sets it up before the first input.
 */
#pragma once

#include "fuzz.h"

/* What test_fuzz.py writes to standard input when it is done. */
struct surroundings {
    int ethernet, infiniband; /* its ends of the wires */
    uint32_t qpns[4];
};

extern struct surroundings surroundings;

/* Sends that varlink message and returns the reply, which lasts until the next call. NULL if it hung up. */
const char *hosted_call(const char *message);

/* A number in a reply, or -1. */
long reply_number(const char *reply, const char *quoted_key);
