#include "ipoib/datagram.h"

#include <stdlib.h>

#include <rte_malloc.h>

#include "base/failure.h"

struct retired_path {
    STAILQ_ENTRY(retired_path) in_queue;
    struct ibv_ah *path;
    uint32_t mark;
};

static int create_queues(struct datagram_port *port, struct adapter *adapter)
{
    port->completions = ibv_create_cq(adapter->context, DATAGRAM_RECEIVES, NULL, adapter->channel, 0);
    if (!port->completions)
        return FAIL("cannot make a completion queue: %m");

    struct ibv_qp_init_attr wanted = {
        .qp_context = &port->sends,
        .send_cq = adapter->send_completions,
        .recv_cq = port->completions,
        .cap = {.max_send_wr = DATAGRAM_SENDS,
                .max_recv_wr = DATAGRAM_RECEIVES,
                .max_send_sge = 1,
                .max_recv_sge = 1},
        .qp_type = IBV_QPT_UD,
    };
    port->sends.qp = ibv_create_qp(adapter->domain, &wanted);
    return port->sends.qp ? 0 : FAIL("cannot make a UD queue pair: %m");
}

struct datagram_port *datagram_create(struct adapter *adapter, struct link *link, uint8_t port_number)
{
    struct datagram_port *port = rte_zmalloc("datagram", sizeof(*port), 0);

    if (!port) {
        failure_set("no hugepage memory is left");
        return NULL;
    }
    STAILQ_INIT(&port->retired_paths);
    port->port = port_number;
    port->sends.adapter = adapter;
    port->sends.link = link;
    port->sends.packets = port->send_slots;
    port->sends.size = DATAGRAM_SENDS;
    if (create_queues(port, adapter) == 0)
        return port;
    datagram_destroy(port);
    return NULL;
}

void datagram_destroy(struct datagram_port *port)
{
    if (port->sends.qp)
        ibv_destroy_qp(port->sends.qp);
    datagram_destroy_retired_paths(port, port->sends.staged);
    if (port->completions)
        ibv_destroy_cq(port->completions);
    rte_free(port);
}

int datagram_start(struct datagram_port *port, const struct fabric *fabric)
{
    struct ibv_qp *qp = port->sends.qp;
    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT,
                               .pkey_index = fabric->pkey_index,
                               .port_num = port->port,
                               .qkey = fabric->qkey};
    struct ibv_qp_attr receiving = {.qp_state = IBV_QPS_RTR};
    struct ibv_qp_attr sending = {.qp_state = IBV_QPS_RTS};
    int error = ibv_modify_qp(qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)
                    ?: ibv_modify_qp(qp, &receiving, IBV_QP_STATE)
                    ?: ibv_modify_qp(qp, &sending, IBV_QP_STATE | IBV_QP_SQ_PSN);

    if (!error)
        return 0;
    datagram_stop(port);
    return FAIL("cannot start the UD queue pair: %s", strerror(error));
}

void datagram_stop(struct datagram_port *port)
{
    struct ibv_qp_attr reset = {.qp_state = IBV_QPS_RESET};
    struct ibv_wc stale[BURST_MAX];

    ibv_modify_qp(port->sends.qp, &reset, IBV_QP_STATE);
    while (ibv_poll_cq(port->completions, BURST_MAX, stale) > 0)
        ;
    while (port->receives_completed != port->receives_posted)
        rte_mbuf_raw_free(port->receives[port->receives_completed++ % DATAGRAM_RECEIVES]);
}

int datagram_change_qkey(struct datagram_port *port, uint32_t qkey)
{
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTS, .qkey = qkey};
    int error = ibv_modify_qp(port->sends.qp, &attributes, IBV_QP_STATE | IBV_QP_QKEY);

    return error ? FAIL("cannot change the Q_Key to %#x: %s", qkey, strerror(error)) : 0;
}

struct ibv_ah *datagram_create_path(struct datagram_port *port, const struct path *path)
{
    struct ibv_ah_attr attributes = path_attributes(path, port->port);
    struct ibv_ah *handle = ibv_create_ah(port->sends.adapter->domain, &attributes);

    if (!handle)
        failure_set("cannot make an address handle for LID %u: %m", path->dlid);
    return handle;
}

void datagram_retire_path(struct datagram_port *port, struct ibv_ah *path, uint32_t mark)
{
    struct retired_path *retired = path ? malloc(sizeof(*retired)) : NULL;

    if (retired) {
        *retired = (struct retired_path){.path = path, .mark = mark};
        STAILQ_INSERT_TAIL(&port->retired_paths, retired, in_queue);
    }
}

void datagram_destroy_retired_paths(struct datagram_port *port, uint32_t completed)
{
    struct retired_path *retired;

    while ((retired = STAILQ_FIRST(&port->retired_paths)) && (int32_t)(completed - retired->mark) >= 0) {
        STAILQ_REMOVE_HEAD(&port->retired_paths, in_queue);
        ibv_destroy_ah(retired->path);
        free(retired);
    }
}
