/*
 * Sends a multicast or broadcast packet on one link. On InfiniBand the packet may be ARP, and `headers` is
 * then NULL.
 */
#pragma once

#include "ip/egress.h"

struct datagram_way {
    struct datagram_port *port;
    struct datagram_target target;
    uint32_t mtu;
    unsigned named_worker; /* ARP and ND give this worker's queue pair as the gateway's address. */
    bool offers_connected; /* That address offers connected mode, even if the link does not. */
};

/* On InfiniBand the packet is held while its group is being joined, or while earlier ones are held. */
void group_send(struct rte_mbuf *packet, struct link *link, const struct headers *headers);

/* Sends a forwarded packet again after it was held. */
void group_resume(struct rte_mbuf *packet);

/* Sends over UD. The caller must have checked that the queue has room. */
void datagram_send(struct rte_mbuf *packet, struct datagram_way way, const struct headers *headers);
