#include "ipoib/send_queue.h"

#include "base/clock.h"
#include "ipoib/turns.h"
#include "packet/burst.h"
#include "packet/headers.h"
#include "packet/prefetch.h"
#include "packet/punt_queue.h"

_Thread_local struct staging staging;

static void reset(struct ibv_send_wr *request)
{
    request->next = request_after(request);
    request->num_sge = 1;
    request->send_flags = 0;
}

void staging_init(void)
{
    for (struct staged_send *send = staging.sends; send < staging.sends + STAGED_SENDS; send++) {
        send->request = (struct ibv_send_wr){.sg_list = send->buffers, .opcode = IBV_WR_SEND};
        reset(&send->request);
    }
}

/* mlx5 makes every slot large enough for any opcode, unless it is told that there will be only SENDs. */
static struct ibv_qp *create_for_sends(struct ibv_qp_init_attr_ex wanted, bool *is_lean)
{
    struct ibv_qp_init_attr_ex lean = wanted;

    lean.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    lean.send_ops_flags = IBV_QP_EX_WITH_SEND;

    struct ibv_qp *qp = ibv_create_qp_ex(wanted.pd->context, &lean);
    *is_lean = qp != NULL;
    return qp ?: ibv_create_qp_ex(wanted.pd->context, &wanted);
}

bool send_queue_create_qp(struct send_queue *queue, struct ibv_qp_init_attr_ex wanted)
{
    wanted.comp_mask = IBV_QP_INIT_ATTR_PD;
    wanted.pd = queue->adapter->domain;
    wanted.qp_context = queue;
    wanted.send_cq = queue->adapter->send_completions;
    wanted.cap.max_send_wr = queue->size;
    wanted.cap.max_send_sge = 2;

    /* Verbs cannot tell how much an adapter can inline, so this tries with inlining and then without. */
    struct ibv_qp_init_attr_ex inlining = wanted;
    inlining.cap.max_inline_data = INLINE_MAX;
    queue->qp = create_for_sends(inlining, &queue->is_lean);
    queue->inline_max = queue->qp ? INLINE_MAX : 0;
    if (!queue->qp && errno == EINVAL)
        queue->qp = create_for_sends(wanted, &queue->is_lean);
    queue->key.scope = queue->qp ? queue->qp->qp_num : 0;
    return queue->qp;
}

void send_queue_register(struct send_queue *queue)
{
    send_queue_note_use(queue);
    index_insert(&queue->adapter->send_queues, &queue->key);
}

void send_queue_unregister(struct send_queue *queue)
{
    turns_forget(queue);
    index_remove(&queue->adapter->send_queues, &queue->key);
}

static struct rte_mbuf **slot(const struct send_queue *queue, uint32_t number)
{
    return &queue->packets[number & (queue->size - 1)];
}

void send_queue_add(struct send_queue *queue, struct rte_mbuf *packet, rte_be16_t type,
                    struct datagram_target target)
{
    struct staged_send *send = send_queue_stage(queue, 1);
    uint32_t key = queue->adapter->key;

    write_request(send, queue->staged - 1, packet_data(packet), packet->data_len, key, type);
    write_target(send, &target);
    if (packet->nb_segs > 1) {
        send->buffers[1] = (struct ibv_sge){(uintptr_t)packet_tail(packet), packet_tail_length(packet), key};
        send->request.num_sge = 2;
        staging.altered[staging.altered_count++] = &send->request;
        queue->tail_count++;
    }
    *slot(queue, queue->staged - 1) = packet;
    counters.links[queue->tally].tx_bytes += packet->pkt_len;
    queue->bytes_in_flight += packet->pkt_len;
}

static enum drop_reason failure_reason(const struct send_queue *queue)
{
    return queue->is_connected ? DROP_connection_failed : DROP_ib_send_failed;
}

/*
 * The fast path does not fill in the mbufs that it sends, so this looks for the IPoIB header. It is in one of
 * two places, depending on whether the packet came with a VLAN tag.
 */
static struct dropped failed_send(const struct send_queue *queue, uint32_t number)
{
    const uint8_t *usual = head_ip_header(*slot(queue, number));
    const bool was_tagged = ethertype_is_ip(*(const rte_be16_t *)usual);

    return (struct dropped){.message = usual + (was_tagged ? RTE_VLAN_HLEN : 0) - IPOIB_HEADER,
                            .size = HEAD_CAPACITY - RTE_VLAN_HLEN,
                            .link = queue->link,
                            .is_leaving = true};
}

static __rte_noinline void count_failed_send(const struct send_queue *queue, uint32_t number)
{
    const struct dropped what = failed_send(queue, number);

    count_drop(failure_reason(queue), &what);
}

static void add_in_flight(struct send_queue *queue, uint32_t change)
{
    queue->adapter->sends_in_flight += change;
    if (queue->is_connected)
        queue->adapter->connection_sends_in_flight += change;
}

void send_queue_fail(struct send_queue *queue, enum ibv_wc_status status)
{
    if (queue->failure == IBV_WC_SUCCESS) {
        queue->failure = status;
        punt_queue_report_failure();
    }
}

