#include "packet/packet.h"

#include "base/counters.h"
#include "packet/checksum.h"

struct rte_mbuf *packet_create(uint16_t port)
{
    struct rte_mbuf *packet = rte_pktmbuf_alloc(pools.heads);

    if (packet) {
        packet->data_off = PACKET_OFFSET;
        packet->port = port;
    }
    return packet;
}

static uint32_t fill_buffer(struct rte_mbuf *packet, struct rte_mbuf *buffer, const void *data,
                            uint32_t length)
{
    uint32_t part = RTE_MIN(length, (uint32_t)rte_pktmbuf_tailroom(buffer));

    memcpy((uint8_t *)packet_data(buffer) + buffer->data_len, data, part);
    buffer->data_len += part;
    packet->pkt_len += part;
    return part;
}

bool packet_append(struct rte_mbuf *packet, const void *data, uint32_t length)
{
    uint32_t done = packet->nb_segs == 1 ? fill_buffer(packet, packet, data, length) : 0;

    if (done == length)
        return true;
    if (packet->nb_segs == 1) {
        packet->next = rte_pktmbuf_alloc(pools.tails);
        if (!packet->next)
            return false;
        packet->next->data_off = 0;
        packet->nb_segs = 2;
    }
    return done + fill_buffer(packet, packet->next, (const uint8_t *)data + done, length - done) == length;
}

bool packet_append_from(struct rte_mbuf *packet, const struct rte_mbuf *source, uint32_t offset,
                        uint32_t length)
{
    for (; length > 0; source = source->next) {
        if (offset >= source->data_len) {
            offset -= source->data_len;
            continue;
        }
        uint32_t part = RTE_MIN(length, source->data_len - offset);

        if (!packet_append(packet, (const uint8_t *)packet_data(source) + offset, part))
            return false;
        offset = 0;
        length -= part;
    }
    return true;
}

void packet_append_slice(struct rte_mbuf *packet, struct rte_mbuf *source, uint32_t offset, uint32_t length)
{
    /* No other thread has this buffer, so the count needs no atomic addition. */
    rte_mbuf_refcnt_set(source, rte_mbuf_refcnt_read(source) + 1);
    packet->next = source;
    packet->nb_segs = 2;
    packet->pkt_len += length;
    packet->ol_flags |= PACKET_HAS_SLICE;
    packet->hash.usr = offset;
}

struct rte_mbuf *packet_copy(const struct rte_mbuf *packet)
{
    struct rte_mbuf *copy = packet_create(packet->port);

    if (copy && packet_append_from(copy, packet, 0, packet->pkt_len))
        return copy;
    drop_buffer(copy, DROP_no_buffer, &(struct dropped){.packet = packet});
    return NULL;
}

struct rte_mbuf *packet_compact(struct rte_mbuf *chain)
{
    struct rte_mbuf *packet = rte_pktmbuf_alloc(pools.heads);

    if (!packet || !packet_append_from(packet, chain, 0, chain->pkt_len)) {
        rte_pktmbuf_free(packet);
        drop_buffer(chain, DROP_no_buffer, DROPPED_FRAME(chain));
        return NULL;
    }
    rte_pktmbuf_free(chain);
    return packet;
}

void packet_truncate(struct rte_mbuf *packet, uint32_t length)
{
    packet->pkt_len = length;
    if (length > packet->data_len) {
        packet->next->data_len = length - packet->data_len;
        return;
    }
    packet->data_len = length;
    if (packet->nb_segs > 1) {
        rte_pktmbuf_free(packet->next);
        packet->next = NULL;
        packet->nb_segs = 1;
    }
}

uint16_t packet_sum_from(const struct rte_mbuf *packet, uint32_t offset)
{
    uint32_t in_head = packet->data_len - offset;
    uint32_t sum = checksum_sum((const uint8_t *)packet_data(packet) + offset, in_head);

    if (packet->nb_segs > 1)
        sum += checksum_at(checksum_sum(packet_tail(packet), packet_tail_length(packet)), in_head);
    return checksum_fold(sum);
}
