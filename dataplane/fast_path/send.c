#include "fast_path/send.h"

#include "ip/adjacency.h"
#include "ipoib/service_levels.h"
#include "packet/checksum.h"
#include "packet/inbox.h"
#include "sharing/limit.h"

/* A packet that crosses a bridge keeps its TTL. */
static void spare_bridged(struct pipeline *pipeline, packet_set packets, const struct link *egress)
{
    if (likely(!egress->bridge))
        return;
    PACKET_FOREACH (place, packets)
        if (are_siblings(egress, pipeline_link(pipeline, place)))
            pipeline->ttl_words[place] =
                *ttl_word_of(pipeline->ips[place], pipeline->ipv6 & packet_bit(place));
}

static __rte_noinline packet_set apply_rates(struct pipeline *pipeline, packet_set packets,
                                             const struct link *link, const struct link_rates *rates)
{
    PACKET_FOREACH (place, packets) {
        uint8_t *ip = pipeline->ips[place];
        const uint16_t first_word = *(any_uint16 *)ip;
        const enum verdict verdict = limit_judge_leaving(link, rates, ip, pipeline->lengths[place]);
        any_uint16 *checksum = (any_uint16 *)&pipeline->ttl_words[place] + 1;

        if (verdict == VERDICT_MARKED && !ip_is_ipv6(ip))
            *checksum = checksum_replace(*checksum, first_word, *(any_uint16 *)ip);
        if (verdict == VERDICT_DROP) {
            drop(pipeline_packet(pipeline, place), DROP_rate_limited);
            packets &= ~packet_bit(place);
            /* send_to_output() counts every packet that it has disposed of. */
            counters.events[EVENT_forwarded]--;
        }
    }
    limit_settle();
    return packets;
}

/*
 * Drops the packets that exceed a rate, and returns the others. Their queue must have room, because the slow
 * path would charge them again.
 */
static inline packet_set within_rates(struct pipeline *pipeline, packet_set packets, const struct link *link)
{
    const struct link_rates *rates = link->rates;

    return unlikely(rates) ? apply_rates(pipeline, packets, link, rates) : packets;
}

static __rte_noinline void set_priorities(const struct pipeline *pipeline, packet_set packets,
                                          const uint8_t *priorities)
{
    PACKET_FOREACH (place, packets)
        ethernet_set_priority(pipeline->ips[place], priorities);
}

/* The packets are the last ones that have been staged. */
static __rte_noinline void set_service_levels(const struct pipeline *pipeline, packet_set packets)
{
    struct staged_send *send = &staging.sends[staging.count - __builtin_popcountl(packets)];

    PACKET_FOREACH (place, packets)
        send++->request.wr.ud.ah =
            path_for_packet(pipeline->adjacencies[place]->target.path, pipeline->ips[place]);
}

static __rte_always_inline void frame_all(const struct pipeline *pipeline, packet_set packets,
                                          const struct link *link, struct rte_mbuf **backlog, bool is_tagged,
                                          bool is_ipv6)
{
    const struct burst *burst = pipeline->burst;
    uint64_t bytes = 0;

    PACKET_FOREACH (place, packets) {
        struct rte_mbuf *frame = burst->packets[place];
        const uint32_t length = pipeline->lengths[place];
        uint8_t *ip = pipeline->ips[place];

        *ttl_word_of(ip, is_ipv6) = pipeline->ttl_words[place];
        ethernet_frame(frame, ip, length, pipeline->adjacencies[place]->ethernet, family_ethertype(is_ipv6),
                       is_tagged);
        bytes += length;
        *backlog++ = frame;
    }
    counters.links[link->number].tx_bytes += bytes;
}

