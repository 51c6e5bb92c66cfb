/*
 * A fair queue for frames that an Ethernet port cannot take yet. Frames are sorted into classes by
 * destination, and the classes take turns. When the queue fills up, it refuses frames of the fullest classes
 * first. So a small flow does not wait behind a bulk transfer.
 */
#pragma once

#include "packet/packet_list.h"

enum { FAIR_CLASSES = 64 };

struct fair_queue {
    unsigned count;
    uint64_t occupied; /* A bit is set for each class that holds frames. */
    unsigned turn;
    struct {
        struct packet_list frames;
        unsigned count;
    } classes[FAIR_CLASSES];
};

/* If this returns false, the frame stays with the caller. */
bool fair_queue_add(struct fair_queue *queue, struct rte_mbuf *frame);

/* The queue must not be empty. */
struct rte_mbuf *fair_queue_take(struct fair_queue *queue);
