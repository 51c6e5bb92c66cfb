#include "methods/fabric.h"

#include "base/log.h"
#include "control/events.h"
#include "control/watchdog.h"
#include "ip/hold.h"
#include "methods/groups.h"
#include "methods/peers.h"
#include "twin/twin.h"
#include "worker/reseat.h"
#include "worker/worker.h"

struct port_settings {
    union address gid, broadcast;
    uint32_t qkey;
    uint16_t pkey_index;
};

static void set_up(struct datagram_port *port, bool up)
{
    bool is_any_up = false;

    port->up = up;
    PORT_FOREACH (each, port->link)
        is_any_up |= each->up;
    port->link->up = is_any_up;
    workers_reconsider_link(port->link);
}

static void abandon(void *argument)
{
    struct datagram_port *port = argument;

    send_queue_abandon(datagram_own_sends(port));
    datagram_own_sends(port)->failure = IBV_WC_SUCCESS;
    if (!port->link->up)
        holds_fail_link(port->link);
}

static void stop_queue_pairs(struct datagram_port *port)
{
    const bool was_up = port->up;

    reseat_end();
    set_up(port, false);
    if (was_up && datagram_shares_rings(port)) {
        datagram_halt(port);
        workers_drain_rings(port);
    }
    datagram_stop(port);
    workers_visit(abandon, port);
}

/* The queue pairs are reset first if one has failed, or if a setting that only a reset can change has. */
static void apply(struct datagram_port *port, struct port_settings wanted)
{
    struct fabric *fabric = port->link->fabric;

    if (port->up &&
        (datagram_failure(port) || port->pkey_index != wanted.pkey_index ||
         !address_equal(port->gid, wanted.gid) || !address_equal(fabric->broadcast, wanted.broadcast)))
        stop_queue_pairs(port);
    if (!port->link->up)
        fabric->broadcast = wanted.broadcast;
    if (!port->up) {
        port->gid = wanted.gid;
        port->pkey_index = wanted.pkey_index;
        datagram_start(port, wanted.qkey);
    } else if (port->qkey != wanted.qkey) {
        datagram_change_qkey(port, wanted.qkey);
    }
    if (!failure_pending()) {
        fabric->qkey = port->qkey = wanted.qkey;
        set_up(port, true);
    }
    twin_set_carrier(port->link, port->link->up);
}

static void check(const struct datagram_port *port, const struct port_settings *wanted)
{
    if (port->adapter->has_failed)
        failure_set("the adapter %s has failed", port->adapter->name);
    PORT_FOREACH (other, port->link)
        if (other != port && other->up && !address_equal(port->link->fabric->broadcast, wanted->broadcast))
            failure_set("another port of %s is up in another partition", port->link->name);
}

void set_fabric(struct call *call)
{
    struct datagram_port *port = parameter_infiniband_port(call->parameters);
    const struct port_settings wanted = {
        .gid = parameter_address(call->parameters, "gid"),
        .broadcast = parameter_address(call->parameters, "broadcast"),
        .qkey = parameter_number(call->parameters, "qkey", 0, UINT32_MAX),
        .pkey_index = parameter_number(call->parameters, "pkey_index", 0, UINT16_MAX),
    };
    const uint16_t mtu = parameter_number(call->parameters, "datagram_mtu", MTU_MIN, DATAGRAM_MTU_MAX);
    const bool offers_connected = parameter_boolean(call->parameters, "offer_connected");
    const char *saved_state = parameter_saved_state(call->parameters);

    if (port)
        check(port, &wanted);
    if (!port || failure_pending())
        return;
    port->link->fabric->mtu = mtu;
    port->link->fabric->offers_connected = offers_connected;
    apply(port, wanted);
    if (!failure_pending())
        snprintf(port->saved_state, sizeof(port->saved_state), "%s", saved_state ?: "");
}

void fabric_clear(struct datagram_port *port)
{
    watchdog_allow_time();
    stop_queue_pairs(port);
    twin_set_carrier(port->link, port->link->up);
    groups_forget_port(port);
    peers_forget_port(port);
}

void clear_fabric(struct call *call)
{
    struct datagram_port *port = parameter_infiniband_port(call->parameters);

    if (port)
        fabric_clear(port);
}

void fabric_fail(struct datagram_port *port, const char *reason)
{
    LOG_LINE(SD_ERR, "%s: %s/%u has failed: %s", port->link->name, port->adapter->name, port->number, reason);
    fabric_clear(port);
    EVENT_SEND("port_failed", JSON_STRING("link", port->link->name), JSON_NUMBER("slot", port->slot),
               JSON_STRING("reason", reason));
}

void fabric_repair(void)
{
    ALL_PORTS_FOREACH (port) {
        if (!port->up || !datagram_failure(port))
            continue;
        LOG_LINE(SD_WARNING, "%s: restarting the UD queue pair after: %s", port->link->name,
                 ibv_wc_status_str(datagram_failure(port)));
        count(EVENT_datagram_queue_resets);
        apply(port,
              (struct port_settings){port->gid, port->link->fabric->broadcast, port->qkey, port->pkey_index});
        if (failure_pending())
            fabric_fail(port, failure_text());
        failure_clear();
    }
}
