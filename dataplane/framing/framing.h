/*
 * Converts between a link's packets and the Ethernet frames that twins and bridges use, on the main thread.
 * On InfiniBand this adds or removes the Ethernet header, translates ARP and ND, and learns new peers.
 */
#pragma once

#include "tables/links.h"

/* Gives a packet from a worker an Ethernet header if it has none. Returns false if it has dropped it. */
bool frame_receive(struct rte_mbuf *packet);

/* Copies the frame into a packet, and gives that to the link's poller to send. */
void frame_send(const struct link *link, const struct rte_ether_hdr *frame, size_t size);

/*
 * Returns whether the packet is IGMP or MLD. It must have its Ethernet header, and if it is IP, a checked IP
 * header.
 */
bool packet_is_membership(const struct rte_mbuf *packet);
