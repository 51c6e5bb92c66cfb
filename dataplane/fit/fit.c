#include "fit/fit.h"

#include "capture/capture.h"
#include "fit/cut.h"
#include "fit/fragment.h"
#include "fit/merge.h"
#include "fit/mss.h"
#include "ip/hold.h"
#include "ip/icmp.h"
#include "ip/software_rss.h"
#include "ipoib/service_levels.h"
#include "packet/control.h"
#include "packet/inbox.h"
#include "packet/tcp_options.h"
#include "sharing/limit.h"

/* This comes after every check that could refuse the packet, so that an ICMP error quotes it unchanged. */
static void decrement_ttl(const struct rte_mbuf *packet, const struct headers *headers,
                          const struct egress *egress)
{
    if (!must_decrement_ttl(packet, egress->link))
        return;
    if (headers->is_ipv6) {
        headers->ipv6->hop_limits--;
        return;
    }

    any_uint32 *word = (any_uint32 *)&headers->ipv4->time_to_live;
    *word = ipv4_ttl_word_after_hop(*word);
}

static bool cutting_is_allowed(const struct rte_mbuf *packet, const struct headers *headers,
                               const struct egress *egress)
{
    struct endpoint source =
        packet_is_forwarded(packet) ? endpoint_at(packet_link(packet), headers->source) : egress->endpoint;

    return mss_mode_between(&source, &egress->endpoint) != MSS_OFF;
}

/* Returns the MTU, lowered to suit the MSS that the session's receiver really asked for. */
static uint32_t segment_limit(const struct headers *headers, const struct mss_session *session,
                              enum mss_direction direction, uint32_t mtu)
{
    uint32_t asked = session->mss[direction];

    return asked ? RTE_MIN(mtu, asked + headers_basic_size(headers)) : mtu;
}

/* Cuts or merges a TCP segment. Returns false, and leaves it with the caller, if neither applies. */
static bool fit_segment(struct rte_mbuf *packet, const struct headers *headers, const struct egress *egress)
{
    enum mss_direction direction = TO_PEER;
    struct mss_session *session = NULL;
    uint32_t limit = egress->endpoint.mtu;

    if (mss_sessions_exist() && mss_direction_of(packet, egress, &direction))
        session = mss_session_find(egress->link->vrf, headers, direction);
    if (session) {
        mss_session_refresh(session, headers, direction);
        limit = segment_limit(headers, session, direction, limit);
    }

    if (packet->pkt_len > limit) {
        /* A host whose MSS was raised relies on cutting, even if the mode has changed since. */
        if (!tcp_can_cut(packet, headers, limit) || !(session || cutting_is_allowed(packet, headers, egress)))
            return false;
        software_rss_mark_costly(packet, egress);
        decrement_ttl(packet, headers, egress);
        tcp_cut(packet, headers, limit, egress);
        return true;
    }
    /* Merge only toward a host on the link. A router's too-big could not make merged segments smaller. */
    if (!session || direction != FROM_PEER || !session->mss[FROM_PEER] || !egress->endpoint.is_on_link)
        return false;
    if (packet->pkt_len > headers->ip_size + headers->tcp_size)
        software_rss_mark_costly(packet, egress);
    decrement_ttl(packet, headers, egress);
    tcp_merge_or_send(packet, headers, session, limit, egress);
    return true;
}

static void adjust_syn(const struct rte_mbuf *syn, const struct headers *headers, const struct egress *egress)
{
    uint16_t asked = unlikely(capture_count > 0) ? tcp_mss(headers) : 0;

    mss_adjust(syn, headers, egress);
    if (asked && asked != tcp_mss(headers))
        TRACE(syn, "fit MSS changed from %u to %u", asked, tcp_mss(headers));
}

void fit_and_send(struct rte_mbuf *packet, const struct egress *egress)
{
    const struct link_rates *rates = egress->link->rates;
    struct headers headers;

    if (unlikely(rates) && !limit_leaving(packet, egress->link, rates))
        return;
    headers_parse(&headers, packet_data(packet), packet->data_len);
    bool is_syn = headers.tcp && headers.tcp->tcp_flags & RTE_TCP_SYN_FLAG;
    if (headers.tcp && !is_syn && fit_segment(packet, &headers, egress))
        return;

    bool fits = packet->pkt_len <= egress->endpoint.mtu;
    if (!fits && !ipv4_can_fragment(packet, &headers, egress->endpoint.mtu)) {
        icmp_refuse_too_big(packet, egress->endpoint.mtu);
        return;
    }
    if (is_syn)
        adjust_syn(packet, &headers, egress);
    decrement_ttl(packet, &headers, egress);
    if (!fits) {
        software_rss_mark_costly(packet, egress);
        ipv4_fragment(packet, &headers, egress->endpoint.mtu, egress);
        return;
    }
    bool is_forwarded = packet_is_forwarded(packet);
    counters.events[EVENT_forwarded] += egress_send(egress, packet) && is_forwarded;
}

/*
 * The gateway's control traffic does not wait behind a peer's backlog, but goes as a datagram if it fits into
 * one. Returns whether it may.
 */
static bool may_overtake(const struct rte_mbuf *packet, struct egress *egress)
{
    const struct peer_settings *settings = &egress->endpoint.settings;
    struct headers headers;

    if (!(packet->port & PACKET_FROM_TWIN) || !settings->path || !settings->port->up ||
        packet->pkt_len > RTE_MIN(egress->endpoint.mtu, (uint32_t)settings->datagram_mtu))
        return false;
    headers_parse(&headers, packet_data(packet), packet->data_len);
    if (!headers_are_control(&headers, packet->data_len) ||
        route_lookup(egress->link->vrf, headers.source)->type != ROUTE_LOCAL ||
        !send_queue_has_slot(datagram_own_sends(settings->port)))
        return false;
    egress->queue = datagram_own_sends(settings->port);
    return true;
}

void fit_and_send_to_peer(struct rte_mbuf *packet, struct egress *egress)
{
    struct peer *peer = egress->endpoint.peer;

    /* A peer may have got its worker while this one holds packets for it, and those must go first. */
    if (peer_is_elsewhere(peer) && hold_ahead(peer) == WAIT_NONE) {
        inbox_handoff(peer->worker, packet);
        return;
    }

    uint32_t length = RTE_MIN(packet->pkt_len, egress->endpoint.mtu);
    enum wait wait =
        hold_ahead(peer) ?: peer_choose_queue(peer, egress->endpoint.settings, length, &egress->queue);

    if (wait == WAIT_NONE && peer_has_held_packets(peer) && !send_queue_admits_backlog(egress->queue))
        wait = WAIT_QUEUE;
    if (wait == WAIT_QUEUE && egress->queue)
        turns_note_refusal(egress->queue);
    if (wait != WAIT_NONE && !(wait == WAIT_QUEUE && may_overtake(packet, egress))) {
        hold_for_peer(packet, peer, wait);
        return;
    }
    egress->target = peer_target(peer, egress->endpoint.settings);
    if (unlikely(egress->link->has_service_levels))
        egress->target.path = path_for_packet(egress->target.path, packet_data(packet));
    fit_and_send(packet, egress);
}
