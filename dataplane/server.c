#include "server.h"

#include <signal.h>
#include <systemd/sd-daemon.h>

#include "base/clock.h"
#include "control/aside.h"
#include "control/background.h"
#include "control/events.h"
#include "control/watchdog.h"
#include "methods/adapters.h"
#include "methods/capture.h"
#include "methods/connections.h"
#include "methods/fabric.h"
#include "methods/groups.h"
#include "methods/link_reports.h"
#include "methods/links.h"
#include "methods/multicast.h"
#include "methods/netfilter.h"
#include "methods/peers.h"
#include "methods/ports.h"
#include "methods/report.h"
#include "methods/routing.h"
#include "methods/sflow.h"
#include "methods/sharing.h"
#include "methods/talkers.h"
#include "offload/start.h"
#include "offload/upkeep.h"
#include "packet/punt_queue.h"
#include "spread/ethernet_telling.h"
#include "spread/spread.h"
#include "spread/telling.h"
#include "tables/rcu.h"
#include "twin/twin.h"
#include "worker/worker.h"

enum {
    TICK_MICROSECONDS = 250000,
    LIVENESS_MILLISECONDS = 1000,
    PUNTS_PER_TURN = 256,
    TURN_MILLISECONDS = 20
};

/* This flag is used instead of sd_event_exit(), which would wait for a client that has stopped reading. */
static bool is_stopping;

static int on_signal(sd_event_source *source, const struct signalfd_siginfo *signal, void *unused)
{
    is_stopping = true;
    return 0;
}

static int dispatch(method *function, sd_varlink *client, sd_json_variant *parameters)
{
    struct call call = {.client = client, .parameters = parameters};

    if (function == add_link || function == remove_link || function == sweep)
        watchdog_allow_time();
    function(&call);
    rcu_reclaim();
    if (!call.is_deferred)
        call_finish(&call);
    return 0;
}

static void exit_soon(struct call *call)
{
    is_stopping = true;
}

/* This binds each varlink method, except Watch, to its function. Those are in methods/. */
#define METHODS(X) \
    X(Exit, exit_soon) \
    X(GetState, get_state) \
    X(GetLink, get_link) \
    X(GetCounters, get_counters) \
    X(TakeTopTalkers, take_top_talkers) \
    X(SetSampling, set_sampling) \
    X(TakeSamples, take_samples) \
    X(GetHints, get_hints) \
    X(GetDrops, get_drops) \
    X(StartCapture, start_capture) \
    X(ReadCapture, read_capture) \
    X(SetOptions, set_options) \
    X(SetSharing, set_sharing) \
    X(GetSharing, get_sharing) \
    X(SetNetfilter, set_netfilter) \
    X(SetProofs, set_proofs) \
    X(GetOffloads, get_offloads) \
    X(AddLink, add_link) \
    X(SetLink, set_link) \
    X(SetShares, set_shares) \
    X(RemoveLink, remove_link) \
    X(SetPause, set_pause) \
    X(InspectPort, inspect_port) \
    X(UseNextPort, use_next_port) \
    X(FindMember, find_member) \
    X(AddPort, add_port) \
    X(RemovePort, remove_port) \
    X(SetFabric, set_fabric) \
    X(ClearFabric, clear_fabric) \
    X(UpdateRoutes, update_routes) \
    X(UpdateNeighbours, update_neighbours) \
    X(Mark, mark) \
    X(Sweep, sweep) \
    X(TakeUsedNeighbours, take_used_neighbours) \
    X(FailNeighbour, fail_neighbour) \
    X(FailPeer, fail_peer) \
    X(SetPeer, set_peer) \
    X(RemovePeer, remove_peer) \
    X(TakeSenders, take_senders) \
    X(SetGroup, set_group) \
    X(RemoveGroup, remove_group) \
    X(SetListeners, set_listeners) \
    X(CreateConnection, create_connection) \
    X(StartConnection, start_connection) \
    X(UseConnection, use_connection) \
    X(CloseConnection, close_connection)

