/* An RC queue pair (RFC 4755). We send on those that we opened, and receive on all. */
#pragma once

#include "ipoib/datagram.h"
#include "tables/peers.h"

/* A peer's packets change queues only once the old queue is empty, so they stay in order. */
enum connection_use { USE_AFTER_DATAGRAMS, USE_SENDING, USE_DRAINING };

enum connection_state {
    CONNECTION_CREATED,
    CONNECTION_STARTED,
    CONNECTION_FAILED,
    CONNECTION_DRAINING, /* from here on it is closing */
    CONNECTION_FLUSHING,
    CONNECTION_FLUSHED,
};

struct connection {
    struct send_queue sends;

    /* Its worker's; the main thread changes these only inside workers_change(). */
    struct peer *peer; /* set while that peer's `connection` is this one */
    enum connection_use use;
    uint32_t datagram_mark; /* the UD send that must complete before we begin */
    uint16_t mtu;
    bool has_received;
    uint32_t id;

    /* The main thread's. */
    TAILQ_ENTRY(connection) in_all, in_closing;
    enum connection_state state;
    bool is_busy;             /* with the background thread */
    bool awaits_last_receive; /* the adapter may still take buffers from the shared queue for it */
    bool is_due;              /* for the next step of closing */
    uint64_t deadline;
    char *saved_state;

    struct rte_mbuf *send_slots[CONNECTION_SENDS];
};

struct connection_settings {
    struct path path;
    uint32_t remote_qpn, send_psn, receive_psn;
    uint8_t path_mtu, ack_timeout, retry_count, rnr_retry, min_rnr_timer;
};

/* The send queue comes first, so the two share an address. */
static inline struct connection *connection_of(struct send_queue *queue)
{
    return (struct connection *)queue;
}

/* Without a queue pair yet. NULL on failure. */
struct connection *connection_allocate(struct link *link, unsigned worker);
void connection_free(struct connection *connection);

/* These take milliseconds on hardware, so they run on the background thread. */
int connection_create_qp(struct connection *connection, uint16_t pkey_index);
int connection_start_qp(struct connection *connection, const struct connection_settings *settings);
void connection_flush_qp(struct connection *connection);
void connection_destroy_qp(struct connection *connection);

/* While the workers stand still. */
void connection_attach(struct connection *connection, struct peer *peer, uint16_t mtu);
void connection_detach(struct connection *connection);
