/*
 * Frames that wait for a port which is slower than its traffic. They are sorted by destination and leave in
 * turns, and it is the largest senders whose frames are refused. So a small flow does not wait behind a bulk
 * one.
 */
#pragma once

#include "packet/packet_list.h"

enum { FAIR_CLASSES = 64 };

struct fair_queue {
    unsigned count;
    uint64_t occupied; /* a bit for each class */
    unsigned turn;
    struct {
        struct packet_list frames;
        unsigned count;
    } classes[FAIR_CLASSES];
};

/* Takes the frame only if it returns true. */
bool fair_queue_add(struct fair_queue *queue, struct rte_mbuf *frame);

/* The queue must not be empty. */
struct rte_mbuf *fair_queue_take(struct fair_queue *queue);
