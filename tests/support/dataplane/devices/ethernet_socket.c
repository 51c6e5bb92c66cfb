/*
 * Implements the tests' Ethernet wire. Each queue receives from its own socket, whose other end is in
 * ../wires.py. All frames leave by the first socket. With ETHERNET_TWO_PORTS, the two sockets are instead the
 * only queues of two ports.
 */
#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "ethernet_cards.h"

enum { FRAME_MAX = 9216 + RTE_ETHER_HDR_LEN, FOUR_FRAMES = 4 * RTE_ETHER_MIN_LEN };

/* A message from the test is one burst. It holds any number of these records, each followed by its frame. */
struct frame_record {
    uint32_t length;
    uint32_t segment_size; /* The frame is chained in buffers of this size. With 0, each buffer is filled. */
};

struct wire {
    uint16_t port, queue;
    int socket, first_socket;
    bool frees_fast;
    atomic_bool is_sending;
    struct rte_mempool *pool;
    size_t size, done;
    uint8_t message[4 << 20];
};

static _Atomic uint64_t frames_received[RTE_MAX_ETHPORTS];

int rte_eth_stats_get(uint16_t port, struct rte_eth_stats *stats)
{
    int error = REAL(rte_eth_stats_get)(port, stats);

    if (!error && !ethernet_is_real(port))
        stats->ipackets = frames_received[port];
    return error;
}

static const char *socket_of(uint16_t queue)
{
    char name[32];

    snprintf(name, sizeof(name), "ETHERNET_WIRE_%u", queue);
    return getenv(name);
}

uint16_t ethernet_wire_queue_count(void)
{
    uint16_t count = 0;

    if (getenv("ETHERNET_TWO_PORTS"))
        return 1;
    while (socket_of(count))
        count++;
    return count;
}

static unsigned wire_number(uint16_t port, uint16_t queue)
{
    return getenv("ETHERNET_TWO_PORTS") ? card_port_number(port) : queue;
}

int wire_socket(uint16_t port, uint16_t queue)
{
    return atoi(socket_of(wire_number(port, queue)));
}

void *ethernet_wire_open(uint16_t port, uint16_t queue, struct rte_mempool *pool)
{
    static struct wire wires[QUEUE_MAX];
    struct wire *wire = &wires[wire_number(port, queue)];
    struct rte_eth_conf config;

    wire->port = port;
    wire->queue = queue;
    wire->socket = wire_socket(port, queue);
    wire->first_socket = wire_socket(port, 0);
    wire->pool = pool;
    wire->frees_fast = rte_eth_dev_conf_get(port, &config) == 0 &&
                       config.txmode.offloads & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
    return wire;
}

static struct rte_mbuf *make_frame(struct wire *wire, struct frame_record record, const uint8_t *bytes)
{
    struct rte_mbuf *frame = NULL;

    for (uint32_t done = 0; done < record.length;) {
        struct rte_mbuf *buffer = rte_pktmbuf_alloc(wire->pool);

        assert(buffer);
        uint32_t size = RTE_MIN(record.length - done, record.segment_size ?: rte_pktmbuf_tailroom(buffer));
        memcpy(rte_pktmbuf_append(buffer, size), bytes + done, size);
        done += size;
        if (frame)
            rte_pktmbuf_chain(frame, buffer);
        else
            frame = buffer;
    }
    return frame;
}

/* A socket does not say how many frames it holds, so this goes by the size of four short ones. */
static bool is_held_back(const struct wire *wire)
{
    int size = 0;

    return interrupts_hold_frames(wire->port, wire->queue) && ioctl(wire->socket, FIONREAD, &size) == 0 &&
           size < FOUR_FRAMES;
}

uint16_t ethernet_wire_receive(void *argument, struct rte_mbuf **frames, uint16_t room)
{
    struct wire *wire = argument;
    uint16_t count = 0;

    if (wire->done == wire->size && !is_held_back(wire)) {
        ssize_t size = recv(wire->socket, wire->message, sizeof(wire->message), MSG_DONTWAIT);

        wire->size = RTE_MAX(size, 0);
        wire->done = 0;
    }
    while (count < room && wire->done < wire->size) {
        struct frame_record record;

        memcpy(&record, wire->message + wire->done, sizeof(record));
        frames[count++] = make_frame(wire, record, wire->message + wire->done + sizeof(record));
        wire->done += sizeof(record) + record.length;
    }
    frames_received[wire->port] += count;
    return count;
}

uint16_t ethernet_wire_send(void *argument, struct rte_mbuf **frames, uint16_t count)
{
    struct wire *wire = argument;
    bool was_in_use = atomic_exchange(&wire->is_sending, true);
    uint16_t sent = 0;

    assert(!was_in_use);
    for (; sent < count; sent++) {
        struct rte_mbuf *frame = frames[sent];

        /* The port was not set up for chains or offloads. */
        assert(frame->nb_segs == 1 && frame->ol_flags == 0);
        /* A driver relies on these conditions when RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE is set. */
        assert((frame->pool == wire->pool || !wire->frees_fast) && !frame->next &&
               rte_mbuf_refcnt_read(frame) == 1);
        assert(frame->pkt_len == frame->data_len && frame->pkt_len <= FRAME_MAX);
        if (send(wire->first_socket, rte_pktmbuf_mtod(frame, void *), frame->data_len, MSG_DONTWAIT) < 0)
            break;
        rte_pktmbuf_free(frame);
    }
    wire->is_sending = false;
    return sent;
}
