#include "ipoib/adapter.h"

#include <fcntl.h>

#include <rte_malloc.h>

#include "base/failure.h"
#include "ipoib/wire.h"

/*
 * There is room for every send that can be in flight, because a queue pair that fails reports a completion
 * for each of them.
 */
enum {
    SEND_COMPLETIONS =
        (RINGS_PER_ADAPTER + 1) * DATAGRAM_SENDS + ALL_CONNECTION_SENDS + STAGED_SENDS + PIECES_MAX
};

static_assert(SEND_COMPLETIONS <= 65536, "providers round the size up to a power of two");

struct ibv_ah_attr path_attributes(const struct path *path, uint8_t port)
{
    struct ibv_ah_attr attributes = {
        .grh = {.flow_label = path->flow_label,
                .hop_limit = path->hop_limit,
                .traffic_class = path->traffic_class},
        .dlid = path->dlid,
        .sl = path->sl,
        .src_path_bits = path->path_bits,
        .static_rate = path->rate,
        .is_global = !address_is_unset(path->dgid),
        .port_num = port,
    };

    memcpy(attributes.grh.dgid.raw, path->dgid.bytes, sizeof(path->dgid));
    return attributes;
}

static struct ibv_context *open_by_name(const char *name)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = NULL;

    errno = ENODEV;
    for (int i = 0; devices && devices[i] && !context; i++)
        if (strcmp(ibv_get_device_name(devices[i]), name) == 0)
            context = ibv_open_device(devices[i]);
    if (!context)
        failure_set("cannot open the InfiniBand adapter %s: %m", name);
    if (devices)
        ibv_free_device_list(devices);
    return context;
}

struct ibv_cq *adapter_create_cq(const struct adapter_queues *queues, int size)
{
    struct ibv_context *context = queues->channel->context;

    /* Each vector is an interrupt of its own, so one CPU need not take the wake-ups of all workers. */
    return ibv_create_cq(context, size, NULL, queues->channel,
                         (int)queues->worker % RTE_MAX(context->num_comp_vectors, 1));
}

/*
 * Without a thread domain, mlx5 has most queue pairs share a doorbell under a lock. With one, it also drops
 * the locks of their rings, which is safe because only the worker posts to them. The completion queues and
 * the SRQ stay outside the domain, since another thread cleans them when it resets or destroys a queue pair.
 */
static void enter_thread_domain(struct ibv_context *context, struct adapter_queues *queues)
{
    struct ibv_parent_domain_init_attr wanted = {.pd = queues->domain,
                                                 .td = ibv_alloc_td(context, &(struct ibv_td_init_attr){0})};
    struct ibv_pd *parent = wanted.td ? ibv_alloc_parent_domain(context, &wanted) : NULL;

    if (parent) {
        queues->domain = parent;
        queues->thread_domain = wanted.td;
    } else if (wanted.td) {
        ibv_dealloc_td(wanted.td);
    }
}

static int create_queues(const struct adapter *adapter, struct adapter_queues *queues)
{
    struct ibv_srq_init_attr receives = {.attr = {.max_wr = CONNECTION_RECEIVES, .max_sge = 2}};
    struct ibv_context *context = adapter->context;

    queues->worker = queues - adapter->queues;
    queues->domain = adapter->domain;
    enter_thread_domain(context, queues);
    queues->regions = adapter->regions;
    queues->key = adapter->regions[node_of(queues->worker)]->lkey;
    for (unsigned slot = 0; slot < CONNECTION_RECEIVES; slot++)
        queues->unposted[queues->unposted_count++] = slot;
    for (unsigned i = 0; i < RECEIVE_BATCH; i++) {
        /* The tail takes the rest of the 65524 bytes that the gateway advertises to peers. */
        queues->buffers[i][0] = (struct ibv_sge){0, IPOIB_HEADER + HEAD_CAPACITY, queues->key};
        queues->buffers[i][1] = (struct ibv_sge){0, CONNECTED_MTU_MAX - HEAD_CAPACITY, queues->key};
        queues->requests[i] = (struct ibv_recv_wr){0, i + 1 < RECEIVE_BATCH ? &queues->requests[i + 1] : NULL,
                                                   queues->buffers[i], 2};
    }

    queues->channel = ibv_create_comp_channel(context);
    if (!queues->channel || fcntl(queues->channel->fd, F_SETFL, O_NONBLOCK) != 0)
        return FAIL("cannot make a completion channel: %m");
    queues->send_completions = adapter_create_cq(queues, SEND_COMPLETIONS);
    queues->connection_completions = adapter_create_cq(queues, CONNECTION_RECEIVES);
    if (!queues->send_completions || !queues->connection_completions)
        return FAIL("cannot make a completion queue: %m");
    queues->receive_queue = ibv_create_srq(adapter->domain, &receives);
    if (!queues->receive_queue)
        return FAIL("cannot make a shared receive queue: %m");
    return index_init(&queues->send_queues, CONNECTION_MAX);
}

