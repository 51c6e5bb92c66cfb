/*
 * The table of peers, which are the IPoIB interfaces that the gateway has heard from. Each gets a made-up
 * MAC, by which Linux and applianced know it.
 */
#pragma once

#include "base/index.h"
#include "base/workers.h"
#include "tables/links.h"

enum peer_mode { PEER_DATAGRAM, PEER_ON_DEMAND, PEER_CONNECTED };

/*
 * applianced sets these together. The port and the worker are the peer's seat: the peer is told the address
 * of that worker's queue pair on that port, and is sent to from that port.
 */
struct peer_settings {
    struct ibv_ah *path; /* This is NULL until applianced has set a path. */
    struct datagram_port *port;
    uint16_t datagram_mtu, connected_mtu;
    uint8_t mode; /* This is an enum peer_mode. */
    uint8_t worker;
    bool is_offered_connected; /* It is offered connected mode even if the link's other peers are not. */
};

struct peer {
    struct index_entry key; /* The address is the GID. The scope holds the QPN and the link. */

    _Atomic(struct peer_settings *) settings; /* Workers read these through peer_settings(). */
    /* Only the connection's own worker changes these two. The MTU is 0 while there is no connection. */
    _Atomic(struct connection *) connection;
    _Atomic uint16_t connection_mtu;
    /*
     * Only this worker sends to a peer that may ever connect, so that a change of mode cannot reorder its
     * packets. Other peers have ANY_WORKER.
     */
    _Atomic uint8_t worker;

    _Atomic worker_set holding; /* A worker sets its bit while it holds packets for the peer. */
    _Atomic uint64_t datagrams; /* Workers estimate how many it has sent, and the main thread clears this. */
    struct rte_ether_addr mac;

    /* Only the main thread uses the rest. */
    uint8_t flags;   /* This is the first byte of its link address. */
    uint16_t lid;    /* Its last ARP or ND came from this LID, or 0 if that is unknown. */
    rte_be32_t ipv4; /* Its last ARP came from this address, or 0 if that is unknown. */
    bool has_had_seat;
    unsigned neighbour_count;
    char *saved_state;
};

extern struct index peers;

static inline uint32_t peer_qpn(const struct peer *peer)
{
    return peer->key.scope / LINK_MAX;
}

static inline struct link *peer_link(const struct peer *peer)
{
    return &links[peer->key.scope % LINK_MAX];
}

/* The settings may change at any moment, so a packet must be handled by one reading of them. */
static inline struct peer_settings peer_settings(const struct peer *peer)
{
    const struct peer_settings *settings = peer->settings;

    return settings ? *settings : (struct peer_settings){0};
}

/* Returns whether this worker holds packets for the peer. */
static inline bool peer_has_held_packets(const struct peer *peer)
{
    return atomic_load_explicit(&peer->holding, memory_order_relaxed) & this_worker_bit();
}

static inline bool peer_is_elsewhere(const struct peer *peer)
{
    return peer->worker != ANY_WORKER && peer->worker != this_worker;
}

/* Returns a number below PEER_MAX that no other peer has. */
static inline unsigned peer_slot(const struct peer *peer)
{
    return peer->mac.addr_bytes[4] << 8 | peer->mac.addr_bytes[5];
}

int peers_init(void);

/* Any thread may call this. */
struct peer *peer_by_mac(const struct rte_ether_addr *mac);

struct peer *peer_find(const struct link *link, union address gid, uint32_t qpn);
/* Returns NULL if the table is full, or the link's VRF has its quota. */
struct peer *peer_add(const struct link *link, union address gid, uint32_t qpn);
/* Takes the peer out of the table. The caller frees it with rte_free() once no worker can be using it. */
void peer_unlist(struct peer *peer);
void peer_set_saved_state(struct peer *peer, const char *saved_state);
