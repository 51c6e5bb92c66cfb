#include "ipoib/receive.h"

#include "base/clock.h"
#include "ipoib/own_address.h"
#include "packet/punt_queue.h"
#include "tables/routes.h"

/* A worker is overloaded when it has received OVERLOAD_RINGS full rings without once catching up. */
enum { OVERLOAD_RINGS = 16, SHALLOW_DEPTH = 1024, SHALLOW_MS = 1000 };

static inline rte_be16_t type_of(const struct rte_mbuf *head)
{
    return *(const rte_be16_t *)(head_ip_header(head) - IPOIB_HEADER);
}

static inline void aim_request(struct datagram_ring *ring, unsigned place, struct rte_mbuf *head)
{
    ring->buffers[place].addr = (uintptr_t)head_ip_header(head) - IPOIB_HEADER - GRH_SIZE;
}

/* Buffers are always posted RECEIVE_BATCH at a time, so the ring never wraps within one post. */
static bool post_to_own(struct datagram_ring *ring)
{
    struct send_queue *sends = datagram_own_sends(ring->owner);
    struct rte_mbuf **heads = &ring->slots[ring->posted & (ring->size - 1)];
    struct ibv_recv_wr *refused = ring->requests;

    if (sends->failure || rte_mempool_get_bulk(pools.heads, (void **)heads, RECEIVE_BATCH) != 0)
        return false;
    for (unsigned i = 0; i < RECEIVE_BATCH; i++)
        aim_request(ring, i, heads[i]);
    ring->posted += RECEIVE_BATCH;
    if (likely(ibv_post_recv(sends->qp, ring->requests, &refused) == 0))
        return true;
    send_queue_fail(sends, IBV_WC_LOC_QP_OP_ERR); /* The reset that follows frees the buffers. */
    return false;
}

static bool post_to_shared(struct datagram_ring *ring)
{
    const uint16_t *slots = ring_unposted_end(ring) - RECEIVE_BATCH;
    struct ibv_recv_wr *refused = ring->requests;
    struct rte_mbuf *heads[RECEIVE_BATCH];

    if (rte_mempool_get_bulk(pools.heads, (void **)heads, RECEIVE_BATCH) != 0)
        return false;
    for (unsigned i = 0; i < RECEIVE_BATCH; i++) {
        ring->slots[slots[i]] = heads[i];
        ring->requests[i].wr_id = slots[i];
        aim_request(ring, i, heads[i]);
    }
    ring->posted += RECEIVE_BATCH;
    if (likely(ibv_post_srq_recv(ring->shared_queue, ring->requests, &refused) == 0))
        return true;
    for (; refused; refused = refused->next) {
        *ring_unposted_end(ring) = refused->wr_id;
        ring->posted--;
        rte_mbuf_raw_free(ring->slots[refused->wr_id]);
    }
    return false;
}

static inline const uint8_t *grh_of(struct rte_mbuf *head)
{
    return head_ip_header(head) - IPOIB_HEADER - GRH_SIZE;
}

/* A GRH alone does not mean multicast, since virtual functions send one with every packet. */
static inline bool is_multicast(const struct ibv_wc *completion, struct rte_mbuf *head)
{
    return completion->wc_flags & IBV_WC_GRH && grh_of(head)[GRH_DESTINATION] == 0xff;
}

/*
 * Handles errors and multicast. Returns true if it put the packet into the burst at `place`, and false if it
 * dropped it.
 */
