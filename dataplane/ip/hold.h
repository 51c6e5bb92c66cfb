/*
 * Packets that wait for a neighbour, a group, a path, a connection, a send slot or their flow's offload. Each
 * worker has its own.
 *
 * To release a hold is to send its packets through their steps again, oldest first, until one is put
 * back. So a waiting packet must not have been altered yet, and a hold needs no idea of what it waits for
 * beyond whom to ask.
 */
#pragma once

#include "base/counters.h"
#include "ipoib/transport.h"

/* `resume` takes a packet that was held, and may hold it again. */
int holds_init(void (*resume)(struct rte_mbuf *packet));

/* `address` is a neighbour's or an MGID, and for an offload unset. */
void hold_for_address(struct rte_mbuf *packet, const struct link *link, union address address,
                      enum wait wait);
void hold_for_peer(struct rte_mbuf *packet, struct peer *peer, enum wait wait);

extern _Thread_local unsigned peer_hold_count;

/* Whether packets wait here for the peer. Mostly none do for any, and then the peer need not be read. */
static inline bool holds_include(const struct peer *peer)
{
    return peer_hold_count > 0 &&
           atomic_load_explicit(&peer->holding, memory_order_relaxed) & this_worker_bit();
}

/* What a new packet for the peer must queue behind, if anything. */
enum wait hold_ahead(const struct peer *peer);
enum wait hold_ahead_of_group(const struct link *link, union address mgid);

void hold_release_address(const struct link *link, union address address);

/* Drop what waits, with ICMP unreachable. */
void hold_fail_address(const struct link *link, union address address);
void hold_fail_peer(struct peer *peer, enum drop_reason reason);
/* All that waits to leave by the link, or came from it. */
void holds_fail_link(const struct link *link);

/* After sends have completed. */
void holds_release_queued(void);
/* After a change of the tables, and every so often: also expires packets and asks again. */
void holds_release_all(void);

unsigned holds_packet_count(void);