static void destroy_queues(struct adapter_queues *queues)
{
    if (queues->receive_queue)
        ibv_destroy_srq(queues->receive_queue);
    for (unsigned i = 0; i < queues->unposted_count; i++)
        queues->receives[queues->unposted[i]].head = NULL;
    for (unsigned slot = 0; slot < CONNECTION_RECEIVES; slot++) {
        rte_pktmbuf_free(queues->receives[slot].head);
        rte_pktmbuf_free(queues->receives[slot].tail);
    }
    if (queues->connection_completions)
        ibv_destroy_cq(queues->connection_completions);
    if (queues->send_completions)
        ibv_destroy_cq(queues->send_completions);
    if (queues->channel)
        ibv_destroy_comp_channel(queues->channel);
    if (queues->thread_domain) {
        ibv_dealloc_pd(queues->domain);
        ibv_dealloc_td(queues->thread_domain);
    }
    index_free(&queues->send_queues);
}

static int register_buffers(struct adapter *adapter)
{
    for (unsigned node = 0; node < node_count; node++) {
        const struct pools *buffers = &node_pools[node];

        /*
         * Some CPUs need relaxed ordering to reach PCIe's full rate. It is safe, because a packet is read
         * only after its completion, and an adapter without it ignores the flag.
         */
        adapter->regions[node] = ibv_reg_mr(adapter->domain, buffers->memory, buffers->size,
                                            IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING);
        if (!adapter->regions[node])
            return FAIL("cannot register %zu MB with %s (%m): is LimitMEMLOCK raised?", buffers->size >> 20,
                        adapter->name);
    }
    return 0;
}

static int set_up(struct adapter *adapter, const char *name)
{
    struct ibv_device_attr limits;

    snprintf(adapter->name, sizeof(adapter->name), "%s", name);
    adapter->context = open_by_name(name);
    if (!adapter->context)
        return -1;

    int error = ibv_query_device(adapter->context, &limits);
    if (error)
        return FAIL("cannot read the limits of %s: %s", name, strerror(error));
    adapter->ring_max = rte_align32prevpow2(RTE_MIN(limits.max_qp_wr, limits.max_srq_wr));
    adapter->domain = ibv_alloc_pd(adapter->context);
    if (!adapter->domain)
        return FAIL("cannot make a protection domain on %s: %m", name);
    if (register_buffers(adapter) != 0)
        return -1;
    if (fcntl(adapter->context->async_fd, F_SETFL, O_NONBLOCK) != 0)
        return FAIL("cannot watch the events of %s: %m", name);
    for (unsigned worker = 0; worker < worker_count && !error; worker++) {
        node_prefer_memory_of(worker);
        error = create_queues(adapter, &adapter->queues[worker]);
    }
    node_prefer_own_memory();
    return error;
}

struct adapter *adapter_open(const char *name)
{
    struct adapter *adapter =
        rte_zmalloc("adapter", sizeof(*adapter) + worker_count * sizeof(*adapter->queues), 0);

    if (!adapter) {
        failure_set("no hugepage memory is left");
    } else if (set_up(adapter, name) != 0) {
        adapter_close(adapter);
        return NULL;
    }
    return adapter;
}

void adapter_close(struct adapter *adapter)
{
    for (unsigned worker = 0; worker < worker_count; worker++)
        destroy_queues(&adapter->queues[worker]);
    for (unsigned node = 0; node < node_count && adapter->regions[node]; node++)
        ibv_dereg_mr(adapter->regions[node]);
    if (adapter->domain)
        ibv_dealloc_pd(adapter->domain);
    if (adapter->context)
        ibv_close_device(adapter->context);
    rte_free(adapter);
}

void adapter_acknowledge_wakeups(struct adapter_queues *queues)
{
    struct ibv_cq *queue;
    void *context;

    while (ibv_get_cq_event(queues->channel, &queue, &context) == 0)
        ibv_ack_cq_events(queue, 1);
}