static __rte_noinline bool receive_unusual_datagram(struct send_queue *queue, const struct ibv_wc *completion,
                                                    struct rte_mbuf *packet, struct burst *burst,
                                                    unsigned place)
{
    const struct link *link = queue->link;
    struct traffic *traffic = &counters.links[queue->tally];

    if (completion->status != IBV_WC_SUCCESS) {
        /* A failed queue pair also returns its empty buffers. Those are not lost packets. */
        if (completion->status != IBV_WC_WR_FLUSH_ERR)
            count_drop(DROP_receive_error, &(struct dropped){.link = link});
        traffic->rx_packets--;
        send_queue_fail(queue, completion->status);
        rte_mbuf_raw_free(packet);
        return false;
    }
    if (completion->byte_len <= GRH_SIZE + IPOIB_HEADER) {
        drop_buffer(packet, DROP_truncated, &(struct dropped){.link = link, .lid = completion->slid});
        return false;
    }

    head_fill_mbuf(packet, PACKET_OFFSET, link->number | PACKET_MULTICAST,
                   completion->byte_len - GRH_SIZE - IPOIB_HEADER);
    traffic->rx_bytes += packet->pkt_len;
    *source_lid_of(head_ip_header(packet)) = completion->slid;
    /* Multicast from one of the link's own GIDs is ours, as no other queue pair there sends in this
     * partition. */
    if (own_port_with(link, address_from_ipv6(grh_of(packet) + GRH_SOURCE))) {
        drop(packet, DROP_own_multicast);
        return false;
    }
    burst_set_from_mbuf(burst, place, packet, type_of(packet));
    return true;
}

/*
 * Returns how many buffers the ring should have. A deep ring saves packets while the worker sleeps or is
 * interrupted, but its buffers do not fit the CPU's cache. Under lasting overload it is full anyway, and only
 * makes the worker slower, so it is then kept shallow for a while.
 */
static inline uint32_t wanted_depth(struct datagram_ring *ring, unsigned count, bool has_caught_up)
{
    ring->since_caught_up = has_caught_up ? 0 : ring->since_caught_up + count;
    if (unlikely(ring->since_caught_up > OVERLOAD_RINGS * ring->size)) {
        ring->since_caught_up = 0;
        ring->shallow_until = worker_now + milliseconds(SHALLOW_MS);
    }
    return worker_now < ring->shallow_until ? RTE_MIN(ring->size, (uint32_t)SHALLOW_DEPTH) : ring->size;
}

/* Puts a good unicast datagram into the burst, and returns its length. For any other it returns 0. */
static inline unsigned receive_usual_datagram(const struct ibv_wc *completion, struct rte_mbuf *head,
                                              uint16_t link, struct burst *burst, unsigned place)
{
    const int length = (int)completion->byte_len - GRH_SIZE - IPOIB_HEADER;

    if (unlikely(completion->status != IBV_WC_SUCCESS || is_multicast(completion, head) || length <= 0))
        return 0;
    rte_prefetch0(head); /* Sending on Ethernet will write to the mbuf. */
    *source_lid_of(head_ip_header(head)) = completion->slid;
    burst_set(burst, place, head, link, length, type_of(head));
    return length;
}

/* These two return how many packets they have put into the burst. */
static inline unsigned receive_own(const struct datagram_ring *ring, const struct ibv_wc *completions,
                                   unsigned count, struct burst *burst)
{
    struct send_queue *queue = datagram_own_sends(ring->owner);
    struct rte_mbuf *const *heads = &ring->slots[ring->completed & (ring->size - 1)];
    const uint16_t number = ring->owner->link->number;
    unsigned kept = 0, bytes = 0;

    for (unsigned i = 0; i < count; i++) {
        const unsigned length = receive_usual_datagram(&completions[i], heads[i], number, burst, kept);

        kept += likely(length) ? 1 : receive_unusual_datagram(queue, &completions[i], heads[i], burst, kept);
        bytes += length;
    }
    counters.links[queue->tally].rx_packets += count;
    counters.links[queue->tally].rx_bytes += bytes;
    return kept;
}

/* Returns false if the queue pair has gone. */
static __rte_noinline bool look_up_receiver(struct datagram_ring *ring, uint32_t qpn)
{
    const struct send_queue *queue = send_queue_find(ring->adapter, qpn);

    if (queue)
        *ring_receiver(ring, qpn) = (struct receiver){qpn, queue->link->number, queue->tally};
    return queue;
}

