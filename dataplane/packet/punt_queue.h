/* The queues from the workers to the main thread: packets for the twins, and notices. */
#pragma once

#include "base/address.h"
#include "packet/packet.h"

enum notice_type {
    NOTICE_NEIGHBOUR_WANTED,       /* address */
    NOTICE_GROUP_WANTED,           /* address: the MGID */
    NOTICE_PATH_WANTED,            /* mac */
    NOTICE_CONNECTION_WANTED,      /* mac */
    NOTICE_CONNECTION_ESTABLISHED, /* connection */
};

struct notice {
    union {
        union address address;
        struct rte_ether_addr mac;
        uint32_t connection;
    };
    enum notice_type type;
    uint32_t link;
};

/* In order of priority, so that no flood starves resolution and routing protocols, nor forwarding a login. */
enum punt_class { PUNT_URGENT, PUNT_ORDINARY, PUNT_FORWARDED, PUNT_CLASS_COUNT };

int punt_queue_init(void);

/* The workers' side. Nothing reaches the main thread before handover_flush(). */
void punt_queue_put(struct rte_mbuf *packet, enum punt_class class);
void punt_queue_notify(struct notice notice);
/* A queue pair has failed. Unlike a notice, this cannot be lost. */
void punt_queue_report_failure(void);
void punt_queue_flush(void);

/* The main thread's side. When the descriptor is readable: acknowledge, then take until nothing is left. */
int punt_queue_descriptor(void);
void punt_queue_acknowledge(void);
struct rte_mbuf *punt_queue_take(void);
struct rte_mbuf *punt_queue_take_of_class(enum punt_class class);
unsigned punt_queue_backlog(enum punt_class class);
bool punt_queue_take_notice(struct notice *notice);
bool punt_queue_take_failure(void);
void punt_queue_signal(void);
