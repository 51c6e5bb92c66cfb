#include "ipoib/adapter.h"

#include <fcntl.h>

#include <rte_malloc.h>

#include "base/failure.h"

/* Room for every send that the caps allow, since a failing queue completes each of them. */
enum { SEND_COMPLETIONS = LINK_MAX * DATAGRAM_SENDS + ALL_CONNECTION_SENDS + STAGED_SENDS + PIECES_MAX };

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

static int create_queues(struct adapter *adapter)
{
    struct ibv_srq_init_attr receives = {.attr = {.max_wr = CONNECTION_RECEIVES, .max_sge = 2}};

    adapter->channel = ibv_create_comp_channel(adapter->context);
    if (!adapter->channel || fcntl(adapter->channel->fd, F_SETFL, O_NONBLOCK) != 0 ||
        fcntl(adapter->context->async_fd, F_SETFL, O_NONBLOCK) != 0)
        return FAIL("cannot make the adapter's event channels: %m");
    adapter->send_completions = ibv_create_cq(adapter->context, SEND_COMPLETIONS, NULL, adapter->channel, 0);
    adapter->connection_completions =
        ibv_create_cq(adapter->context, CONNECTION_RECEIVES, NULL, adapter->channel, 0);
    if (!adapter->send_completions || !adapter->connection_completions)
        return FAIL("cannot make a completion queue: %m");
    adapter->receive_queue = ibv_create_srq(adapter->domain, &receives);
    return adapter->receive_queue ? 0 : FAIL("cannot make a shared receive queue: %m");
}

static int set_up(struct adapter *adapter, const char *name)
{
    adapter->context = open_by_name(name);
    if (!adapter->context)
        return -1;
    adapter->domain = ibv_alloc_pd(adapter->context);
    if (!adapter->domain)
        return FAIL("cannot make a protection domain on %s: %m", name);
    adapter->region = ibv_reg_mr(adapter->domain, pools.memory, pools.size, IBV_ACCESS_LOCAL_WRITE);
    if (!adapter->region)
        return FAIL("cannot register %zu MB with %s (%m): is LimitMEMLOCK raised?", pools.size >> 20, name);
    adapter->key = adapter->region->lkey;
    for (unsigned slot = 0; slot < CONNECTION_RECEIVES; slot++)
        adapter->unposted[adapter->unposted_count++] = slot;
    return index_init(&adapter->send_queues, CONNECTION_MAX) ?: create_queues(adapter);
}

struct adapter *adapter_open(const char *name)
{
    struct adapter *adapter = rte_zmalloc("adapter", sizeof(*adapter), 0);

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
    if (adapter->receive_queue)
        ibv_destroy_srq(adapter->receive_queue);
    for (unsigned slot = 0; slot < CONNECTION_RECEIVES; slot++) {
        rte_pktmbuf_free(adapter->receives[slot].head);
        rte_pktmbuf_free(adapter->receives[slot].tail);
    }
    if (adapter->connection_completions)
        ibv_destroy_cq(adapter->connection_completions);
    if (adapter->send_completions)
        ibv_destroy_cq(adapter->send_completions);
    if (adapter->channel)
        ibv_destroy_comp_channel(adapter->channel);
    if (adapter->region)
        ibv_dereg_mr(adapter->region);
    if (adapter->domain)
        ibv_dealloc_pd(adapter->domain);
    if (adapter->context)
        ibv_close_device(adapter->context);
    index_free(&adapter->send_queues);
    rte_free(adapter);
}

void adapter_acknowledge_wakeups(struct adapter *adapter)
{
    struct ibv_cq *queue;
    void *context;

    while (ibv_get_cq_event(adapter->channel, &queue, &context) == 0)
        ibv_ack_cq_events(queue, 1);
}
