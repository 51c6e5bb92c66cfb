#include "ipoib/datagram.h"

#include <stdlib.h>

#include <rte_malloc.h>

#include "base/failure.h"

struct retired_path {
    STAILQ_ENTRY(retired_path) in_queue;
    struct ibv_ah *path;
    uint32_t staged[WORKER_MAX];
};

static int create_queue_pair(struct datagram_port *port, struct link *link, unsigned worker)
{
    struct send_queue *queue = &port->sends[worker].queue;
    struct adapter_queues *adapter = &port->adapter->queues[worker];
    struct ibv_qp_init_attr wanted = {
        .recv_cq = queue == port->receiver ? port->completions : adapter->send_completions,
        .cap = {.max_recv_wr = queue == port->receiver ? DATAGRAM_RECEIVES : 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_UD,
    };

    queue->adapter = adapter;
    queue->link = link;
    queue->packets = port->sends[worker].slots;
    queue->size = DATAGRAM_SENDS;
    return send_queue_create_qp(queue, wanted) ? 0 : FAIL("cannot make a UD queue pair: %m");
}

/* Returns 0 or an errno. */
static int modify_all(struct datagram_port *port, struct ibv_qp_attr attributes, int mask)
{
    int error = 0;

    for (unsigned worker = 0; worker < worker_count; worker++)
        error = ibv_modify_qp(port->sends[worker].queue.qp, &attributes, IBV_QP_STATE | mask) ?: error;
    return error;
}

static int create_queues(struct datagram_port *port, struct link *link)
{
    port->receiver = &port->sends[link->poller].queue;
    port->completions = ibv_create_cq(port->adapter->context, DATAGRAM_RECEIVES, NULL,
                                      port->adapter->queues[link->poller].channel, 0);
    if (!port->completions)
        return FAIL("cannot make a completion queue: %m");
    for (unsigned worker = 0; worker < worker_count; worker++)
        if (create_queue_pair(port, link, worker) != 0)
            return -1;

    /*
     * Groups are attached before the link starts, and mlx4 attaches them on the port that the last move to
     * INIT named. So the queue pairs go to INIT and back once.
     */
    int error = modify_all(port, (struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = port->port},
                           IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)
                    ?: modify_all(port, (struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, 0);
    return error ? FAIL("cannot use port %u: %s", port->port, strerror(error)) : 0;
}

struct datagram_port *datagram_create(struct adapter *adapter, struct link *link, uint8_t port_number)
{
    struct datagram_port *port =
        rte_zmalloc("datagram", sizeof(*port) + worker_count * sizeof(*port->sends), 0);

    if (!port) {
        failure_set("no hugepage memory is left");
        return NULL;
    }
    STAILQ_INIT(&port->retired_paths);
    port->adapter = adapter;
    port->port = port_number;
    link->has_one_poller = true;
    for (unsigned i = 0; i < BURST_MAX; i++) {
        port->buffers[i] =
            (struct ibv_sge){0, GRH_SIZE + IPOIB_HEADER + DATAGRAM_MTU_MAX, adapter->region->lkey};
        port->requests[i] =
            (struct ibv_recv_wr){0, i + 1 < BURST_MAX ? &port->requests[i + 1] : NULL, &port->buffers[i], 1};
    }
    if (create_queues(port, link) == 0)
        return port;
    datagram_destroy(port);
    return NULL;
}

static void destroy_oldest_path(struct datagram_port *port)
{
    struct retired_path *retired = STAILQ_FIRST(&port->retired_paths);

    STAILQ_REMOVE_HEAD(&port->retired_paths, in_queue);
    ibv_destroy_ah(retired->path);
    free(retired);
}

void datagram_destroy(struct datagram_port *port)
{
    for (unsigned worker = 0; worker < worker_count && port->sends[worker].queue.qp; worker++)
        ibv_destroy_qp(port->sends[worker].queue.qp);
    while (!STAILQ_EMPTY(&port->retired_paths))
        destroy_oldest_path(port);
    if (port->completions)
        ibv_destroy_cq(port->completions);
    rte_free(port);
}

int datagram_start(struct datagram_port *port, const struct fabric *fabric)
{
    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT,
                               .pkey_index = fabric->pkey_index,
                               .port_num = port->port,
                               .qkey = fabric->qkey};
    int error = modify_all(port, init, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)
                    ?: modify_all(port, (struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, 0)
                    ?: modify_all(port, (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_SQ_PSN);

    if (!error)
        return 0;
    datagram_stop(port);
    return FAIL("cannot start the UD queue pair: %s", strerror(error));
}

void datagram_stop(struct datagram_port *port)
{
    struct ibv_wc stale[BURST_MAX];

    modify_all(port, (struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, 0);
    while (ibv_poll_cq(port->completions, BURST_MAX, stale) > 0)
        ;
    while (port->receives_completed != port->receives_posted)
        rte_mbuf_raw_free(port->receives[port->receives_completed++ % DATAGRAM_RECEIVES]);
    port->receives_posted = port->receives_completed = 0;
}

int datagram_change_qkey(struct datagram_port *port, uint32_t qkey)
{
    int error = modify_all(port, (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS, .qkey = qkey}, IBV_QP_QKEY);

    return error ? FAIL("cannot change the Q_Key to %#x: %s", qkey, strerror(error)) : 0;
}

enum ibv_wc_status datagram_failure(const struct datagram_port *port)
{
    enum ibv_wc_status failure = IBV_WC_SUCCESS;

    for (unsigned worker = 0; worker < worker_count && failure == IBV_WC_SUCCESS; worker++)
        failure = port->sends[worker].queue.failure;
    return failure;
}

struct ibv_ah *datagram_create_path(struct datagram_port *port, const struct path *path)
{
    struct ibv_ah_attr attributes = path_attributes(path, port->port);
    struct ibv_ah *handle = ibv_create_ah(port->adapter->domain, &attributes);

    if (!handle)
        failure_set("cannot make an address handle for LID %u: %m", path->dlid);
    return handle;
}

struct datagram_progress datagram_progress(const struct datagram_port *port)
{
    struct datagram_progress progress = {0};

    for (unsigned worker = 0; worker < worker_count; worker++) {
        progress.staged[worker] = port->sends[worker].queue.staged;
        progress.completed[worker] = port->sends[worker].queue.completed;
    }
    return progress;
}

static bool is_unused(const struct retired_path *retired, const struct datagram_progress *progress)
{
    for (unsigned worker = 0; worker < worker_count; worker++) {
        /* This compares distances, because the numbers may have wrapped since the handle was retired. */
        uint32_t sent_since = progress->staged[worker] - retired->staged[worker];

        if (progress->staged[worker] - progress->completed[worker] > sent_since)
            return false;
    }
    return true;
}

void datagram_retire_path(struct datagram_port *port, struct ibv_ah *path,
                          const struct datagram_progress *progress)
{
    struct retired_path *retired = path ? malloc(sizeof(*retired)) : NULL;

    if (retired) {
        retired->path = path;
        memcpy(retired->staged, progress->staged, sizeof(retired->staged));
        STAILQ_INSERT_TAIL(&port->retired_paths, retired, in_queue);
    }
    while (!STAILQ_EMPTY(&port->retired_paths) && is_unused(STAILQ_FIRST(&port->retired_paths), progress))
        destroy_oldest_path(port);
}
