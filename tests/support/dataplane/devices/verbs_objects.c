/* Creates, changes and destroys the in-memory adapter's objects. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "verbs.h"

struct memory_adapter memory_adapter;

static int release(void *object)
{
    free(object);
    return 0;
}

int open_pipe(int *writer)
{
    int ends[2];
    int error = pipe2(ends, O_CLOEXEC);

    assert(!error);
    *writer = ends[1];
    return ends[0];
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    return NEW(struct domain, .verbs.context = context);
}

int ibv_dealloc_pd(struct ibv_pd *domain)
{
    return release(domain);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *address, size_t length, uint64_t iova,
                                unsigned access)
{
    struct ibv_mr *region =
        NEW(struct ibv_mr, .context = domain->context, .addr = address, .length = length, .lkey = 1);

    assert(access == (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING) && iova == (uintptr_t)address);
    while (memory_adapter.regions[region->lkey])
        assert(++region->lkey < REGION_MAX);
    memory_adapter.regions[region->lkey] = region;
    return region;
}

int ibv_dereg_mr(struct ibv_mr *region)
{
    memory_adapter.regions[region->lkey] = NULL;
    return release(region);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct channel *channel = calloc(1, sizeof(*channel));

    channel->verbs.context = context;
    channel->verbs.fd = open_pipe(&channel->writer);
    return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    close(channel->fd);
    close(((struct channel *)channel)->writer);
    return release(channel);
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **queue, void **context)
{
    return read(channel->fd, queue, sizeof(*queue)) > 0 ? 0 : -1;
}

void ibv_ack_cq_events(struct ibv_cq *queue, unsigned count)
{
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *user,
                             struct ibv_comp_channel *channel, int vector)
{
    uint32_t slots = 1;

    assert(vector < context->num_comp_vectors);
    while (slots < (uint32_t)size)
        slots *= 2;
    return NEW(struct completion_queue, .verbs = {.context = context, .channel = channel, .cqe = size},
               .ring = calloc(slots, sizeof(struct ibv_wc)), .mask = slots - 1, .vector = vector);
}

int ibv_destroy_cq(struct ibv_cq *queue)
{
    free(((struct completion_queue *)queue)->ring);
    return release(queue);
}

static struct work_queue make_work_queue(uint32_t size, uint32_t sge_max)
{
    assert((size & (size - 1)) == 0 && sge_max <= SGE_MAX);
    return (struct work_queue){
        .ring = calloc(size, sizeof(struct descriptor)), .size = size, .sge_max = sge_max};
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *domain, struct ibv_srq_init_attr *wanted)
{
    /* A thread domain would take away the lock that destroying a queue pair from another thread needs. */
    assert(!((struct domain *)domain)->has_thread_domain);
    return NEW(struct shared_queue, .verbs.context = domain->context,
               .receives = make_work_queue(wanted->attr.max_wr, wanted->attr.max_sge));
}

int ibv_destroy_srq(struct ibv_srq *queue)
{
    free(((struct shared_queue *)queue)->receives.ring);
    return release(queue);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wanted)
{
    if (wanted->cap.max_inline_data > (getenv("ADAPTER_CANNOT_INLINE") ? 0 : 256) ||
        wanted->cap.max_recv_wr > memory_adapter.card.ring_max) {
        errno = EINVAL;
        return NULL;
    }

    struct queue_pair *pair =
        NEW(struct queue_pair,
            .verbs = {.context = domain->context,
                      .pd = domain,
                      .qp_context = wanted->qp_context,
                      .send_cq = wanted->send_cq,
                      .recv_cq = wanted->recv_cq,
                      .srq = wanted->srq,
                      .qp_type = wanted->qp_type},
            .inline_max = wanted->cap.max_inline_data,
            .sends = make_work_queue(wanted->cap.max_send_wr, wanted->cap.max_send_sge),
            .own_receives = make_work_queue(wanted->cap.max_recv_wr, wanted->cap.max_recv_sge));

    pair->receives = wanted->srq ? &((struct shared_queue *)wanted->srq)->receives : &pair->own_receives;
    verbs_wire_lock();
    assert(memory_adapter.next_queue_pair < QP_MAX);
    pair->verbs.qp_num = FIRST_QPN + memory_adapter.next_queue_pair;
    memory_adapter.queue_pairs[memory_adapter.next_queue_pair++] = pair;
    memory_adapter.queue_pair_count++;
    verbs_wire_unlock();
    return &pair->verbs;
}

