/* Creates, changes and destroys the in-memory adapter's objects. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "verbs.h"

#undef ibv_reg_mr

#define NEW(type, ...) memcpy(malloc(sizeof(type)), &(type){__VA_ARGS__}, sizeof(type))

struct memory_adapter memory_adapter;

static struct ibv_device device = {.name = "memory0"};
static int event_writer;

static int release(void *object)
{
    free(object);
    return 0;
}

static int open_pipe(int *writer)
{
    int ends[2];
    int error = pipe2(ends, O_CLOEXEC);

    assert(!error);
    *writer = ends[1];
    return ends[0];
}

struct ibv_device **ibv_get_device_list(int *count)
{
    static struct ibv_device *list[] = {&device, NULL};

    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
}

const char *ibv_get_device_name(struct ibv_device *which)
{
    return which->name;
}

struct ibv_context *ibv_open_device(struct ibv_device *which)
{
    verbs_wire_open();
    return NEW(struct ibv_context, .device = which, .ops = queue_operations,
               .async_fd = open_pipe(&event_writer));
}

int ibv_close_device(struct ibv_context *context)
{
    assert(!memory_adapter.queue_pair_count && !memory_adapter.handle_count && !memory_adapter.region);
    close(context->async_fd);
    close(event_writer);
    return release(context);
}

void raise_event(struct ibv_async_event event)
{
    ssize_t written = write(event_writer, &event, sizeof(event));

    assert(written > 0);
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    /* Like the kernel, this discards the unread events of a queue pair that has been destroyed. */
    while (read(context->async_fd, event, sizeof(*event)) > 0) {
        bool is_current = event->event_type != IBV_EVENT_QP_LAST_WQE_REACHED;

        verbs_wire_lock();
        for (unsigned i = 0; i < memory_adapter.next_queue_pair && !is_current; i++)
            is_current = (void *)memory_adapter.queue_pairs[i] == event->element.qp;
        verbs_wire_unlock();
        if (is_current)
            return 0;
    }
    return -1;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    return NEW(struct ibv_pd, .context = context);
}

int ibv_dealloc_pd(struct ibv_pd *domain)
{
    return release(domain);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *address, size_t length, int access)
{
    struct ibv_mr *region = NEW(struct ibv_mr, .addr = address, .length = length, .lkey = 0x1234);

    assert(access & IBV_ACCESS_LOCAL_WRITE);
    memory_adapter.region = region;
    return region;
}

int ibv_dereg_mr(struct ibv_mr *region)
{
    memory_adapter.region = NULL;
    return release(region);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct channel *channel = calloc(1, sizeof(*channel));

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

    while (slots < (uint32_t)size)
        slots *= 2;
    return NEW(struct completion_queue, .verbs = {.context = context, .channel = channel, .cqe = size},
               .ring = calloc(slots, sizeof(struct ibv_wc)), .mask = slots - 1);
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
    if (wanted->cap.max_inline_data > (getenv("ADAPTER_CANNOT_INLINE") ? 0 : 256)) {
        errno = EINVAL;
        return NULL;
    }

    struct queue_pair *pair =
        NEW(struct queue_pair,
            .verbs = {.context = domain->context,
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
