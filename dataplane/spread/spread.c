#include "spread/spread.h"

#include "base/counters.h"
#include "framing/framing.h"
#include "framing/resolution.h"
#include "framing/translate.h"
#include "ipoib/datagram.h"
#include "spread/asking.h"
#include "spread/claims.h"
#include "spread/ethernet_telling.h"
#include "spread/shares.h"
#include "spread/telling.h"
#include "spread/told.h"

static bool parse(struct resolution *resolution, rte_be16_t type, void *bytes, size_t size)
{
    return is_resolution(type, bytes, size) && resolution_parse(resolution, type, bytes, size) &&
           resolution->mac && resolution->kind != RESOLUTION_REDIRECT;
}

static void note_told(struct peer *peer, union address address)
{
    if (claims_router_place(peer_link(peer), address) < 0)
        told_note(peer, address);
}

/* Returns the size of what is to be broadcast in place of this packet, or 0 for nothing. */
static size_t make_harmless(const struct link *link, const struct resolution *resolution, uint8_t *bytes,
                            size_t size, bool is_news)
{
    const union address sender = resolution->sender;

    /* A host that gets no link address from an advertisement solicits it. */
    if (resolution->kind == RESOLUTION_ROUTER)
        return resolution_remove_mac(resolution, bytes, size);
    /* Only its target learns from a solicitation, and is told its seat when it answers. */
    if (resolution->kind == RESOLUTION_REQUEST && !address_is_ipv4(sender))
        return size;
    if (resolution->kind == RESOLUTION_REQUEST) {
        asking_ask(link, sender, resolution->target);
        return 0;
    }
    tell_everyone(link, sender);
    /* A host across the bridge that our hosts already reach through us has not moved, as far as they can see.
     */
    return is_news || resolution->kind != RESOLUTION_ANNOUNCEMENT || LIST_EMPTY(told_of_address(link, sender))
               ? size
               : 0;
}

void spread_announce_shares(const struct link *link, union address address)
{
    if (link->kind == LINK_ETHERNET)
        ethernet_tell_everyone(link);
    else
        tell_everyone(link, address);
}

/* Returns whether the frame may be sent. An announcement to all is replaced by one to each of our own hosts.
 */
static bool keep_to_shares(const struct link *link, const struct rte_ether_hdr *frame, size_t size)
{
    uint8_t *bytes = (uint8_t *)(frame + 1);
    const size_t length = size - RTE_ETHER_HDR_LEN;
    struct resolution resolution;

    /* An answer without a link address counts too, as it would keep a host with the wrong gateway. */
    if (shares_addresses(link)->count == 0 || !is_resolution(frame->ether_type, bytes, length) ||
        !resolution_parse(&resolution, frame->ether_type, bytes, length) ||
        shares_allow(link, resolution.sender, &frame->dst_addr))
        return true;
    /* A router advertisement that names no link address draws no host to this gateway. */
    if (resolution.kind == RESOLUTION_ROUTER && !resolution.mac)
        return true;
    /* Linux solicits from the address to answer a packet for it. Only that packet's sender learns from this.
     */
    if (resolution.kind == RESOLUTION_REQUEST && !address_is_ipv4(resolution.sender))
        return true;
    if (resolution.kind == RESOLUTION_ANNOUNCEMENT && rte_is_multicast_ether_addr(&frame->dst_addr))
        spread_announce_shares(link, resolution.sender);
    else
        count(EVENT_left_to_owner);
    return false;
}

void spread_send(const struct link *link, const struct rte_ether_hdr *frame, size_t size, bool is_news)
{
    static struct {
        struct rte_ether_hdr header;
        uint8_t bytes[TRANSLATED_MAX];
    } copy;
    const size_t length = size - RTE_ETHER_HDR_LEN;
    struct resolution resolution;

    if (!keep_to_shares(link, frame, size))
        return;
    /* A bridge sends the same frame on its other members, so only a copy may be changed. */
    if (!link_is_spread(link) || size > sizeof(copy) || !memcpy(&copy, frame, size) ||
        !parse(&resolution, frame->ether_type, copy.bytes, length)) {
        frame_send(link, frame, size);
        return;
    }

    struct peer *peer = peer_by_mac(&frame->dst_addr);
    size_t left = length;
    if (resolution_is_probe(&resolution)) {
        if (address_is_ipv4(resolution.target))
            asking_note_probe(link, resolution.target);
    } else {
        claims_note_own(link, resolution.sender, resolution.kind == RESOLUTION_ANNOUNCEMENT);
        if (rte_is_multicast_ether_addr(&frame->dst_addr))
            left = make_harmless(link, &resolution, copy.bytes, length, is_news);
        else if (peer && peer_link(peer) == link)
            note_told(peer, resolution.sender);
    }
    if (left > 0)
        frame_send(link, &copy.header, RTE_ETHER_HDR_LEN + left);
}

bool spread_receive(struct rte_mbuf *packet)
{
    const struct link *link = packet_link(packet);
    struct resolution resolution;

    if (!link_is_spread(link) || !parse(&resolution, packet_ethernet_header(packet)->ether_type,
                                        packet_data(packet), packet->data_len))
        return true;

    struct peer *peer = peer_by_mac(resolution.mac);
    const bool is_reply = resolution.kind == RESOLUTION_REPLY, is_arp = address_is_ipv4(resolution.sender);
    if (resolution_is_probe(&resolution) && resolution.kind == RESOLUTION_REQUEST &&
        address_is_ipv4(resolution.target))
        asking_hear_probe(link, resolution.target);
    if (!peer || resolution_is_probe(&resolution))
        return true;
    claims_note_rival(link, resolution.sender);
    if (is_arp)
        peer->ipv4 = resolution.sender.words[3];
    if (is_reply && address_equal(resolution.target, NO_IPV4_ADDRESS)) {
        const bool is_taken = asking_take_answer(peer, resolution.sender);

        if (is_taken)
            rte_pktmbuf_free(packet);
        return !is_taken;
    }
    if (is_arp)
        asking_hear(peer, resolution.sender, is_reply);
    /* Whoever answers a request has learnt the address that it came from. */
    if (is_reply && claims_allow(link, resolution.target)) {
        note_told(peer, resolution.target);
        if (!is_arp)
            tell_now(peer, resolution.target);
    }
    return true;
}

void spread_follow_seat(struct peer *peer, struct peer_settings former)
{
    const struct peer_settings seat = peer_settings(peer);

    /* A host that we meet only now may be in a share that we have taken over. */
    if (!former.path)
        tell_shares(peer);
    /* A host keeps to datagrams, or to its connection, until it hears an address with the other flag. */
    if (seat.is_offered_connected != former.is_offered_connected)
        tell_everything(peer, true);
    if (!link_is_spread(peer_link(peer)) || (seat.port == former.port && seat.worker == former.worker))
        return;
    /*
     * Linux keeps only three packets while it looks up a path. To answer this probe it looks up the path to
     * its new port, before its traffic needs that.
     */
    if (seat.port != former.port && peer->has_had_seat && peer->ipv4)
        asking_probe(peer, address_from_ipv4(peer->ipv4));
    /* If its former port is dead, nothing would show that a host has missed the news. So that is repeated. */
    tell_everything(peer, peer->has_had_seat);
    peer->has_had_seat = true;
}

void spread_on_notice(const struct notice *notice)
{
    struct peer *peer = peer_by_mac(&notice->mac);

    if (peer && notice->type == NOTICE_OFF_SEAT)
        tell_again(peer, notice->address);
    else if (peer)
        note_told(peer, notice->address);
}
