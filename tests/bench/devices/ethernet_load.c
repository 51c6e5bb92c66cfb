/*
 * Implements the benchmark's Ethernet ports. They do a real driver's work: they write a descriptor for each
 * buffer, read completions from a ring, and take buffers from the pool and return them. Port 0 offers the
 * load on each of its queues.
 */
#include <assert.h>
#include <emmintrin.h>

#include <rte_malloc.h>

#include "../../../dataplane/packet/packet.h"
#include "../../support/dataplane/devices/ethernet.h"
#include "load.h"

enum { RING = 1024, BATCH = 32 };

/* grout's build sets a flag here, since grout leaves the IP header's checksum to a NIC that checks it. */
#ifndef RECEIVE_FLAGS
#define RECEIVE_FLAGS 0
#endif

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
    struct arrivals arrivals;
    uint64_t free_at;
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

/*
 * This makes the other contenders use buffers of the same size as the dataplane's. l3fwd has no option for
 * that.
 */
struct rte_mempool *rte_pktmbuf_pool_create(const char *name, unsigned count, unsigned cache,
                                            uint16_t private_size, uint16_t size, int socket)
{
    load_open();
    return REAL(rte_pktmbuf_pool_create)(name, count + (size ? load->ballast : 0), cache, PACKET_PRIVATE_SIZE,
                                         size ? RTE_PKTMBUF_HEADROOM + HEAD_ROOM : 0, socket);
}

uint16_t ethernet_wire_queue_count(void)
{
    return QUEUE_MAX;
}

static void refill(struct wire *wire)
{
    struct ring *ring = &wire->receives;
    uint32_t tail = ring->tail;

    while (tail - ring->head + BATCH <= RING &&
           rte_mempool_get_bulk(wire->pool, (void **)&ring->buffers[tail % RING], BATCH) == 0)
        for (unsigned i = 0; i < BATCH; i++, tail++)
            ring->descriptors[tail % RING].address =
                (uintptr_t)ring->buffers[tail % RING]->buf_addr + RTE_PKTMBUF_HEADROOM;
    ring->tail = tail;
}

void *ethernet_wire_open(uint16_t port, uint16_t queue, struct rte_mempool *pool)
{
    struct wire *wire = rte_zmalloc(NULL, sizeof(*wire), 0);

    assert(wire);
    load_open();
    wire->port = port;
    wire->pool = pool;
    if (port == 0)
        load_pool = pool;
    rte_eth_macaddr_get(port, &wire->mac);
    refill(wire);
    return wire;
}

/* This plays the NIC, which writes frames into the posted buffers. */
static __rte_always_inline void arrive(struct wire *wire, unsigned count, bool is_tagged)
{
    const struct load *from = load;
    /* This is the MAC of 233.252.0.1. */
    const struct rte_ether_addr group = {{0x01, 0x00, 0x5e, 0x7c, 0x00, 0x01}};
    struct rte_ether_hdr header = {from->is_multicast ? group : wire->mac, {{2, 0, 0, 0, 0, 2}}, from->type};
    uint32_t type =
        header.ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV4) ? RTE_PTYPE_L3_IPV4 : RTE_PTYPE_L3_IPV6;
    struct arrivals arrivals = wire->arrivals;
    uint32_t head = wire->receives.head, size = sizeof(header) + (is_tagged ? RTE_VLAN_HLEN : 0);

    for (unsigned i = 0; i < count; i++) {
        volatile struct descriptor *descriptor = &wire->receives.descriptors[(head + i) % RING];
        uint8_t *frame = (uint8_t *)descriptor->address;

        memcpy(frame, &header, sizeof(header));
        if (is_tagged) {
            rte_be16_t *tag = (rte_be16_t *)(frame + 2 * RTE_ETHER_ADDR_LEN);

            tag[0] = RTE_BE16(RTE_ETHER_TYPE_VLAN);
            tag[1] = rte_cpu_to_be_16(from->channels[arrivals.next & from->template_mask]);
            tag[2] = header.ether_type;
        }
        descriptor->length = size + load_arrive(from, &arrivals, frame + size);
        descriptor->type = RTE_PTYPE_L2_ETHER | type;
    }
    wire->arrivals = arrivals;
    load_paced_now = arrivals.next_at;
}