static __rte_noinline void take_back(struct send_queue *queue, const struct ibv_send_wr *refused)
{
    queue->staged = refused->wr_id;
    for (; refused; refused = refused->next) {
        const struct dropped what = failed_send(queue, refused->wr_id);
        uint32_t length =
            refused->sg_list[0].length + (refused->num_sge > 1 ? refused->sg_list[1].length : 0);

        counters.links[queue->tally].tx_bytes -= length - IPOIB_HEADER;
        queue->bytes_in_flight -= RTE_MIN(queue->bytes_in_flight, length - IPOIB_HEADER);
        queue->tail_count -= refused->num_sge - 1;
        drop_buffer(*slot(queue, refused->wr_id), failure_reason(queue), &what);
    }
    send_queue_fail(queue, IBV_WC_LOC_QP_OP_ERR);
}

/*
 * Only a lone request is sent inline. Mellanox's providers write that straight to the card, which then has
 * nothing to fetch. In a list the fetches overlap, so copying would only cost time.
 */
static bool goes_inline(const struct send_queue *queue)
{
    return queue->first == queue->last && queue->first->num_sge == 1 &&
           queue->first->sg_list[0].length <= queue->inline_max;
}

/* Requests are staged with the key of the worker's own node, which does not cover foreign buffers. */
static __rte_noinline void correct_keys(const struct send_queue *queue, struct ibv_send_wr *first)
{
    for (struct ibv_send_wr *request = first, *last = NULL; last != queue->last;
         last = request, request = request->next)
        for (struct ibv_sge *buffer = request->sg_list; buffer < request->sg_list + request->num_sge;
             buffer++)
            if (unlikely(!pools_contain(&pools, buffer->addr)))
                buffer->lkey = queue->adapter->regions[pools_node_of(buffer->addr)]->lkey;
}

static void post(struct send_queue *queue)
{
    struct ibv_send_wr *refused = NULL;

    queue->last->next = NULL;
    queue->last->send_flags = IBV_SEND_SIGNALED | (goes_inline(queue) ? IBV_SEND_INLINE : 0);
    if (node_count > 1)
        correct_keys(queue, queue->first);
    /* A provider that only rings a doorbell may fail without naming the request that it refused. */
    if (unlikely(ibv_post_send(queue->qp, queue->first, &refused) != 0))
        take_back(queue, refused ?: queue->first);

    reset(queue->last);

    uint32_t posted = queue->staged - queue->posted;
    counters.links[queue->tally].tx_packets += posted;
    counters.events[queue->is_connected ? EVENT_sent_connected : EVENT_sent_datagram] += posted;
    add_in_flight(queue, posted);
    queue->posted = queue->staged;
    queue->first = NULL;
    send_queue_note_use(queue);
}

void send_queues_flush(void)
{
    enum { AHEAD = 4, QP_PREFETCHED = 384 };

    /* With many connections, both our queue and the provider's state for it have left the cache. */
    for (unsigned i = 0; i < staging.queue_count; i++) {
        if (i + 2 * AHEAD < staging.queue_count) {
            send_queue_prefetch(staging.queues[i + 2 * AHEAD]);
            prefetch_bytes((const uint8_t *)staging.queues[i + AHEAD]->qp, QP_PREFETCHED);
        }
        post(staging.queues[i]);
    }
    for (unsigned i = 0; i < staging.altered_count; i++)
        reset(staging.altered[i]);
    staging.count = staging.queue_count = staging.altered_count = 0;
}

/* Only tails can be shared, so the heads go straight back to their pool. */
static void free_packets(struct send_queue *queue, struct rte_mbuf **packets, unsigned count)
{
    for (unsigned i = 0; i < count && queue->tail_count > 0; i++) {
        if (packets[i]->nb_segs > 1) {
            packet_truncate(packets[i], 0);
            queue->tail_count--;
        }
    }
    pools_put_heads(packets, count);
}

static void complete_before(struct send_queue *queue, uint32_t end)
{
    const uint32_t bytes = end == queue->staged ? queue->bytes_in_flight
                                                : queue->bytes_in_flight / send_queue_in_flight(queue) *
                                                      (end - queue->completed);

    queue->bytes_in_flight -= bytes;
    if (unlikely(queue->was_refused || contested_ports > 0))
        turns_note_completion(queue, bytes);
    add_in_flight(queue, queue->completed - end);
    while (queue->completed != end) {
        uint32_t before_wrap = queue->size - (queue->completed & (queue->size - 1));
        uint32_t count = RTE_MIN(end - queue->completed, before_wrap);

        free_packets(queue, slot(queue, queue->completed), count);
        queue->completed += count;
    }
}

unsigned send_queues_reap(struct adapter_queues *adapter)
{
    struct ibv_wc completions[BURST_MAX];
    int count = ibv_poll_cq(adapter->send_completions, BURST_MAX, completions);

    for (int i = 0; i < count; i++) {
        struct send_queue *queue = send_queue_find(adapter, completions[i].qp_num);
        uint32_t number = completions[i].wr_id;

        /* A completion may arrive after its queue pair has been destroyed or reset. */
        if (unlikely(!queue || number - queue->completed >= queue->posted - queue->completed))
            continue;
        if (unlikely(completions[i].status != IBV_WC_SUCCESS)) {
            count_failed_send(queue, number);
            send_queue_fail(queue, completions[i].status);
        }
        complete_before(queue, number + 1);
    }
    return RTE_MAX(count, 0);
}

void send_queue_abandon(struct send_queue *queue)
{
    for (uint32_t number = queue->completed; number != queue->posted; number++)
        count_failed_send(queue, number);
    queue->was_refused = false;
    complete_before(queue, queue->posted);
}