static inline unsigned receive_shared(struct datagram_ring *ring, const struct ibv_wc *completions,
                                      unsigned count, struct burst *burst)
{
    struct rte_mbuf *const *slots = ring->slots;
    uint16_t *unposted = ring_unposted_end(ring);
    unsigned kept = 0;

    for (const struct ibv_wc *completion = completions; completion < completions + count; completion++) {
        const uint32_t qpn = completion->qp_num;
        const struct receiver *receiver = ring_receiver(ring, qpn);
        struct rte_mbuf *head = slots[completion->wr_id];

        *unposted++ = completion->wr_id;
        if (unlikely(receiver->qpn != qpn) && !look_up_receiver(ring, qpn)) {
            drop_buffer(head, DROP_receive_error, &(struct dropped){0});
            continue;
        }

        struct traffic *traffic = &counters.links[receiver->tally];
        const unsigned length = receive_usual_datagram(completion, head, receiver->link, burst, kept);
        rte_prefetch0(&links[receiver->link]); /* The fast path reads every packet's link. */
        traffic->rx_packets++;
        traffic->rx_bytes += length;
        kept += likely(length) ? 1
                               : receive_unusual_datagram(send_queue_find(ring->adapter, qpn), completion,
                                                          head, burst, kept);
    }
    return kept;
}

unsigned datagram_receive(struct datagram_ring *ring, struct burst *burst)
{
    const bool is_shared = ring->shared_queue;
    const unsigned before_wrap = is_shared ? ring->size : ring->size - (ring->completed & (ring->size - 1));
    const unsigned room = RTE_MIN(before_wrap, (uint32_t)BURST_MAX);
    struct ibv_wc completions[BURST_MAX];
    const int polled = ibv_poll_cq(ring->completions, (int)room, completions);
    const unsigned count = RTE_MAX(polled, 0);

    burst->count = is_shared ? receive_shared(ring, completions, count, burst)
                             : receive_own(ring, completions, count, burst);
    counters.datagrams += count;
    counters.late_datagrams += count == BURST_MAX ? count : 0;
    ring->catch_ups += count < room;
    ring->completed += count;

    const uint32_t depth = wanted_depth(ring, count, count < room);
    while (ring->posted - ring->completed + RECEIVE_BATCH <= depth &&
           (is_shared ? post_to_shared(ring) : post_to_own(ring)))
        ;
    return count;
}

static __rte_noinline bool supply_tails(struct adapter_queues *adapter, const uint16_t slots[RECEIVE_BATCH])
{
    for (unsigned i = 0; i < RECEIVE_BATCH; i++) {
        struct connection_receive *receive = &adapter->receives[slots[i]];

        if (receive->tail)
            continue;
        receive->tail = rte_pktmbuf_alloc(pools.tails);
        if (!receive->tail)
            return false;
        receive->tail->data_off = 0;
        adapter->tail_count++;
    }
    return true;
}

/*
 * Each post gives a slot a new head, because the old one has left with its packet. The slot keeps its tail
 * unless a message has used it. Slots are posted RECEIVE_BATCH at a time, so fewer than that may stay
 * unposted.
 */
static bool post_connection_buffers(struct adapter_queues *adapter)
{
    const uint16_t *slots = &adapter->unposted[adapter->unposted_count - RECEIVE_BATCH];
    struct ibv_recv_wr *refused = adapter->requests;
    struct rte_mbuf *heads[RECEIVE_BATCH];

    if (unlikely(adapter->tail_count < CONNECTION_RECEIVES) && !supply_tails(adapter, slots))
        return false;
    if (rte_mempool_get_bulk(pools.heads, (void **)heads, RECEIVE_BATCH) != 0)
        return false;
    for (unsigned i = 0; i < RECEIVE_BATCH; i++) {
        struct connection_receive *receive = &adapter->receives[slots[i]];

        receive->head = heads[i];
        adapter->requests[i].wr_id = slots[i];
        adapter->buffers[i][0].addr = (uintptr_t)head_ip_header(heads[i]) - IPOIB_HEADER;
        adapter->buffers[i][1].addr = (uintptr_t)(receive->tail + 1) + PACKET_PRIVATE_SIZE;
    }
    adapter->unposted_count -= RECEIVE_BATCH;
    if (likely(ibv_post_srq_recv(adapter->receive_queue, adapter->requests, &refused) == 0))
        return true;
    for (; refused; refused = refused->next) {
        rte_mbuf_raw_free(adapter->receives[refused->wr_id].head);

        adapter->unposted[adapter->unposted_count++] = refused->wr_id;
    }
    return false;
}

