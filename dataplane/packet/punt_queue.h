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
enum twin_class { TWIN_URGENT, TWIN_ORDINARY, TWIN_FORWARDED, TWIN_CLASS_COUNT };

int handover_init(void);

/* The workers' side. Nothing reaches the main thread before handover_flush(). */
void handover_to_twin(struct rte_mbuf *packet, enum twin_class class);
void handover_notice(struct notice notice);
/* A queue pair has failed. Unlike a notice, this cannot be lost. */
void handover_report_failure(void);
void handover_flush(void);

/* The main thread's side. When the descriptor is readable: acknowledge, then take until nothing is left. */
int handover_descriptor(void);
void handover_acknowledge(void);
struct rte_mbuf *handover_take_for_twin(void);
struct rte_mbuf *handover_take_of_class(enum twin_class class);
unsigned handover_backlog(enum twin_class class);
bool handover_take_notice(struct notice *notice);
bool handover_take_failure(void);
void handover_ring_again(void);