/* Returns exactly the attributes that a move to this state requires, for UD or RC. */
static int required_attributes(enum ibv_qp_state to, bool is_datagram)
{
    if (to == IBV_QPS_INIT)
        return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    if (is_datagram)
        return to == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0;
    if (to == IBV_QPS_RTR)
        return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
               IBV_QP_MIN_RNR_TIMER;
    return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
}

/* Like mlx4 and mlx5, this discards a queue pair's completions, and with them the buffers of an SRQ. */
static void discard_completions(const struct queue_pair *pair)
{
    struct completion_queue *queue = (struct completion_queue *)pair->verbs.recv_cq;
    uint32_t kept = queue->head;

    for (uint32_t number = queue->head; number != queue->tail; number++)
        if (completion_at(queue, number)->qp_num != pair->verbs.qp_num)
            *completion_at(queue, kept++) = *completion_at(queue, number);
    queue->tail = kept;
}

int ibv_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attributes, int mask)
{
    struct queue_pair *pair = (struct queue_pair *)verbs;
    enum ibv_qp_state to = attributes->qp_state;

    verbs_wire_lock();
    if (to == IBV_QPS_ERR) {
        queue_pair_fail(pair);
    } else if (to == IBV_QPS_RESET) {
        pair->sends.freed = pair->sends.done = pair->sends.posted;
        pair->own_receives.freed = pair->own_receives.done = pair->own_receives.posted;
        if (verbs->state != IBV_QPS_INIT)
            discard_completions(pair);
    } else if (to == verbs->state) {
        assert(mask == (IBV_QP_STATE | IBV_QP_QKEY));
    } else {
        assert(to == verbs->state + 1);
        assert(mask == (IBV_QP_STATE | required_attributes(to, verbs->qp_type == IBV_QPT_UD)));
    }
    if (mask & IBV_QP_PORT)
        pair->port = attributes->port_num;
    if (mask & IBV_QP_AV)
        pair->attributes = *attributes;
    verbs->state = to;
    verbs_wire_unlock();
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *verbs)
{
    struct queue_pair *pair = (struct queue_pair *)verbs;

    verbs_wire_lock();
    memory_adapter.queue_pairs[verbs->qp_num - FIRST_QPN] = NULL;
    memory_adapter.queue_pair_count--;
    verbs_wire_unlock();
    free(pair->sends.ring);
    free(pair->own_receives.ring);
    return release(pair);
}

static int tally(uint32_t *count, int change)
{
    verbs_wire_lock();
    *count += change;
    verbs_wire_unlock();
    return 0;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *domain, struct ibv_ah_attr *attributes)
{
    if (memory_adapter.card.needs_grh && !attributes->is_global) {
        errno = EINVAL;
        return NULL;
    }
    assert(attributes->static_rate <= memory_adapter.card.rate_max);
    tally(&memory_adapter.handle_count, 1);
    return NEW(struct handle, .verbs.pd = domain, .attributes = *attributes);
}

/* A send reads its handle only when it leaves, so the sanitizer catches a handle destroyed too soon. */
int ibv_destroy_ah(struct ibv_ah *handle)
{
    tally(&memory_adapter.handle_count, -1);
    return release(handle);
}

int ibv_attach_mcast(struct ibv_qp *pair, const union ibv_gid *mgid, uint16_t mlid)
{
    assert(((struct queue_pair *)pair)->port != 0); /* mlx4 attaches on the port that INIT named. */
    assert(pair->qp_type == IBV_QPT_UD && mgid->raw[0] == 0xff && mlid >= 0xc000);
    return tally(&memory_adapter.attachment_count, 1);
}

int ibv_detach_mcast(struct ibv_qp *pair, const union ibv_gid *mgid, uint16_t mlid)
{
    return tally(&memory_adapter.attachment_count, -1);
}