static __rte_always_inline packet_set send_frames(struct pipeline *pipeline, packet_set packets,
                                                  const struct link *link, bool is_ipv6)
{
    struct ethernet_queue *queue = ethernet_own_queue(link);

    if (unlikely(!ethernet_make_room(queue, __builtin_popcountl(packets))))
        return 0;

    const packet_set passing = within_rates(pipeline, packets, link);
    const unsigned count = __builtin_popcountl(passing);
    if (link->vlan) {
        const uint8_t *priorities = link->priorities;

        frame_all(pipeline, passing, link, &queue->backlog[queue->backlog_count], true, is_ipv6);
        if (unlikely(priorities))
            set_priorities(pipeline, passing, priorities);
    } else {
        frame_all(pipeline, passing, link, &queue->backlog[queue->backlog_count], false, is_ipv6);
    }
    queue->backlog_count += count;
    counters.links[link->number].tx_packets += count;
    return packets;
}

static __rte_always_inline packet_set send_on_vlans(const struct pipeline *pipeline, packet_set packets,
                                                    const struct link *any, bool is_ipv6)
{
    enum { TAG_TYPE_WORD = offsetof(struct adjacency, vlan_link) / sizeof(uint16_t) };
    struct ethernet_queue *queue = ethernet_own_queue(any);
    const unsigned count = __builtin_popcountl(packets);

    if (unlikely(!ethernet_make_room(queue, count)))
        return 0;

    struct rte_mbuf **backlog = &queue->backlog[queue->backlog_count];
    PACKET_FOREACH (place, packets) {
        const struct adjacency *adjacency = pipeline->adjacencies[place];
        struct traffic *traffic = &counters.links[adjacency->vlan_link];
        struct rte_mbuf *frame = pipeline->burst->packets[place];
        const uint32_t length = pipeline->lengths[place];
        uint8_t *ip = pipeline->ips[place];

        *ttl_word_of(ip, is_ipv6) = pipeline->ttl_words[place];
        ethernet_frame(frame, ip, length,
                       _mm_insert_epi16(adjacency->ethernet, RTE_BE16(RTE_ETHER_TYPE_VLAN), TAG_TYPE_WORD),
                       family_ethertype(is_ipv6), true);
        traffic->tx_packets++;
        traffic->tx_bytes += length;
        *backlog++ = frame;
    }
    queue->backlog_count += count;
    return packets;
}

static_assert(BURST_MAX <= PIECES_MAX, "a queue that has room has it for a whole burst");

static __rte_always_inline void stage_all(const struct pipeline *pipeline, packet_set packets,
                                          struct send_queue *queue, bool is_connected, bool is_ipv6)
{
    const struct burst *burst = pipeline->burst;
    struct staged_send *send = send_queue_stage(queue, __builtin_popcountl(packets));
    /* This is read after staging, which may flush, and so take back sends that the adapter refuses. */
    uint32_t number = queue->staged - __builtin_popcountl(packets);
    struct rte_mbuf **const slots = queue->packets;
    const uint32_t key = queue->adapter->key;
    uint64_t bytes = 0;

    PACKET_FOREACH (place, packets) {
        const uint32_t length = pipeline->lengths[place];
        uint8_t *ip = pipeline->ips[place];

        if (!is_connected) {
            const struct datagram_target *target = &pipeline->adjacencies[place]->target;

            /* The verbs provider will read the address handle when the sends are posted. */
            rte_prefetch0(target->path);
            write_target(send, target);
        }
        *ttl_word_of(ip, is_ipv6) = pipeline->ttl_words[place];
        write_request(send++, number, ip, length, key, family_ethertype(is_ipv6));
        slots[number++ % (is_connected ? CONNECTION_SENDS : DATAGRAM_SENDS)] = burst->packets[place];
        bytes += length;
    }
    counters.links[queue->tally].tx_bytes += bytes;
    queue->bytes_in_flight += bytes;
}

static __rte_always_inline packet_set send_on_port(struct pipeline *pipeline, packet_set packets,
                                                   struct datagram_port *port, bool is_ipv6)
{
    struct send_queue *queue = datagram_own_sends(port);

    if (unlikely(!send_queue_has_room(queue)))
        return 0;