#define AS_CALLBACK(name, function) \
    static int on_##function(sd_varlink *client, sd_json_variant *parameters, \
                             sd_varlink_method_flags_t flags, void *unused) \
    { \
        return dispatch(function, client, parameters); \
    }
#define AS_BINDING(name, function) "appliance.dataplane." #name, on_##function,

METHODS(AS_CALLBACK)

static int on_watch(sd_varlink *client, sd_json_variant *parameters, sd_varlink_method_flags_t flags,
                    void *unused)
{
    if (!(flags & SD_VARLINK_METHOD_MORE))
        return sd_varlink_error(client, SD_VARLINK_ERROR_EXPECTED_MORE, NULL);
    watchers_add(client);
    if (failure_pending())
        call_finish(&(struct call){.client = client});
    return 0;
}

static void on_disconnect(sd_varlink_server *server, sd_varlink *client, void *unused)
{
    watchers_remove(client);
    captures_forget_client(client);
}

static void publish(const struct notice *notice)
{
    const char *link = links[notice->link].name;

    switch (notice->type) {
    case NOTICE_NEIGHBOUR_WANTED:
        EVENT_SEND("neighbour_wanted", JSON_STRING("link", link),
                   JSON_STRING("address", address_format(notice->address).text));
        break;
    case NOTICE_GROUP_WANTED:
        EVENT_SEND("group_wanted", JSON_STRING("link", link),
                   JSON_STRING("mgid", address_format(notice->address).text));
        break;
    case NOTICE_PATH_WANTED:
    case NOTICE_CONNECTION_WANTED:
        EVENT_SEND(notice->type == NOTICE_PATH_WANTED ? "path_wanted" : "connection_wanted",
                   JSON_STRING("link", link), JSON_STRING("mac", mac_text(&notice->mac).text));
        break;
    case NOTICE_CONNECTION_ESTABLISHED:
        EVENT_SEND("connection_established", JSON_NUMBER("id", notice->connection));
        break;
    case NOTICE_OFF_SEAT:
    case NOTICE_SENDS_ACROSS:
        spread_on_notice(notice);
        break;
    }
}

/* Feeds the watchdog once a second. It first waits for every worker, so a worker that hangs stops the
 * feeding. */
static void check_liveness(void)
{
    static uint64_t due;
    uint64_t now = rte_rdtsc();

    if (now < due)
        return;
    due = now + milliseconds(LIVENESS_MILLISECONDS);
    workers_refresh();
    watchdog_feed();
}

static bool publish_next_notice(void)
{
    struct notice notice;

    if (!punt_queue_take_notice(&notice))
        return false;
    publish(&notice);
    return true;
}

static bool write_next_packet(void)
{
    struct rte_mbuf *packet = punt_queue_take();

    if (packet)
        twin_write(packet);
    return packet != NULL;
}

/*
 * Takes steps until nothing is left, or the turn is over. A turn is short even on a busy CPU, so that a flood
 * toward the gateway keeps neither Linux's answers nor the control socket waiting.
 */
static void run_for_one_turn(bool (*step)(void))
{
    uint64_t end = rte_rdtsc() + milliseconds(TURN_MILLISECONDS);

    for (int left = PUNTS_PER_TURN; step();) {
        if (--left == 0 || rte_rdtsc() >= end) {
            punt_queue_signal();
            return;
        }
    }
}

/* Notices have a turn of their own, so that those caused by a scan do not delay the ARP of known hosts. */
static int on_punt_queue(sd_event_source *source, int descriptor, uint32_t events, void *unused)
{
    punt_queue_acknowledge();
    if (punt_queue_take_failure()) {
        connections_report_failures();
        fabric_repair();
    }
    run_for_one_turn(publish_next_notice);
    run_for_one_turn(write_next_packet);
    return 0;
}

static void on_memberships_changed(const struct link *link)
{
    EVENT_SEND("memberships_changed", JSON_STRING("link", link->name));
}

