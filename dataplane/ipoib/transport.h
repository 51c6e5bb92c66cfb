/*
 * Chooses between UD and a connection for a peer's next packet, by the mode that applianced has set. Only a
 * worker that may send to the peer calls this.
 */
#pragma once

#include "ipoib/connection.h"
#include "ipoib/turns.h"

/* These are the reasons why a packet cannot be sent yet. */
enum wait { WAIT_NONE, WAIT_NEIGHBOUR, WAIT_GROUP, WAIT_PATH, WAIT_CONNECTION, WAIT_QUEUE, WAIT_OFFLOAD };

/*
 * A peer that may connect has the connected MTU even before it does. Otherwise the first SYN would be clamped
 * to the UD size, and that TCP connection would never use more.
 */
static inline uint32_t peer_mtu(const struct peer *peer, struct peer_settings settings)
{
    const uint16_t connection_mtu = peer->connection_mtu;

    if (connection_mtu)
        return connection_mtu;
    return settings.mode == PEER_DATAGRAM ? settings.datagram_mtu : settings.connected_mtu;
}

static inline struct datagram_target peer_target(const struct peer *peer, struct peer_settings settings)
{
    return (struct datagram_target){settings.path, peer_qpn(peer), peer_link(peer)->fabric->qkey};
}

/* Sets `queue` for a packet of `length` bytes and returns WAIT_NONE, or returns what it must wait for. */
static inline enum wait peer_choose_queue(const struct peer *peer, struct peer_settings settings,
                                          uint32_t length, struct send_queue **queue)
{
    struct connection *connection = peer->connection;

    if (unlikely(!settings.path))
        return WAIT_PATH;
    if (unlikely(!settings.port->up))
        return WAIT_QUEUE;
    *queue = datagram_own_sends(settings.port);
    if (connection) {
        /* The peer has just got another worker, to which the packet will go when it is tried again. */
        if (unlikely(connection->sends.adapter->worker != this_worker))
            return WAIT_QUEUE;
        if (unlikely(connection->use == USE_AFTER_DATAGRAMS) &&
            send_queue_has_completed(datagram_own_sends(connection->port), connection->datagram_mark))
            connection->use = USE_SENDING;
        if (unlikely(connection->use != USE_SENDING || connection->sends.failure))
            return WAIT_QUEUE;
        *queue = &connection->sends;
    } else if (settings.mode == PEER_CONNECTED ||
               (settings.mode == PEER_ON_DEMAND && length > settings.datagram_mtu)) {
        return WAIT_CONNECTION;
    }
    return likely(send_queue_has_room(*queue) && (!connection || connection_has_turn(*queue))) ? WAIT_NONE
                                                                                               : WAIT_QUEUE;
}
