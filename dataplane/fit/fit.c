#include "fit/fit.h"

#include "capture/capture.h"
#include "fit/cut.h"
#include "fit/fragment.h"
#include "fit/merge.h"
#include "fit/mss.h"
#include "ip/hold.h"
#include "ip/icmp.h"
#include "ip/software_rss.h"
#include "packet/inbox.h"
#include "packet/tcp_options.h"

/* Last of all, so that an ICMP error quotes the packet as it came. */
static void count_hop(const struct rte_mbuf *packet, const struct headers *headers, const struct exit *exit)
{
    if (!counts_a_hop(packet, exit->link))
        return;
    if (headers->is_ipv6)
        headers->ipv6->hop_limits--;
    else
        ipv4_count_hop(headers->ipv4);
}

static bool cutting_is_allowed(const struct rte_mbuf *packet, const struct headers *headers,
                               const struct exit *exit)
{
    struct end source =
        packet_is_forwarded(packet) ? end_at(packet_link(packet), headers->source) : exit->end;

    return mss_mode_between(&source, &exit->end) != MSS_OFF;
}

/* The MTU, lowered to what the receiver of a translated flow asked for. */
static uint32_t segment_limit(const struct headers *headers, const struct flow *flow,
                              enum flow_direction direction, uint32_t mtu)
{
    uint32_t asked = flow->mss[direction];

    return asked ? RTE_MIN(mtu, asked + headers_basic_size(headers)) : mtu;
}

/* Takes the segment if it is cut, or is one that may be merged. */
static bool fit_segment(struct rte_mbuf *packet, const struct headers *headers, const struct exit *exit)
{
    enum flow_direction direction = TO_PEER;
    struct flow *flow = NULL;
    uint32_t limit = exit->end.mtu;

    if (flows_exist() && mss_flow_direction(packet, exit, &direction))
        flow = flow_find(exit->link->vrf, headers, direction);
    if (flow) {
        flow_note_segment(flow, headers, direction);
        limit = segment_limit(headers, flow, direction, limit);
    }

    if (packet->pkt_len > limit) {
        /* A translated flow's host relies on our cutting, whatever the mode has become since. */
        if (!tcp_can_cut(packet, headers, limit) || !(flow || cutting_is_allowed(packet, headers, exit)))
            return false;
        spread_note_costly(packet, exit);
        count_hop(packet, headers, exit);
        tcp_cut(packet, headers, limit, exit);
        return true;
    }
    /* Too-big cannot shrink what we merged, so no router may follow. */
    if (!flow || direction != FROM_PEER || !flow->mss[FROM_PEER] || !exit->end.is_on_link)
        return false;
    if (packet->pkt_len > headers->ip_size + headers->tcp_size)
        spread_note_costly(packet, exit);
    count_hop(packet, headers, exit);
    tcp_merge_or_send(packet, headers, flow, limit, exit);
    return true;
}

static void adjust_syn(const struct rte_mbuf *syn, const struct headers *headers, const struct exit *exit)
{
    uint16_t asked = unlikely(tap_count > 0) ? tcp_mss(headers) : 0;

    mss_adjust(syn, headers, exit);
    if (asked && asked != tcp_mss(headers))
        TRACE(syn, "fit MSS changed from %u to %u", asked, tcp_mss(headers));
}

void fit_and_send(struct rte_mbuf *packet, const struct exit *exit)
{
    struct headers headers;

    headers_parse(&headers, packet_data(packet), packet->data_len);
    bool is_syn = headers.tcp && headers.tcp->tcp_flags & RTE_TCP_SYN_FLAG;
    if (headers.tcp && !is_syn && fit_segment(packet, &headers, exit))
        return;

    bool fits = packet->pkt_len <= exit->end.mtu;
    if (!fits && !ipv4_can_fragment(packet, &headers, exit->end.mtu)) {
        icmp_refuse_too_big(packet, exit->end.mtu);
        return;
    }
    if (is_syn)
        adjust_syn(packet, &headers, exit);
    count_hop(packet, &headers, exit);
    if (!fits) {
        spread_note_costly(packet, exit);
        ipv4_fragment(packet, &headers, exit->end.mtu, exit);
        return;
    }
    bool is_forwarded = packet_is_forwarded(packet);
    counters.events[EVENT_forwarded] += exit_send(exit, packet) && is_forwarded;
}

void fit_and_send_to_peer(struct rte_mbuf *packet, struct exit *exit)
{
    struct peer *peer = exit->end.peer;

    if (peer_is_elsewhere(peer)) {
        inbox_hand_on(peer->worker, packet);
        return;
    }

    uint32_t length = RTE_MIN(packet->pkt_len, exit->end.mtu);
    enum wait wait = hold_ahead(peer) ?: peer_choose_queue(peer, exit->link, length, &exit->queue);

    if (wait == WAIT_NONE && holds_include(peer) && !send_queue_admits_backlog(exit->queue))
        wait = WAIT_QUEUE;
    if (wait != WAIT_NONE) {
        hold_for_peer(packet, peer, wait);
        return;
    }
    exit->target = peer_target(peer, exit->link);
    fit_and_send(packet, exit);
}
