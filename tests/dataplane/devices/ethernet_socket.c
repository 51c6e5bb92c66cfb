/* The tests' Ethernet wire: a socket whose other end is in tests/dataplane/wires.py. */
#include <assert.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "ethernet.h"

enum { FRAME_MAX = 9216 + RTE_ETHER_HDR_LEN };

/* A message from the test is one burst: any number of these, each followed by its bytes. */
struct frame_record {
    uint32_t length;
    uint32_t segment_size; /* to deliver it as a chain; 0 fills each buffer */
};

struct wire {
    int socket;
    struct rte_mempool *pool;
    size_t size, done;
    uint8_t message[4 << 20];
};

void *ethernet_wire_open(uint16_t port, struct rte_mempool *pool)
{
    static struct wire wire;

    wire.socket = atoi(getenv("ETHERNET_WIRE"));
    wire.pool = pool;
    return &wire;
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

uint16_t ethernet_wire_receive(void *argument, struct rte_mbuf **frames, uint16_t room)
{
    struct wire *wire = argument;
    uint16_t count = 0;

    if (wire->done == wire->size) {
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
    return count;
}

uint16_t ethernet_wire_send(void *argument, struct rte_mbuf **frames, uint16_t count)
{
    const struct wire *wire = argument;

    for (uint16_t i = 0; i < count; i++) {
        /* The port was not set up for chains or offloads. */
        assert(frames[i]->nb_segs == 1 && frames[i]->ol_flags == 0);
        assert(frames[i]->pkt_len == frames[i]->data_len && frames[i]->pkt_len <= FRAME_MAX);
        if (send(wire->socket, rte_pktmbuf_mtod(frames[i], void *), frames[i]->data_len, MSG_DONTWAIT) < 0)
            return i;
        rte_pktmbuf_free(frames[i]);
    }
    return count;
}
