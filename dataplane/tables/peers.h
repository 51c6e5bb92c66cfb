/* The IPoIB interfaces that we have heard from, and the made-up MACs under which Linux knows them. */
#pragma once

#include "base/index.h"
#include "base/workers.h"
#include "tables/links.h"

enum peer_mode { PEER_DATAGRAM, PEER_ON_DEMAND, PEER_CONNECTED };

struct peer {
    struct index_entry key; /* GID, and link and QPN */

    /* The main thread changes these only inside workers_change(). */
    struct ibv_ah *path; /* NULL until applianced has one */
    struct connection *connection;
    /* A peer that may ever connect is sent to by one worker alone, which can keep its packets in order. */
    uint8_t worker; /* or ANY_WORKER */
    uint16_t datagram_mtu, connected_mtu;
    enum peer_mode mode;

    _Atomic uint16_t holding; /* a bit for each worker at which packets wait for it */
    struct rte_ether_addr mac;

    /* The main thread's. */
    uint8_t flags; /* the first byte of its link address */
    uint16_t lid;  /* that its last ARP or ND came from; 0 if unknown */
    unsigned neighbour_count;
    char *saved_state;
};

extern struct index peers;

static inline uint32_t peer_qpn(const struct peer *peer)
{
    return peer->key.scope >> 8;
}

static inline struct link *peer_link(const struct peer *peer)
{
    return &links[peer->key.scope & 0xff];
}

static inline bool peer_is_elsewhere(const struct peer *peer)
{
    return peer->worker != ANY_WORKER && peer->worker != this_worker;
}

/* The worker that has the peer, or will if it connects. */
static inline uint8_t peer_home(const struct peer *peer)
{
    return (peer->mac.addr_bytes[4] << 8 | peer->mac.addr_bytes[5]) % worker_count;
}

int peers_init(void);

/* For any thread. */
struct peer *peer_by_mac(const struct rte_ether_addr *mac);

struct peer *peer_find(const struct link *link, union address gid, uint32_t qpn);
/* NULL when the table is full. */
struct peer *peer_add(const struct link *link, union address gid, uint32_t qpn);
/* Takes it out of the table. The caller frees it, with rte_free(), once the workers have let go. */
void peer_unlist(struct peer *peer);
void peer_set_saved_state(struct peer *peer, const char *saved_state);