static void on_neighbour_stale(const struct link *bridge, union address address)
{
    EVENT_SEND("neighbour_stale", JSON_STRING("link", bridge->name),
               JSON_STRING("address", address_format(address).text));
}

static int on_tick(sd_event_source *source, uint64_t time, void *unused)
{
    links_poll();
    return sd_event_source_set_time_relative(source, TICK_MICROSECONDS);
}

static int listen_on(const char *path, sd_event *loop, sd_varlink_server **server)
{
    int error = sd_varlink_server_new(server, SD_VARLINK_SERVER_MYSELF_ONLY);

    if (error >= 0)
        error = sd_varlink_server_bind_method_many(*server, METHODS(AS_BINDING) "appliance.dataplane.Watch",
                                                   on_watch);
    if (error >= 0)
        error = sd_varlink_server_bind_disconnect(*server, on_disconnect);
    if (error >= 0)
        error = sd_varlink_server_listen_address(*server, path, 0600);
    if (error >= 0)
        error = sd_varlink_server_attach_event(*server, loop, 0);
    return error < 0 ? FAIL("cannot listen on %s: %s", path, strerror(-error)) : 0;
}

static int add_sources(sd_event *loop, sd_event_source **tick)
{
    if (sd_event_add_signal(loop, NULL, SIGTERM, on_signal, NULL) < 0 ||
        sd_event_add_signal(loop, NULL, SIGINT, on_signal, NULL) < 0 ||
        sd_event_add_io(loop, NULL, punt_queue_descriptor(), EPOLLIN, on_punt_queue, NULL) < 0 ||
        sd_event_add_time_relative(loop, tick, CLOCK_MONOTONIC, TICK_MICROSECONDS, 1000, on_tick, NULL) < 0 ||
        sd_event_source_set_enabled(*tick, SD_EVENT_ON) < 0)
        return FAIL("cannot set up the event loop");
    twins_init(loop, (struct twin_observer){
                         .peer_seen = peers_announce,
                         .memberships_changed = on_memberships_changed,
                         .report_heard = multicast_publish_report,
                         .neighbour_stale = on_neighbour_stale,
                         .bridge_changed = links_announce,
                         .packet_entering = offload_watch,
                         .packet_leaving = offload_consider,
                     });
    return offload_start_init(loop) ?: offload_upkeep_init(loop) ?: connections_init(loop) ?: telling_init(loop) ?: ethernet_telling_init(loop) ?: background_start(loop);
}

static int on_calls_waiting(sd_event_source *source, int descriptor, uint32_t events, void *unused)
{
    return 0;
}

/*
 * Varlink calls have an event loop of their own, and the two loops take turns. In a single loop, a client
 * with pending calls goes ahead of every other source, so during a scan the twins and the watchdog would wait
 * for seconds.
 */
static int take_turns(sd_event *loop, sd_event *calls)
{
    sd_event_source *calls_waiting;

    if (sd_event_add_io(loop, &calls_waiting, sd_event_get_fd(calls), EPOLLIN, on_calls_waiting, NULL) < 0)
        return FAIL("cannot set up the event loop");
    aside_init(loop, calls_waiting);
    while (!is_stopping) {
        int served = sd_event_run(calls, 0);

        if (served < 0 || sd_event_run(loop, served ? 0 : UINT64_MAX) < 0)
            return FAIL("the event loop has failed");
        check_liveness();
    }
    watchdog_allow_time();
    return 0;
}

int server_run(const char *socket_path)
{
    static sd_event *loop, *calls;
    static sd_event_source *tick;
    static sd_varlink_server *server;

    if (sd_event_new(&loop) < 0 || sd_event_new(&calls) < 0)
        return FAIL("cannot make an event loop");
    if (add_sources(loop, &tick) != 0 || listen_on(socket_path, calls, &server) != 0)
        return -1;
    sd_notify(0, "READY=1");
    return take_turns(loop, calls);
}
