#include "fit/mss.h"

#include "fit/ecn.h"
#include "packet/punt_queue.h"
#include "packet/tcp_options.h"

/* Below this, one jumbo segment would make an unreasonable number of pieces. */
enum { TRANSLATED_MSS_MIN = 536 };

enum mss_mode default_mss_mode = MSS_CLAMP;

enum mss_mode mss_mode_between(const struct end *source, const struct end *destination)
{
    enum mss_mode mode = RTE_MIN(source->mss, destination->mss);

    return mode == MSS_UNSET ? default_mss_mode : mode;
}

bool mss_flow_direction(const struct rte_mbuf *packet, const struct exit *exit,
                        enum flow_direction *direction)
{
    *direction = exit->link->kind == LINK_INFINIBAND ? TO_PEER : FROM_PEER;
    return packet_is_forwarded(packet) && packet_link(packet)->kind != exit->link->kind;
}

static uint16_t mss_for(const struct headers *headers, uint32_t mtu)
{
    return mtu - headers_basic_size(headers);
}

static void clamp(const struct headers *headers, uint32_t mtu)
{
    if (tcp_confine_mss(headers, 0, mss_for(headers, mtu)))
        count(EVENT_mss_clamped);
}

/* A peer that offers more than UD carries is about to be sent that much, so connect while TCP does. */
static void connect_early(const struct headers *headers, const struct peer *peer)
{
    if (peer && peer->mode == PEER_ON_DEMAND && !peer->connection &&
        tcp_mss(headers) > mss_for(headers, peer->datagram_mtu))
        handover_notice((struct notice){
            .type = NOTICE_CONNECTION_WANTED, .link = peer_link(peer)->number, .mac = peer->mac});
}

/* The flow in which the SYN's MSS has been recorded, or NULL if it is not to be translated. */
static struct flow *record(const struct headers *headers, const struct exit *exit,
                           enum flow_direction direction, bool is_wanted)
{
    struct flow *flow = flows_exist() ? flow_find(exit->link->vrf, headers, direction) : NULL;

    if (!is_wanted) {
        if (flow)
            flow_remove(flow);
        return NULL;
    }
    /* A SYN-ACK whose SYN we did not see has another way back, on which nobody would cut. */
    if (!flow && !(headers->tcp->tcp_flags & RTE_TCP_ACK_FLAG)) {
        flow = flow_add(exit->link->vrf, headers, direction);
        if (!flow)
            count(EVENT_flow_table_full);
    }
    if (flow) {
        flow->mss[flow_reverse(direction)] = tcp_mss(headers);
        flow_note_segment(flow, headers, direction);
    }
    return flow;
}

/* Whether the peer's SYN should offer the host its own full MSS in place of the peer's. */
static bool gains_by_raising(const struct headers *headers, const struct end *peer, const struct end *host)
{
    uint16_t asked = tcp_mss(headers);

    return asked >= TRANSLATED_MSS_MIN &&
           RTE_MIN(asked, mss_for(headers, peer->mtu)) < mss_for(headers, host->mtu);
}

/* Returns whether the MSS is settled; otherwise it is still to be clamped. */
static bool translate(const struct headers *headers, const struct end *source, const struct exit *exit,
                      enum flow_direction direction, enum mss_mode mode)
{
    const struct end *peer = direction == TO_PEER ? &exit->end : source;
    bool is_wanted = mode == MSS_TRANSLATE && peer->is_on_link &&
                     (direction == TO_PEER || gains_by_raising(headers, peer, &exit->end));

    if (!record(headers, exit, direction, is_wanted) || direction == TO_PEER)
        return false;

    uint16_t asked = tcp_mss(headers), full = mss_for(headers, exit->end.mtu);
    if (tcp_confine_mss(headers, full, full))
        count(asked < full ? EVENT_mss_raised : EVENT_mss_clamped);
    return true;
}

static struct end source_of(const struct rte_mbuf *syn, const struct headers *headers)
{
    if (packet_is_forwarded(syn))
        return end_at(packet_link(syn), headers->source);
    return (struct end){.mtu = UINT16_MAX, .mss = MSS_UNSET};
}

void mss_adjust(const struct rte_mbuf *syn, const struct headers *headers, const struct exit *exit)
{
    struct end source = source_of(syn, headers);
    enum mss_mode mode = tcp_is_signed(headers) ? MSS_OFF : mss_mode_between(&source, &exit->end);
    enum flow_direction direction;
    bool is_settled =
        mss_flow_direction(syn, exit, &direction) && translate(headers, &source, exit, direction, mode);

    ecn_note_handshake(headers);
    if (!is_settled && mode != MSS_OFF)
        clamp(headers, RTE_MIN(source.mtu, exit->end.mtu));
    if (!is_settled)
        connect_early(headers, source.peer);
}

void mss_adjust_for_twin(const struct rte_mbuf *syn, const struct headers *headers)
{
    struct end source = source_of(syn, headers);

    ecn_note_handshake(headers);
    if (mss_mode_between(&source, &source) != MSS_OFF && !tcp_is_signed(headers))
        clamp(headers, source.mtu);
}
