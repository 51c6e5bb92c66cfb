/* A queue of packets, linked through their mbufs' private areas. Its user must limit its length. */
#pragma once

#include "packet/packet.h"

struct packet_private {
    struct rte_mbuf *next;
    uint64_t held_since;
    uint32_t trace;       /* See trace_number() in capture/capture.h. */
    uint16_t egress_link; /* This is valid only with PACKET_HAS_EGRESS. */
};

struct packet_list {
    struct rte_mbuf *first, *last;
};

static inline struct packet_private *packet_private(struct rte_mbuf *packet)
{
    return rte_mbuf_to_priv(packet);
}

static inline void packet_list_append(struct packet_list *list, struct rte_mbuf *packet)
{
    packet_private(packet)->next = NULL;
    *(list->first ? &packet_private(list->last)->next : &list->first) = packet;
    list->last = packet;
}

static inline void packet_list_prepend(struct packet_list *list, struct rte_mbuf *packet)
{
    packet_private(packet)->next = list->first;
    if (!list->first)
        list->last = packet;
    list->first = packet;
}

/* Returns NULL if the list is empty. */
static inline struct rte_mbuf *packet_list_take(struct packet_list *list)
{
    struct rte_mbuf *packet = list->first;

    if (packet)
        list->first = packet_private(packet)->next;
    return packet;
}

static inline void packet_list_free(struct packet_list *list)
{
    while (list->first)
        rte_pktmbuf_free(packet_list_take(list));
}
