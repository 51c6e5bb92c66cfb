/*
 * Spreads a link's hosts over its ports and workers, by telling different hosts different link addresses.
 *
 * applianced deals each peer a seat, and unicast ARP and ND carry that seat's address (ipoib/own_address.h).
 * A broadcast can carry only one address, and would pull every host to it. So this folder, which runs on the
 * main thread, avoids such broadcasts where it can, and undoes the others by unicast.
 *
 * A link that offers connected mode to only some of its peers has different link addresses too. On any link
 * that has only one address, these functions change nothing, unless several gateways balance an IP address
 * there (shares.h).
 */
#pragma once

#include "packet/punt_queue.h"
#include "tables/peers.h"

/*
 * Sends a frame from Linux or from across a bridge. `is_news` says that every host must hear an announcement,
 * because the address was not ours before.
 */
void spread_send(const struct link *link, const struct rte_ether_hdr *frame, size_t size, bool is_news);

/* Tells the hosts of our shares that a balanced address is ours. */
void spread_announce_shares(const struct link *link, union address address);

/* Looks at a packet that frame_receive() has returned. Returns false if it has taken it. */
bool spread_receive(struct rte_mbuf *packet);

/* Call this after setting a peer's path. `former` is what it had before, which may be all zero. */
void spread_follow_seat(struct peer *peer, struct peer_settings former);

void spread_on_notice(const struct notice *notice);
