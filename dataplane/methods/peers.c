#include "methods/peers.h"

#include <rte_malloc.h>

#include "control/events.h"
#include "ip/hold.h"
#include "ipoib/service_levels.h"
#include "methods/paths.h"
#include "spread/spread.h"
#include "spread/telling.h"
#include "tables/changes.h"
#include "tables/neighbours.h"
#include "tables/rcu.h"
#include "worker/reseat.h"
#include "worker/worker.h"

static bool is_offered_connected(const struct peer_settings *settings)
{
    return settings && settings->is_offered_connected;
}

static struct peer_settings *swap_settings(struct peer *peer, struct peer_settings *settings)
{
    struct peer_settings *former = atomic_exchange(&peer->settings, settings);

    peer_link(peer)->fabric->offered_peers += is_offered_connected(settings) - is_offered_connected(former);
    changes_note_mac(&peer->mac);
    return former;
}

/* A peer's handles leave use in two steps, between which every worker must end its round. */
struct retiring {
    struct peer_settings *settings;
    struct level_paths *levels;
};

static struct retiring begin_retiring(struct peer_settings *settings)
{
    return (struct retiring){settings, level_paths_remove(settings->path)};
}

static void end_retiring(struct retiring former, const struct datagram_progress *progress)
{
    level_paths_retire(former.levels, former.settings->port, progress);
    datagram_retire_path(former.settings->port, former.settings->path, progress);
    rte_free(former.settings);
}

/* The workers also retry their held packets. */
static void replace_settings(struct peer *peer, struct peer_settings *settings)
{
    struct peer_settings *former = swap_settings(peer, settings);

    if (former) {
        const struct retiring retiring = begin_retiring(former);
        struct datagram_progress progress;

        paths_wait_for_workers(former->port, &progress);
        end_retiring(retiring, &progress);
    } else if (settings) {
        workers_release_peer(peer);
    }
}

static struct hex_text link_address_text(const struct peer *peer)
{
    struct link_address address = link_address_make(peer->flags, peer_qpn(peer), peer->key.address);
    struct hex_text formatted;

    hex_format((const uint8_t *)&address, sizeof(address), formatted.text);
    return formatted;
}

#define PEER_FIELDS(peer) \
    JSON_STRING("link", peer_link(peer)->name), JSON_STRING("mac", mac_text(&(peer)->mac).text), \
        JSON_STRING("link_address", link_address_text(peer).text)

void peers_announce(const struct peer *peer)
{
    EVENT_SEND("peer_seen", PEER_FIELDS(peer), JSON_NUMBER("lid", peer->lid));
}

sd_json_variant *peers_describe(void)
{
    sd_json_variant *list = NULL;

    INDEX_FOREACH (peer, peer, &peers) {
        const struct peer_settings seat = peer_settings(peer);

        sd_json_variant_append_arraybo(
            &list, PEER_FIELDS(peer),
            SD_JSON_BUILD_PAIR_CONDITION(!!seat.path, "slot",
                                         SD_JSON_BUILD_UNSIGNED(seat.path ? seat.port->slot : 0)),
            SD_JSON_BUILD_PAIR_CONDITION(!!seat.path, "worker", SD_JSON_BUILD_UNSIGNED(seat.worker)),
            SD_JSON_BUILD_PAIR_CONDITION(!!peer->saved_state, "saved_state",
                                         SD_JSON_BUILD_STRING(peer->saved_state)));
    }
    return list;
}

/*
 * A peer that offers connected mode gets its worker even in datagram mode, so that a later change of mode
 * does not move it between workers. While it has a connection, it stays with that connection's worker.
 */
static void choose_worker(struct peer *peer, const struct peer_settings *settings)
{
    if (!peer->connection &&
        (peer->worker != ANY_WORKER || peer->flags & OFFERS_CONNECTED || settings->mode != PEER_DATAGRAM))
        peer->worker = settings->worker;
}

static struct datagram_port *port_of(const struct peer *peer, unsigned slot)
{
    struct datagram_port *port = peer ? peer_link(peer)->fabric->ports[slot] : NULL;

    if (peer && !port)
        failure_set("%s has no port in slot %u", peer_link(peer)->name, slot);
    return port;
}

/* Returns whether any DSCP has a level. */
static bool read_service_levels(sd_json_variant *parameters, uint8_t levels[DSCP_COUNT])
{
    sd_json_variant *list = parameter_list(parameters, "service_levels");
    const size_t count = list ? sd_json_variant_elements(list) : 0;

    memset(levels, LEVEL_OF_PATH, DSCP_COUNT);
    for (size_t i = 0; i < count; i++) {
        sd_json_variant *entry = sd_json_variant_by_index(list, i);

        levels[parameter_number(entry, "dscp", 0, DSCP_COUNT - 1)] =
            parameter_number(entry, "to", 0, SERVICE_LEVELS - 1);
    }
    return count > 0;
}

