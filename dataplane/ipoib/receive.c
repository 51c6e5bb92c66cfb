#include "ipoib/receive.h"

#include "base/clock.h"
#include "base/handover.h"

enum {
    /* The tail takes the rest of the 65524 bytes that we advertise. */
    HEAD_MESSAGE = IPOIB_HEADER + HEAD_CAPACITY,
    TAIL_MESSAGE = IPOIB_HEADER + CONNECTED_MTU_MAX - HEAD_MESSAGE,
};

/* Every head is laid out alike, so this reads nothing from the mbuf. */
static inline uint8_t *ip_header_of(struct rte_mbuf *head)
{
    return (uint8_t *)(head + 1) + PACKET_PRIVATE_SIZE + PACKET_OFFSET;
}

static inline void describe(struct rte_mbuf *head, uint16_t port, uint32_t length)
{
    head->data_off = PACKET_OFFSET;
    head->port = port;
    head->ol_flags = 0;
    head->pkt_len = length;
    head->data_len = length;
}

static inline void sort(struct rte_mbuf *packet, struct burst *burst)
{
    rte_be16_t type = *(const rte_be16_t *)(ip_header_of(packet) - IPOIB_HEADER);

    if (likely(burst_add(burst, packet, type)))
        return;
    if (type == RTE_BE16(RTE_ETHER_TYPE_ARP))
        handover_to_twin(packet, TWIN_URGENT);
    else
        drop(packet, DROP_unknown_protocol);
}

static bool post_datagram_buffers(struct datagram_port *port)
{
    struct rte_mbuf **heads = &port->receives[port->receives_posted % DATAGRAM_RECEIVES];
    unsigned before_wrap = DATAGRAM_RECEIVES - port->receives_posted % DATAGRAM_RECEIVES;
    unsigned count = RTE_MIN(before_wrap, (unsigned)BURST_MAX);
    struct ibv_recv_wr requests[BURST_MAX], *refused = requests;
    struct ibv_sge buffers[BURST_MAX];
    uint32_t key = port->sends.adapter->key;

    if (rte_mempool_get_bulk(pools.heads, (void **)heads, count) != 0)
        return false;
    for (unsigned i = 0; i < count; i++) {
        buffers[i] = (struct ibv_sge){(uintptr_t)ip_header_of(heads[i]) - IPOIB_HEADER - GRH_SIZE,
                                      GRH_SIZE + IPOIB_HEADER + DATAGRAM_MTU_MAX, key};
        requests[i] = (struct ibv_recv_wr){.next = &requests[i + 1], .sg_list = &buffers[i], .num_sge = 1};
    }
    requests[count - 1].next = NULL;

    unsigned posted = ibv_post_recv(port->sends.qp, requests, &refused) == 0 ? count : refused - requests;
    port->receives_posted += posted;
    if (unlikely(posted < count))
        rte_mempool_put_bulk(pools.heads, (void **)heads + posted, count - posted);
    return posted == count;
}

/* Returns whether the packet goes on. */
static bool accept_global(const struct datagram_port *port, struct rte_mbuf *packet, uint32_t source_qpn)
{
    const uint8_t *grh = ip_header_of(packet) - IPOIB_HEADER - GRH_SIZE;

    if (grh[GRH_DESTINATION] != 0xff)
        return true;
    packet->port |= PACKET_MULTICAST;
    if (source_qpn != port->sends.key.scope ||
        !address_equal(address_from_ipv6(grh + GRH_SOURCE), port->fabric.gid))
        return true;
    drop(packet, DROP_own_multicast);
    return false;
}

unsigned datagram_receive(struct link *link, struct burst *burst)
{
    struct datagram_port *port = link->datagram;
    struct ibv_wc completions[BURST_MAX];
    int count = ibv_poll_cq(port->completions, BURST_MAX, completions);
    uint32_t first = port->receives_completed;
    uint64_t bytes = 0;

    count = RTE_MAX(count, 0);
    for (int i = 0; i < count; i++) {
        struct rte_mbuf *packet = port->receives[(first + i) % DATAGRAM_RECEIVES];

        rte_prefetch0(packet);
        rte_prefetch0(ip_header_of(packet));
    }
    for (int i = 0; i < count; i++) {
        const struct ibv_wc *completion = &completions[i];
        struct rte_mbuf *packet = port->receives[(first + i) % DATAGRAM_RECEIVES];

        if (unlikely(completion->status != IBV_WC_SUCCESS)) {
            /* After a failure the empty buffers come back too, and no packet was lost with those. */
            counters.drops[DROP_receive_error] += completion->status != IBV_WC_WR_FLUSH_ERR;
            send_queue_fail(&port->sends, completion->status);
            rte_mbuf_raw_free(packet);
            continue;
        }
        counters.links[link->number].rx_packets++;
        if (unlikely(completion->byte_len < GRH_SIZE + IPOIB_HEADER)) {
            drop(packet, DROP_truncated);
            continue;
        }
        describe(packet, link->number, completion->byte_len - GRH_SIZE - IPOIB_HEADER);
        bytes += packet->pkt_len;
        if (likely(!(completion->wc_flags & IBV_WC_GRH)) || accept_global(port, packet, completion->src_qp))
            sort(packet, burst);
    }
    counters.links[link->number].rx_bytes += bytes;
    port->receives_completed += count;
    while (port->receives_posted - port->receives_completed + BURST_MAX <= DATAGRAM_RECEIVES &&
           !port->sends.failure && post_datagram_buffers(port))
        ;
    return count;
}