uint16_t ethernet_wire_receive(void *argument, struct rte_mbuf **frames, uint16_t room)
{
    struct wire *wire = argument;
    struct ring *ring = &wire->receives;
    uint32_t head = ring->head;

    if (load->source != SOURCE_ETHERNET || wire->port != 0)
        return 0;

    unsigned count = load_due(&wire->arrivals, RTE_MIN(ring->tail - head, (uint32_t)room));
    if (unlikely(load->has_channels))
        arrive(wire, count, true);
    else
        arrive(wire, count, false);
    for (unsigned i = 0; i < count; i++, head++) {
        volatile struct descriptor *descriptor = &ring->descriptors[head % RING];
        struct rte_mbuf *frame = ring->buffers[head % RING];

        uint32_t length = descriptor->length;

        /* The mbuf is filled in with two stores, as in DPDK's vector drivers. */
        *(__m128i *)&frame->rearm_data =
            _mm_setr_epi16(RTE_PKTMBUF_HEADROOM, 1, 1, 0, RECEIVE_FLAGS, 0, 0, 0);
        *(__m128i *)&frame->rx_descriptor_fields1 = _mm_setr_epi32(descriptor->type, length, length, 0);
        frames[i] = frame;
    }
    ring->head = head;
    if (unlikely(load->ballast))
        load_cool_pool();
    refill(wire);
    return count;
}

static void take_sample(const struct wire *wire, const struct rte_mbuf *frame)
{
    struct sample *sample = load_next_sample();

    sample->queue = wire->port;
    sample->length = frame->pkt_len - RTE_ETHER_HDR_LEN;
    assert(sample->length <= SAMPLE_SIZE);
    memcpy(sample->link_header, packet_data(frame), RTE_ETHER_HDR_LEN);
    memmove(sample->packet, rte_pktmbuf_read(frame, RTE_ETHER_HDR_LEN, sample->length, sample->packet),
            sample->length);
}

uint16_t ethernet_wire_send(void *argument, struct rte_mbuf **frames, uint16_t count)
{
    struct wire *wire = argument;
    struct ring *ring = &wire->sends;
    uint32_t tail = ring->tail;
    uint64_t bytes = 0;

    for (unsigned i = 0; unlikely(load->byte_time) && i < count; i++)
        if (!load_port_takes(&wire->free_at, frames[i]->pkt_len))
            count = i;
    for (unsigned i = 0; i < count; i++) {
        ring->descriptors[(tail + i) % RING].address = (uintptr_t)packet_data(frames[i]);
        ring->descriptors[(tail + i) % RING].length = frames[i]->data_len;
        bytes += frames[i]->pkt_len - RTE_ETHER_HDR_LEN;
    }

    int sampled = load_count(count, bytes);
    if (sampled >= 0)
        take_sample(wire, frames[sampled]);
    if (load->interval) {
        uint64_t now = rte_rdtsc();

        for (unsigned i = 0; i < count; i++)
            load_note_latency((uint8_t *)packet_data(frames[i]) + RTE_ETHER_HDR_LEN, now);
    }
    /* As in a real driver, only single buffers go back to the pool in bulk. */
    for (unsigned i = 0; i < count; i++) {
        if (likely(frames[i]->nb_segs == 1))
            ring->buffers[tail++ % RING] = frames[i];
        else
            rte_pktmbuf_free(frames[i]);
    }
    for (ring->tail = tail; tail - ring->head >= BATCH; ring->head += BATCH)
        rte_mempool_put_bulk(wire->pool, (void **)&ring->buffers[ring->head % RING], BATCH);
    return count;
}
