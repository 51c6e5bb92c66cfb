/*
 * The punt queue leads from the workers to the main thread. It carries packets that are to be written to a
 * twin, and notices that become events for applianced. Each VRF has a quota of its room and of its rate.
 */
#pragma once

#include "base/address.h"
#include "packet/packet.h"

enum notice_type {
    NOTICE_NEIGHBOUR_WANTED,       /* It sets `address`. */
    NOTICE_GROUP_WANTED,           /* It sets `address` to the MGID. */
    NOTICE_PATH_WANTED,            /* It sets `mac`. */
    NOTICE_CONNECTION_WANTED,      /* It sets `mac`. */
    NOTICE_CONNECTION_ESTABLISHED, /* It sets `connection`. */
    /* These two set `mac` and `address`, and are for the main thread itself. See worker/sampler.h. */
    NOTICE_OFF_SEAT,
    NOTICE_SENDS_ACROSS,
};

struct notice {
    union {
        union address address;
        uint32_t connection;
    };
    struct rte_ether_addr mac;
    uint16_t link, vrf; /* The notice counts toward the quota of that VRF. */
    enum notice_type type;
};

/*
 * Each class has its own ring and rate limit, so a flood of one class cannot starve those before it. The main
 * thread serves them in this order, except that the two classes of strangers take turns.
 */
enum punt_class {
    PUNT_URGENT,       /* Routing protocols, and the ARP and ND of known neighbours. */
    PUNT_STRANGER_ARP, /* ARP from an address that is not a neighbour yet. */
    PUNT_STRANGER_ND,  /* The same for ND. */
    PUNT_ORDINARY,     /* Anything else for the gateway itself, such as a login. */
    PUNT_FORWARDED,    /* Traffic that Linux is to forward. */
    PUNT_CLASS_COUNT,
};

int punt_queue_init(void);

/* Workers call the next four functions. The main thread is woken only by punt_queue_flush(). */
void punt_queue_put(struct rte_mbuf *packet, enum punt_class class, uint16_t vrf);
void punt_queue_notify(struct notice notice);
/* Tells the main thread that a queue pair has failed. Unlike a notice, this cannot be lost. */
void punt_queue_report_failure(void);
void punt_queue_flush(void);

/*
 * The main thread calls the rest. When the descriptor is readable, it acknowledges and then takes entries. If
 * it stops before the queue is empty, it calls punt_queue_signal() to be woken again.
 */
int punt_queue_descriptor(void);
void punt_queue_acknowledge(void);
struct rte_mbuf *punt_queue_take(void);
struct rte_mbuf *punt_queue_take_of_class(enum punt_class class);
unsigned punt_queue_backlog(enum punt_class class);
bool punt_queue_take_notice(struct notice *notice);
bool punt_queue_take_failure(void);
void punt_queue_signal(void);
