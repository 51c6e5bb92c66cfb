#include "fit/mss.h"

#include "fit/ecn.h"
#include "packet/punt_queue.h"
#include "packet/tcp_options.h"

/* A smaller MSS is not raised, because one jumbo segment would be cut into too many pieces. */
enum { TRANSLATED_MSS_MIN = 536 };

_Atomic enum mss_mode default_mss_mode = MSS_CLAMP;

enum mss_mode mss_mode_between(const struct endpoint *source, const struct endpoint *destination)
{
    /* These are the modes and not the sizes. Off wins over clamp, and clamp over translate. */
    enum mss_mode mode = RTE_MIN(source->mss, destination->mss);

    return mode == MSS_UNSET ? default_mss_mode : mode;
}

bool mss_direction_of(const struct rte_mbuf *packet, const struct egress *egress,
                      enum mss_direction *direction)
{
    *direction = egress->link->kind == LINK_INFINIBAND ? TO_PEER : FROM_PEER;
    return packet_is_forwarded(packet) && packet_link(packet)->kind != egress->link->kind;
}

static uint16_t mss_for(const struct headers *headers, uint32_t mtu)
{
    return mtu - headers_basic_size(headers);
}

/* Lowers the SYN's MSS, if necessary, so that a full segment fits `mtu`. */
static void clamp(const struct headers *headers, uint32_t mtu)
{
    if (tcp_clamp_mss(headers, 0, mss_for(headers, mtu)))
        count(EVENT_mss_clamped);
}

/*
 * A peer whose SYN offers more than UD can carry will soon be sent that much. This asks for its connection
 * now, so that it opens during TCP's handshake.
 */
static void connect_early(const struct headers *headers, const struct endpoint *source)
{
    const struct peer *peer = source->peer;

    if (peer && source->settings.mode == PEER_ON_DEMAND && !peer->connection &&
        tcp_mss(headers) > mss_for(headers, source->settings.datagram_mtu))
        punt_queue_notify((struct notice){.type = NOTICE_CONNECTION_WANTED,
                                          .link = peer_link(peer)->number,
                                          .vrf = peer_link(peer)->vrf->number,
                                          .mac = peer->mac});
}

/* Stores the SYN's MSS in its session, and returns that. Returns NULL if the MSS is not to be translated. */
static struct mss_session *record_session(const struct headers *headers, const struct egress *egress,
                                          enum mss_direction direction, bool is_wanted)
{
    struct mss_session *session =
        mss_sessions_exist() ? mss_session_find(egress->link->vrf, headers, direction) : NULL;

    if (!is_wanted) {
        if (session)
            mss_session_remove(session);
        return NULL;
    }
    /*
     * Only a SYN opens a session. If just the SYN-ACK passes here, the other direction takes another route,
     * on which nothing would cut its segments.
     */
    if (!session && !(headers->tcp->tcp_flags & RTE_TCP_ACK_FLAG)) {
        session = mss_session_add(egress->link->vrf, headers, direction);
        if (!session)
            count(EVENT_flow_table_full);
    }
    if (session) {
        session->mss[mss_direction_reverse(direction)] = tcp_mss(headers);
        mss_session_refresh(session, headers, direction);
    }
    return session;
}

/* Returns whether the host could send larger segments if the peer's SYN offered it its own full MSS. */
static bool gains_by_raising(const struct headers *headers, const struct endpoint *peer,
                             const struct endpoint *host)
{
    uint16_t asked = tcp_mss(headers);

    return asked >= TRANSLATED_MSS_MIN &&
           RTE_MIN(asked, mss_for(headers, peer->mtu)) < mss_for(headers, host->mtu);
}

/* Returns true if it has set the MSS. Otherwise the caller still has to clamp it. */
static bool translate(const struct headers *headers, const struct endpoint *source,
                      const struct egress *egress, enum mss_direction direction, enum mss_mode mode)
{
    const struct endpoint *peer = direction == TO_PEER ? &egress->endpoint : source;
    bool is_wanted = mode == MSS_TRANSLATE && peer->is_on_link &&
                     (direction == TO_PEER || gains_by_raising(headers, peer, &egress->endpoint));

    if (!record_session(headers, egress, direction, is_wanted) || direction == TO_PEER)
        return false;

    uint16_t asked = tcp_mss(headers), full = mss_for(headers, egress->endpoint.mtu);
    if (tcp_clamp_mss(headers, full, full))
        count(asked < full ? EVENT_mss_raised : EVENT_mss_clamped);
    return true;
}

static struct endpoint source_of(const struct rte_mbuf *syn, const struct headers *headers)
{
    if (packet_is_forwarded(syn))
        return endpoint_at(packet_link(syn), headers->source);
    return (struct endpoint){.mtu = UINT16_MAX, .mss = MSS_UNSET};
}

static void clamp_between(const struct headers *headers, const struct endpoint *source,
                          const struct endpoint *destination)
{
    if (mss_mode_between(source, destination) != MSS_OFF && !tcp_is_signed(headers))
        clamp(headers, RTE_MIN(source->mtu, destination->mtu));
    connect_early(headers, source);
}

void mss_adjust(const struct rte_mbuf *syn, const struct headers *headers, const struct egress *egress)
{
    struct endpoint source = source_of(syn, headers);
    enum mss_mode mode = tcp_is_signed(headers) ? MSS_OFF : mss_mode_between(&source, &egress->endpoint);
    enum mss_direction direction;

    ecn_note_handshake(headers);
    if (!mss_direction_of(syn, egress, &direction) || !translate(headers, &source, egress, direction, mode))
        clamp_between(headers, &source, &egress->endpoint);
}

bool mss_clamp(const struct headers *headers, const struct endpoint *source, uint32_t mtu, enum mss_mode mode)
{
    const struct endpoint destination = {.mtu = mtu, .mss = mode};

    if (mss_mode_between(source, &destination) == MSS_TRANSLATE)
        return false;
    ecn_note_handshake(headers);
    clamp_between(headers, source, &destination);
    return true;
}

void mss_adjust_for_twin(const struct rte_mbuf *syn, const struct headers *headers)
{
    struct endpoint source = source_of(syn, headers);

    ecn_note_handshake(headers);
    if (mss_mode_between(&source, &source) != MSS_OFF && !tcp_is_signed(headers))
        clamp(headers, source.mtu);
}