    const packet_set passing = within_rates(pipeline, packets, port->link);
    if (likely(passing))
        stage_all(pipeline, passing, queue, false, is_ipv6);
    if (unlikely(port->link->has_service_levels))
        set_service_levels(pipeline, passing);
    return packets;
}

static __rte_always_inline packet_set send_datagrams(struct pipeline *pipeline, packet_set packets,
                                                     const struct link *link, bool is_ipv6)
{
    const struct fabric *fabric = link->fabric;
    const unsigned first_slot = pipeline->adjacencies[first_packet(packets)]->slot;
    packet_set by_slot[PORT_MAX] = {0};

    if (likely(!fabric->has_several_ports))
        return send_on_port(pipeline, packets, fabric->ports[first_slot], is_ipv6);
    PACKET_FOREACH (place, packets)
        by_slot[pipeline->adjacencies[place]->slot] |= packet_bit(place);

    /* The caller takes it that the first packet has gone if any has, so its port comes first. */
    packet_set sent = 0;
    for (unsigned turn = 0; turn < PORT_MAX && (turn == 0 || sent); turn++) {
        const unsigned slot = (first_slot + turn) % PORT_MAX;

        if (by_slot[slot])
            sent |= send_on_port(pipeline, by_slot[slot], fabric->ports[slot], is_ipv6);
    }
    return sent;
}

/* Packets that follow each other to one connection are staged together. */
static __rte_always_inline packet_set send_connected(struct pipeline *pipeline, packet_set packets,
                                                     const struct link *link, bool is_ipv6)
{
    const struct adjacency *const *to = pipeline->adjacencies;
    packet_set run_starts = 0, left = packets;
    const struct send_queue *last = NULL;

    PACKET_FOREACH (place, packets) {
        if (to[place]->connection == last)
            continue;
        last = to[place]->connection;
        send_queue_prefetch(last);
        run_starts |= packet_bit(place);
    }
    while (left) {
        struct send_queue *queue = to[first_packet(left)]->connection;

        if (unlikely(queue->failure || !send_queue_has_room(queue) || !connection_has_turn(queue)))
            break;
        run_starts &= run_starts - 1;

        const packet_set run = packets_before_first(run_starts) & left;
        const packet_set passing = within_rates(pipeline, run, link);
        if (likely(passing))
            stage_all(pipeline, passing, queue, true, is_ipv6);
        left &= ~run;
    }
    return packets & ~left;
}

static __rte_always_inline packet_set send_on_link(struct pipeline *pipeline, packet_set packets,
                                                   enum output_kind kind, const struct link *link,
                                                   bool is_ipv6)
{
    if (kind == OUTPUT_ETHERNET)
        return send_frames(pipeline, packets, link, is_ipv6);
    if (kind == OUTPUT_VLANS)
        return send_on_vlans(pipeline, packets, link, is_ipv6);
    if (kind == OUTPUT_DATAGRAM)
        return send_datagrams(pipeline, packets, link, is_ipv6);
    return send_connected(pipeline, packets, link, is_ipv6);
}

__rte_noinline packet_set send_to_output(struct pipeline *pipeline, packet_set packets, uint16_t output)
{
    const unsigned kind = output_kind(output);
    const unsigned number = kind == OUTPUT_VLANS ? pipeline->adjacencies[first_packet(packets)]->vlan_link
                                                 : output - output_of(kind, 0);

    if (kind == OUTPUT_WORKER) {
        PACKET_FOREACH (place, packets)
            inbox_handoff(number, pipeline_packet(pipeline, place));
        return packets;
    }
    spare_bridged(pipeline, packets, &links[number]);
    if (pipeline->ipv6 & packet_bit(first_packet(packets)))
        packets = send_on_link(pipeline, packets & pipeline->ipv6, kind, &links[number], true);
    else
        packets = send_on_link(pipeline, packets & ~pipeline->ipv6, kind, &links[number], false);
    counters.events[EVENT_forwarded] += __builtin_popcountl(packets);
    counters.events[EVENT_detoured] += __builtin_popcountl(packets & pipeline->detoured);
    return packets;
}
