/*
 * The benchmark's Ethernet ports. They do a driver's work: a descriptor written per buffer, a completion read
 * from a ring, buffers taken from and returned to the pool. Of a packet only the headers are written.
 */
#include <assert.h>

#include <rte_malloc.h>

#include "../../dataplane/devices/ethernet.h"
#include "load.h"

enum { RING = 1024, BATCH = 32 };

struct descriptor {
    uint64_t address;
    uint32_t length, type;
};

struct ring {
    volatile struct descriptor descriptors[RING];
    struct rte_mbuf *buffers[RING];
    uint32_t head, tail;
};

struct wire {
    uint16_t port;
    struct rte_ether_addr mac;
    struct rte_mempool *pool;
    struct ring receives, sends;
};

/* l3fwd asks whether the driver classifies packets. Like a real NIC's, this one does. */
int rte_eth_dev_get_supported_ptypes(uint16_t port, uint32_t mask, uint32_t *types, int room)
{
    static const uint32_t supported[] = {RTE_PTYPE_L3_IPV4, RTE_PTYPE_L3_IPV6};

    for (int i = 0; i < RTE_MIN(room, (int)RTE_DIM(supported)); i++)
        types[i] = supported[i];
    return RTE_DIM(supported);
}

static void refill(struct wire *wire)
{
    struct ring *ring = &wire->receives;

    while (ring->tail - ring->head + BATCH <= RING &&
           rte_mempool_get_bulk(wire->pool, (void **)&ring->buffers[ring->tail % RING], BATCH) == 0)
        for (unsigned i = 0; i < BATCH; i++, ring->tail++)
            ring->descriptors[ring->tail % RING].address =
                (uintptr_t)ring->buffers[ring->tail % RING]->buf_addr + RTE_PKTMBUF_HEADROOM;
}

void *ethernet_wire_open(uint16_t port, struct rte_mempool *pool)
{
    struct wire *wire = rte_zmalloc(NULL, sizeof(*wire), 0);

    assert(wire);
    load_open();
    wire->port = port;
    wire->pool = pool;
    rte_eth_macaddr_get(port, &wire->mac);
    refill(wire);
    return wire;
}

/* The NIC's part. */
static void arrive(struct wire *wire, unsigned count)
{
    struct rte_ether_hdr header = {wire->mac, {{2, 0, 0, 0, 0, 2}}, load->type};
    uint32_t type =
        header.ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV4) ? RTE_PTYPE_L3_IPV4 : RTE_PTYPE_L3_IPV6;

    for (unsigned i = 0; i < count; i++) {
        volatile struct descriptor *descriptor =
            &wire->receives.descriptors[(wire->receives.head + i) % RING];
        uint8_t *frame = (uint8_t *)descriptor->address;

        memcpy(frame, &header, sizeof(header));
        memcpy(frame + sizeof(header), load->offered, LOAD_HEADERS);
        descriptor->length = sizeof(header) + load->length;
        descriptor->type = RTE_PTYPE_L2_ETHER | type;
    }
}

uint16_t ethernet_wire_receive(void *argument, struct rte_mbuf **frames, uint16_t room)
{
    struct wire *wire = argument;
    struct ring *ring = &wire->receives;
    unsigned count = RTE_MIN(ring->tail - ring->head, (uint32_t)room);

    if (load->source != SOURCE_ETHERNET || wire->port != 0)
        return 0;
    arrive(wire, count);
    for (unsigned i = 0; i < count; i++, ring->head++) {
        volatile struct descriptor *descriptor = &ring->descriptors[ring->head % RING];
        struct rte_mbuf *frame = ring->buffers[ring->head % RING];

        frame->data_off = RTE_PKTMBUF_HEADROOM;
        frame->port = wire->port;
        frame->ol_flags = 0;
        frame->packet_type = descriptor->type;
        frame->data_len = frame->pkt_len = descriptor->length;
        frames[i] = frame;
    }
    refill(wire);
    return count;
}

uint16_t ethernet_wire_send(void *argument, struct rte_mbuf **frames, uint16_t count)
{
    struct wire *wire = argument;
    struct ring *ring = &wire->sends;

    for (unsigned i = 0; i < count; i++, ring->tail++) {
        ring->buffers[ring->tail % RING] = frames[i];
        ring->descriptors[ring->tail % RING].address = rte_pktmbuf_mtod(frames[i], uintptr_t);
        ring->descriptors[ring->tail % RING].length = frames[i]->data_len;
    }
    if (count > 0 && load_count(count)) {
        const struct rte_ether_hdr *header = rte_pktmbuf_mtod(frames[0], const void *);

        load_check(wire->port == load->exit_port && header->ether_type == load->type &&
                       memcmp(&header->dst_addr, load->exit_mac, sizeof(load->exit_mac)) == 0,
                   header + 1, frames[0]->pkt_len - sizeof(*header));
    }
    for (; ring->tail - ring->head >= BATCH; ring->head += BATCH)
        rte_mempool_put_bulk(wire->pool, (void **)&ring->buffers[ring->head % RING], BATCH);
    return count;
}