static void note_activity(struct connection *connection)
{
    send_queue_note_use(&connection->sends);
    if (unlikely(!connection->has_received))
        punt_queue_notify((struct notice){.type = NOTICE_CONNECTION_ESTABLISHED,
                                          .vrf = connection->sends.link->vrf->number,
                                          .connection = connection->id});
    connection->has_received = true;
}

/*
 * Handles errors and messages that reach into the tail. Returns true if it put the packet into the burst at
 * `place`, and false if it dropped it.
 */
static __rte_noinline bool receive_unusual_message(struct send_queue *queue, const struct ibv_wc *completion,
                                                   struct connection_receive *receive, struct burst *burst,
                                                   unsigned place)
{
    struct rte_mbuf *packet = receive->head;

    if (!queue || completion->status != IBV_WC_SUCCESS) {
        if (queue)
            send_queue_fail(queue, completion->status);
        drop_buffer(packet, DROP_receive_error, &(struct dropped){.link = queue ? queue->link : NULL});
        return false;
    }
    counters.links[queue->tally].rx_packets++;
    if (completion->byte_len <= IPOIB_HEADER) {
        drop_buffer(packet, DROP_truncated, &(struct dropped){.link = queue->link});
        return false;
    }
    *source_lid_of(head_ip_header(packet)) = 0;
    head_fill_mbuf(packet, PACKET_OFFSET, queue->link->number, HEAD_CAPACITY);
    packet->pkt_len = completion->byte_len - IPOIB_HEADER;
    packet->nb_segs = 2;
    packet->next = receive->tail;
    packet->next->data_len = packet->pkt_len - HEAD_CAPACITY;
    receive->tail = NULL;
    queue->adapter->tail_count--;
    counters.links[queue->tally].rx_bytes += packet->pkt_len;
    burst_set_from_mbuf(burst, place, packet, type_of(packet));
    return true;
}

/* Handles a run of completions of one connection, and returns the first completion after it. */
static const struct ibv_wc *receive_from_one(struct adapter_queues *adapter, const struct ibv_wc *completion,
                                             const struct ibv_wc *end, struct burst *burst)
{
    const uint32_t qpn = completion->qp_num;
    struct send_queue *queue = send_queue_find(adapter, qpn);
    const uint16_t number = queue ? queue->link->number : 0, tally = queue ? queue->tally : 0;
    uint16_t *unposted = &adapter->unposted[adapter->unposted_count];
    unsigned kept = burst->count, packets = 0, bytes = 0;

    if (queue && completion->status == IBV_WC_SUCCESS)
        note_activity(connection_of(queue));
    for (; completion < end && completion->qp_num == qpn; completion++) {
        struct connection_receive *receive = &adapter->receives[completion->wr_id];
        uint32_t length = completion->byte_len - IPOIB_HEADER;

        if (likely(queue && completion->status == IBV_WC_SUCCESS && length - 1 < HEAD_CAPACITY)) {
            rte_prefetch0(receive->head);
            *source_lid_of(head_ip_header(receive->head)) = 0;
            burst_set(burst, kept++, receive->head, number, length, type_of(receive->head));
            packets++;
            bytes += length;
        } else {
            kept += receive_unusual_message(queue, completion, receive, burst, kept);
        }
        *unposted++ = completion->wr_id;
    }
    burst->count = kept;
    adapter->unposted_count = unposted - adapter->unposted;
    counters.links[tally].rx_packets += packets;
    counters.links[tally].rx_bytes += bytes;
    return completion;
}

unsigned connections_receive(struct adapter_queues *adapter, struct burst *burst)
{
    struct ibv_wc completions[BURST_MAX];
    int polled = ibv_poll_cq(adapter->connection_completions, BURST_MAX, completions);
    unsigned count = RTE_MAX(polled, 0);

    burst->count = 0;
    for (const struct ibv_wc *next = completions; next < completions + count;)
        next = receive_from_one(adapter, next, completions + count, burst);
    while (adapter->unposted_count >= RECEIVE_BATCH && post_connection_buffers(adapter))
        ;
    return count;
}
