#include "ipoib/datagram.h"

#include <stdlib.h>

#include <rte_malloc.h>

#include "base/failure.h"

struct retired_path {
    STAILQ_ENTRY(retired_path) in_queue;
    struct ibv_ah *path;
    uint32_t staged[WORKER_MAX];
};

static int create_pair(struct datagram_port *port, unsigned worker)
{
    struct datagram_pair *pair = &port->pairs[worker];
    struct adapter_queues *adapter = &port->adapter->queues[worker];
    const struct datagram_ring *ring = &port->rings->of[worker];
    struct ibv_qp_init_attr_ex wanted = {
        .recv_cq = ring->completions, .srq = ring->shared_queue, .qp_type = IBV_QPT_UD};

    if (!ring->shared_queue)
        wanted.cap = (struct ibv_qp_cap){.max_recv_wr = ring->size, .max_recv_sge = 1};
    pair->sends.adapter = adapter;
    pair->sends.link = port->link;
    pair->sends.tally = tally_of(port->link->number, port->slot);
    pair->sends.packets = pair->send_slots;
    pair->sends.size = DATAGRAM_SENDS;
    return send_queue_create_qp(&pair->sends, wanted) ? 0 : FAIL("cannot make a UD queue pair: %m");
}

/* Returns 0 or an errno. */
static int modify_all(struct datagram_port *port, struct ibv_qp_attr attributes, int mask)
{
    int error = 0;

    for (unsigned worker = 0; worker < worker_count; worker++)
        error = ibv_modify_qp(port->pairs[worker].sends.qp, &attributes, IBV_QP_STATE | mask) ?: error;
    return error;
}

static int create_queues(struct datagram_port *port)
{
    int error = 0;

    port->advertised = &port->pairs[worker_in_turn(port->seated, port->link->number)];
    for (unsigned worker = 0; worker < worker_count && !error; worker++) {
        node_prefer_memory_of(worker);
        error = create_pair(port, worker);
    }
    node_prefer_own_memory();
    if (error)
        return -1;

    /*
     * Groups are attached before the link starts, and mlx4 attaches them on the port that the last move to
     * INIT named. So the queue pairs go to INIT and back once.
     */
    error = modify_all(port, (struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = port->number},
                       IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)
                ?: modify_all(port, (struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, 0);
    return error ? FAIL("cannot use port %u: %s", port->number, strerror(error)) : 0;
}

struct datagram_port *datagram_create(struct adapter *adapter, struct link *link,
                                      const struct datagram_options *options)
{
    struct datagram_port *port =
        rte_zmalloc("datagram", sizeof(*port) + worker_count * sizeof(*port->pairs), 0);

    if (!port) {
        failure_set("no hugepage memory is left");
        return NULL;
    }
    STAILQ_INIT(&port->retired_paths);
    port->adapter = adapter;
    port->link = link;
    port->slot = options->slot;
    port->number = options->number;
    port->seated = options->seated;
    port->rings = options->rings
                      ?: rings_create(adapter, options->shares_rings ? NULL : port, options->seated,
                                      RTE_MIN(options->receives, adapter->ring_max));
    if (!port->rings) {
        rte_free(port);
        return NULL;
    }
    port->rings->port_count++;
    if (create_queues(port) == 0)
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
    for (struct datagram_pair *pair = port->pairs; pair < port->pairs + worker_count; pair++)
        if (pair->sends.qp)
            ibv_destroy_qp(pair->sends.qp);
    if (--port->rings->port_count == 0)
        rings_destroy(port->rings);
    while (!STAILQ_EMPTY(&port->retired_paths))
        destroy_oldest_path(port);
    rte_free(port);
}

int datagram_start(struct datagram_port *port, uint32_t qkey)
{
    struct ibv_qp_attr init = {
        .qp_state = IBV_QPS_INIT, .pkey_index = port->pkey_index, .port_num = port->number, .qkey = qkey};
    int error = modify_all(port, init, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)
                    ?: modify_all(port, (struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, 0)
                    ?: modify_all(port, (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_SQ_PSN);

    if (!error)
        return 0;
    datagram_stop(port);
    return FAIL("cannot start the UD queue pair: %s", strerror(error));
}

void datagram_halt(struct datagram_port *port)
{
    modify_all(port, (struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, 0);
}

void datagram_stop(struct datagram_port *port)
{
    modify_all(port, (struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, 0);
    for (unsigned worker = 0; worker < worker_count && !datagram_shares_rings(port); worker++)
        ring_empty(&port->rings->of[worker]);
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
        failure = port->pairs[worker].sends.failure;
    return failure;
}

struct ibv_ah *datagram_create_path(struct datagram_port *port, const struct path *path)
{
    struct ibv_ah_attr attributes = path_attributes(path, port->number);
    struct ibv_ah *handle = ibv_create_ah(port->adapter->domain, &attributes);

    if (!handle)
        failure_set("cannot make an address handle for LID %u: %m", path->dlid);
    return handle;
}

void datagram_note_progress(struct datagram_port *port, struct datagram_progress *progress)
{
    progress->staged[this_worker] = datagram_own_sends(port)->staged;
    progress->completed[this_worker] = datagram_own_sends(port)->completed;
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