void set_peer(struct call *call)
{
    static const char *const modes[] = {
        [PEER_DATAGRAM] = "datagram", [PEER_ON_DEMAND] = "on_demand", [PEER_CONNECTED] = "connected", NULL};
    struct path path = parameter_path(call->parameters);
    const char *saved_state = parameter_saved_state(call->parameters);
    struct peer *peer = parameter_peer(call->parameters);
    uint8_t levels[DSCP_COUNT];
    const bool has_levels = read_service_levels(call->parameters, levels);
    struct peer_settings wanted = {
        .port = port_of(peer, parameter_slot(call->parameters)),
        .worker = parameter_worker(call->parameters),
        .mode = parameter_choice(call->parameters, "mode", modes),
        .datagram_mtu = parameter_number(call->parameters, "datagram_mtu", MTU_MIN, DATAGRAM_MTU_MAX),
        .connected_mtu = parameter_number(call->parameters, "connected_mtu", MTU_MIN, CONNECTED_MTU_MAX),
        .is_offered_connected = parameter_is_true(call->parameters, "offer_connected"),
    };

    wanted.path = peer && !failure_pending() ? datagram_create_path(wanted.port, &path) : NULL;
    if (!wanted.path)
        return;

    struct peer_settings *settings = rte_malloc("peer", sizeof(*settings), 0);
    if (!settings)
        failure_set("no hugepage memory is left");
    if (!settings || (has_levels && level_paths_add(wanted.port, wanted.path, path, levels) != 0)) {
        rte_free(settings);
        ibv_destroy_ah(wanted.path);
        return;
    }

    const struct peer_settings former = peer_settings(peer);
    if (former.port == wanted.port && former.worker != wanted.worker && wanted.port->up)
        reseat_begin(wanted.port, peer->lid ?: path.dlid, former.worker, wanted.worker);
    *settings = wanted;
    choose_worker(peer, settings);
    replace_settings(peer, settings);
    peer_set_saved_state(peer, saved_state);
    spread_follow_seat(peer, former);
}

static void fail_waiting(void *peer)
{
    hold_fail_peer(peer, DROP_no_path);
}

void fail_peer(struct call *call)
{
    struct peer *peer = parameter_peer(call->parameters);

    if (peer)
        workers_visit(fail_waiting, peer);
}

static void remove_neighbours_of(const struct peer *peer)
{
    if (peer->neighbour_count > 0)
        INDEX_FOREACH (neighbour, neighbour, &neighbours)
            if (neighbour->peer == peer)
                neighbour_remove(neighbour);
}

void remove_peer(struct call *call)
{
    struct rte_ether_addr mac = parameter_mac(call->parameters);
    struct peer *peer = peer_by_mac(&mac);

    if (!peer)
        return;
    if (peer->connection) {
        failure_set("the peer's connection is still open");
        return;
    }
    /* The peer leaves the tables first, so that no new packet can be held for it. */
    remove_neighbours_of(peer);
    telling_forget_peer(peer);
    peer_unlist(peer);
    workers_visit(fail_waiting, peer);
    replace_settings(peer, NULL);
    rte_free(peer);
}

void peers_remove_link(const struct link *link)
{
    neighbours_remove_link(link);
    INDEX_FOREACH (peer, peer, &peers) {
        if (peer_link(peer) == link) {
            telling_forget_peer(peer);
            peer_unlist(peer);
            rcu_retire(peer, rte_free);
        }
    }
}

void peers_forget_port(struct datagram_port *port)
{
    static struct retiring former[PEER_MAX];
    struct datagram_progress progress;
    unsigned count = 0;

    INDEX_FOREACH (peer, peer, &peers) {
        if (peer_settings(peer).port == port) {
            former[count++] = begin_retiring(swap_settings(peer, NULL));
            peer_set_saved_state(peer, NULL);
        }
    }
    paths_wait_for_workers(port, &progress);
    for (unsigned i = 0; i < count; i++)
        end_retiring(former[i], &progress);
}

void take_senders(struct call *call)
{
    const unsigned worker = parameter_worker(call->parameters);
    AUTO_JSON list = NULL;

    INDEX_FOREACH (peer, peer, &peers)
        if (peer->settings && peer->settings->worker == worker && peer->datagrams > 0)
            sd_json_variant_append_arraybo(&list, JSON_STRING("mac", mac_text(&peer->mac).text),
                                           JSON_NUMBER("datagrams", atomic_exchange(&peer->datagrams, 0)));
    sd_json_buildo(&call->reply, JSON_LIST("peers", list));
}
