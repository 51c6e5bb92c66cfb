/*
 * Implements the benchmark's InfiniBand wire. The adapter's work is done on the workers themselves, so
 * nothing needs a lock.
 */
#include <emmintrin.h>

#include <rte_lcore.h>

#include "../../support/dataplane/devices/verbs.h"
#include "load.h"

enum { IPOIB_HEADER = 4, GRH_DESTINATION = 24 };

static _Thread_local struct arrivals arrivals;

void verbs_wire_open(void)
{
    load_open();
}

void verbs_wire_lock(void)
{
}

void verbs_wire_unlock(void)
{
}

static inline uint32_t tail_length(const struct descriptor *send)
{
    return send->buffer_count > 1 ? send->buffers[1].length : 0;
}

static void take_sample(const struct queue_pair *pair, const struct descriptor *send)
{
    const uint8_t *message = (const uint8_t *)send->buffers[0].addr;
    uint32_t in_head = send->buffers[0].length - IPOIB_HEADER;
    struct sample *sample = load_next_sample();

    sample->queue = pair->verbs.qp_num;
    sample->lid = pair->verbs.qp_type == IBV_QPT_UD ? send->lid : pair->attributes.ah_attr.dlid;
    sample->length = in_head + tail_length(send);
    assert(sample->length <= SAMPLE_SIZE);
    memcpy(sample->link_header, message, IPOIB_HEADER);
    memcpy(sample->packet, message + IPOIB_HEADER, in_head);
    if (tail_length(send) > 0)
        memcpy(sample->packet + in_head, (const void *)send->buffers[1].addr, tail_length(send));
}

/* A slow adapter serves the queue pairs that have sends in turn, one message each. */
static _Thread_local struct {
    struct queue_pair *pairs[4096];
    unsigned count, turn;
    uint64_t free_at;
} slow;

static void send_slowly(void)
{
    while (slow.count > 0) {
        struct queue_pair *pair = slow.pairs[slow.turn %= slow.count];
        const struct descriptor *send = work_at(&pair->sends, pair->sends.done);
        const uint32_t length = send->buffers[0].length - IPOIB_HEADER + tail_length(send);

        if (!load_port_takes(&slow.free_at, length))
            return;
        load_count(1, length);
        complete_send(pair, IBV_WC_SUCCESS);
        if (pair->sends.done == pair->sends.posted)
            slow.pairs[slow.turn] = slow.pairs[--slow.count];
        else
            slow.turn++;
    }
}

static void queue_slowly(struct queue_pair *pair)
{
    for (unsigned i = 0; i < slow.count; i++)
        if (slow.pairs[i] == pair)
            return;
    assert(slow.count < RTE_DIM(slow.pairs));
    slow.pairs[slow.count++] = pair;
}

void verbs_wire_doorbell(struct queue_pair *pair)
{
    if (__builtin_expect(load->byte_time || slow.count, 0)) {
        queue_slowly(pair);
        return;
    }

    const struct work_queue sends = pair->sends;
    uint64_t now = load->interval ? rte_rdtsc() : 0, bytes = 0;

    for (uint32_t number = sends.done; number != sends.posted; number++) {
        const struct descriptor *send = work_at(&sends, number);

        bytes += send->buffers[0].length - IPOIB_HEADER + tail_length(send);
        if (now)
            load_note_latency((const uint8_t *)send->buffers[0].addr + IPOIB_HEADER, now);
        if (send->flags & IBV_SEND_SIGNALED) {
            pair->sends.done = number;
            complete_send(pair, IBV_WC_SUCCESS);
        }
    }
    pair->sends.done = sends.posted;

    int sampled = load_count(sends.posted - sends.done, bytes);
    if (sampled >= 0)
        take_sample(pair, work_at(&sends, sends.done + sampled));
}

void verbs_wire_before_poll(struct completion_queue *queue, int room)
{
    const struct load *from = load;
    const unsigned turn = from->further_queue_pairs ? rte_lcore_id() - 1 : 0;
    struct queue_pair *pair = from->source == SOURCE_INFINIBAND ? queue_pair_find(from->qpn + turn) : NULL;

    if (__builtin_expect(slow.count > 0, 0))
        send_slowly();
    /* Otherwise a paced load would begin with all the packets that were due since the last one. */
    if (!pair && arrivals.next_at)
        arrivals.next_at = 0;
    if (!pair || pair->verbs.recv_cq != &queue->verbs)
        return;

    const struct work_queue receives = *pair->receives;
    const struct completion_queue completions = *queue;
    uint32_t qpn = pair->verbs.qp_num, type = from->type,
             offset = pair->verbs.qp_type == IBV_QPT_UD ? GRH_BYTES : 0;
    struct arrivals due = arrivals;
    due.next = (due.next & ~(uint32_t)from->further_queue_pairs) + turn;
    unsigned count = load_due(&due, RTE_MIN(receives.posted - receives.done, (uint32_t)room));

    for (unsigned i = 0; i < count; i++) {
        const struct descriptor *receive = work_at(&receives, receives.done + i);
        uint8_t *message = (uint8_t *)receive->buffers[0].addr + offset;
        uint32_t length = offset + IPOIB_HEADER + load_arrive(from, &due, message + IPOIB_HEADER);

        memcpy(message, &type, IPOIB_HEADER);
        /*
         * The first store sets wr_id, status and opcode. The second sets vendor_err, byte_len, imm_data and
         * qp_num. The rest stays zero.
         */
        __m128i_u *completion = (__m128i_u *)completion_at(&completions, completions.tail + i);
        completion[0] = _mm_set_epi64x((uint64_t)IBV_WC_RECV << 32 | IBV_WC_SUCCESS, receive->id);
        completion[1] = _mm_setr_epi32(0, length, 0, qpn);
    }
    for (unsigned i = 0; from->is_multicast && i < count; i++) {
        ((uint8_t *)work_at(&receives, receives.done + i)->buffers[0].addr)[GRH_DESTINATION] = 0xff;
        completion_at(&completions, completions.tail + i)->wc_flags = IBV_WC_GRH;
    }
    for (unsigned i = 0; from->has_channels && i < count; i++)
        completion_at(&completions, completions.tail + i)->qp_num =
            from->channels[(arrivals.next + i) & from->template_mask];
    if (from->ballast)
        load_cool_pool();
    arrivals = due;
    pair->receives->freed = pair->receives->done += count;
    completions_publish(queue, count);
}