static bool supply(struct connection_receive *receive)
{
    if (!receive->head)
        receive->head = rte_mbuf_raw_alloc(pools.heads);
    if (unlikely(!receive->tail)) {
        receive->tail = rte_pktmbuf_alloc(pools.tails);
        if (receive->tail)
            receive->tail->data_off = 0;
        receive->tail_address = receive->tail ? (uintptr_t)packet_data(receive->tail) : 0;
    }
    return receive->head && receive->tail;
}

static bool post_connection_buffers(struct adapter *adapter)
{
    struct ibv_recv_wr requests[BURST_MAX], *refused = requests;
    struct ibv_sge buffers[BURST_MAX][2];
    unsigned count = 0;

    for (; count < RTE_MIN(adapter->unposted_count, (unsigned)BURST_MAX); count++) {
        unsigned slot = adapter->unposted[adapter->unposted_count - 1 - count];
        struct connection_receive *receive = &adapter->receives[slot];

        if (unlikely(!supply(receive)))
            break;
        buffers[count][0] = (struct ibv_sge){(uintptr_t)ip_header_of(receive->head) - IPOIB_HEADER,
                                             HEAD_MESSAGE, adapter->key};
        buffers[count][1] = (struct ibv_sge){receive->tail_address, TAIL_MESSAGE, adapter->key};
        requests[count] = (struct ibv_recv_wr){slot, &requests[count + 1], buffers[count], 2};
    }
    if (count == 0)
        return false;
    requests[count - 1].next = NULL;

    unsigned posted =
        ibv_post_srq_recv(adapter->receive_queue, requests, &refused) == 0 ? count : refused - requests;
    adapter->unposted_count -= posted;
    return posted == BURST_MAX;
}

/* An unused tail stays in its slot, to be posted again. */
static inline struct rte_mbuf *take_message(struct connection_receive *receive, uint16_t port,
                                            uint32_t length)
{
    struct rte_mbuf *packet = receive->head;

    receive->head = NULL;
    describe(packet, port, length);
    if (unlikely(length > HEAD_CAPACITY)) {
        packet->data_len = HEAD_CAPACITY;
        packet->nb_segs = 2;
        packet->next = receive->tail;
        packet->next->data_len = length - HEAD_CAPACITY;
        receive->tail = NULL;
    }
    return packet;
}

static void note_activity(struct connection *connection)
{
    send_queue_note_use(&connection->sends);
    if (unlikely(!connection->has_received))
        handover_notice((struct notice){.type = NOTICE_CONNECTION_ESTABLISHED, .connection = connection->id});
    connection->has_received = true;
}

unsigned connections_receive(struct adapter *adapter, struct burst *burst)
{
    struct ibv_wc completions[BURST_MAX];
    int count = ibv_poll_cq(adapter->connection_completions, BURST_MAX, completions);
    struct send_queue *queue = NULL;

    count = RTE_MAX(count, 0);
    for (int i = 0; i < count; i++) {
        struct rte_mbuf *head = adapter->receives[completions[i].wr_id].head;

        rte_prefetch0(head);
        rte_prefetch0(ip_header_of(head));
    }
    for (int i = 0; i < count; i++) {
        const struct ibv_wc *completion = &completions[i];

        adapter->unposted[adapter->unposted_count++] = completion->wr_id;
        if (!queue || queue->key.scope != completion->qp_num) {
            queue = send_queue_find(adapter, completion->qp_num);
            if (queue && completion->status == IBV_WC_SUCCESS)
                note_activity(connection_of(queue));
        }
        if (unlikely(!queue || completion->status != IBV_WC_SUCCESS)) {
            counters.drops[DROP_receive_error]++;
            if (queue)
                send_queue_fail(queue, completion->status);
            continue;
        }

        struct traffic *traffic = &counters.links[queue->link->number];
        traffic->rx_packets++;
        if (unlikely(completion->byte_len < IPOIB_HEADER)) {
            counters.drops[DROP_truncated]++;
            continue;
        }
        uint32_t length = completion->byte_len - IPOIB_HEADER;
        traffic->rx_bytes += length;
        sort(take_message(&adapter->receives[completion->wr_id], queue->link->number, length), burst);
    }
    while (adapter->unposted_count > 0 && post_connection_buffers(adapter))
        ;
    return count;
}
