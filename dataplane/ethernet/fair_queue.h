/*
 * A fair queue for frames that an Ethernet port cannot take yet. Tenants take turns, and within a tenant the
 * classes of its hosts do, each for the same number of bytes (deficit round robin). When the queue fills up,
 * it refuses the frames of those that have more than their share. So a small flow does not wait behind a bulk
 * transfer, nor a quiet tenant behind a busy one. The gateway's control traffic is a tenant of its own.
 */
#pragma once

#include "packet/packet_list.h"
#include "tables/routes.h"

enum {
    FAIR_FRAMES = 1024,
    FAIR_CLASSES = 64, /* Each tenant's pairs of hosts are sorted into this many. */
    /* What NAT has translated no longer shows its VRF, so each address that it hides behind is a tenant. */
    FAIR_NAT_TENANTS = 256,
    FAIR_TENANTS = 1 + VRF_MAX + FAIR_NAT_TENANTS,
};

/* Tenants and classes that have frames stand in a ring. */
struct fair_member {
    struct fair_member *next;
    int32_t deficit;
    uint16_t count; /* This counts its frames. */
    uint8_t hash;   /* Only a class uses this. */
};

struct fair_ring {
    struct fair_member *last; /* The one after it has its turn. */
    unsigned size;
};

struct fair_class {
    struct fair_member member;
    struct packet_list frames;
};

struct fair_tenant {
    struct fair_member member;
    struct fair_ring ring;
    uint16_t classes[FAIR_CLASSES]; /* Each is 0, or one more than a place in the queue's `classes`. */
};

/* It is empty when it is all zero. */
struct fair_queue {
    unsigned count, classes_touched;
    struct fair_ring ring;
    struct fair_member *unused_classes;
    struct fair_class classes[FAIR_FRAMES];
    struct fair_tenant tenants[FAIR_TENANTS];
};

/* The frame is to leave by `link`. If this returns false, it stays with the caller. */
bool fair_queue_add(struct fair_queue *queue, struct rte_mbuf *frame, const struct link *link);

/* The queue must not be empty. */
struct rte_mbuf *fair_queue_take(struct fair_queue *queue);
