#include "framing/framing.h"

#include "framing/observer.h"
#include "framing/ospf.h"
#include "framing/translate.h"
#include "ip/check.h"
#include "ipoib/own_address.h"
#include "packet/headers.h"
#include "packet/inbox.h"

/* An IPoIB packet has no source address, so its frame gets this MAC, which no peer has. Linux ignores it. */
static const struct rte_ether_addr anonymous = {{0x0a, 0, 0, 0, 0, 1}};

struct translator {
    const struct link *link;
    enum drop_reason failure;
    uint16_t source_lid;
};

static bool to_mac(void *context, const struct link_address *address, bool is_sender,
                   struct rte_ether_addr *mac)
{
    struct translator *translator = context;
    const struct link *link = translator->link;
    union address gid = address_from_ipv6(address->gid);
    uint32_t qpn = link_address_qpn(address);

    if (own_address_matches(link, address)) {
        *mac = link->mac;
        return true;
    }
    /* QPs 0 and 1 are reserved for the fabric's management. */
    if (qpn < 2 || qpn == MULTICAST_QPN || ipv6_is_multicast(gid))
        return false;

    struct peer *known = peer_find(link, gid, qpn);
    struct peer *peer = known || !is_sender ? known : peer_add(link, gid, qpn);
    if (!peer) {
        translator->failure = DROP_peer_table_full;
        return false;
    }
    uint16_t lid = translator->source_lid ?: peer->lid;
    if (is_sender && (!known || peer->flags != address->flags || peer->lid != lid)) {
        peer->lid = lid;
        peer->flags = address->flags;
        twin_observer.peer_seen(peer);
    }
    *mac = peer->mac;
    return true;
}

static bool to_link_address(void *context, const struct rte_ether_addr *mac, struct link_address *address)
{
    struct translator *translator = context;
    const struct peer *peer = peer_by_mac(mac);

    if (rte_is_same_ether_addr(mac, &translator->link->mac)) {
        *address = own_address_placeholder;
        return true;
    }
    if (!peer || peer_link(peer) != translator->link) {
        translator->failure = DROP_unknown_peer;
        return false;
    }
    *address = link_address_make(peer->flags, peer_qpn(peer), peer->key.address);
    return true;
}

/* Rewrites the packet in place if it is ARP or ND. Returns false if it has dropped the packet. */
static bool translate(struct rte_mbuf *packet, rte_be16_t type, enum translation direction)
{
    struct translator translator = {packet_link(packet), DROP_bad_resolution,
                                    direction == TO_ETHERNET ? *source_lid_of(packet_data(packet)) : 0};
    const struct address_map map = {to_mac, to_link_address, &translator};
    uint8_t translated[TRANSLATED_MAX];
    size_t size = 0;

    if (type == RTE_BE16(RTE_ETHER_TYPE_ARP)) {
        size = translate_arp(direction, packet_data(packet), packet->data_len, translated, &map);
    } else {
        struct headers headers;

        headers_parse(&headers, packet_data(packet), packet->data_len);
        if (!headers_are_nd(&headers, packet->data_len))
            return true;
        if (headers.ip_size == IPV6_HEADER && packet->nb_segs == 1)
            size = translate_nd(direction, headers.bytes, packet->data_len, translated, &map);
    }
    if (size == 0) {
        drop(packet, translator.failure);
        return false;
    }
    packet_truncate(packet, 0);
    return packet_append(packet, translated, size);
}

static struct rte_ether_addr ethernet_destination(const struct rte_mbuf *packet, rte_be16_t type)
{
    union address destination = ethertype_is_ip(type) ? ip_destination(packet_data(packet)) : NO_ADDRESS;

    return address_is_multicast(destination) || packet->port & PACKET_MULTICAST ? group_mac(destination)
                                                                                : packet_link(packet)->mac;
}

bool frame_receive(struct rte_mbuf *packet)
{
    rte_be16_t type = *(const rte_be16_t *)((const uint8_t *)packet_data(packet) - IPOIB_HEADER);

    if (packet->port & (PACKET_OWN_ERROR | PACKET_FOR_TWIN))
        type = ip_ethertype(packet_data(packet));
    else if (packet_link(packet)->kind != LINK_INFINIBAND)
        return true;
    else if (!translate(packet, type, TO_ETHERNET))
        return false;
    *packet_ethernet_header(packet) =
        (struct rte_ether_hdr){ethernet_destination(packet, type), anonymous, type};
    return true;
}

bool packet_is_membership(const struct rte_mbuf *packet)
{
    struct headers headers;

    if (!ethertype_is_ip(packet_ethernet_header(packet)->ether_type))
        return false;
    headers_parse(&headers, packet_data(packet), packet->data_len);
    return headers_are_membership(&headers, packet->data_len);
}

/*
 * Returns false if it has dropped the packet. IP from Linux is checked too, because a raw socket can put any
 * bytes on a twin.
 */
static bool prepare_for_link(struct rte_mbuf *packet, const struct link *link)
{
    rte_be16_t type = packet_ethernet_header(packet)->ether_type;
    bool is_ip = ethertype_is_ip(type);

    if (is_ip && !ip_check(packet, type))
        return false;
    if (is_ip)
        twin_observer.packet_leaving(packet);
    if (link->kind == LINK_ETHERNET)
        return true;
    if (!is_ip && type != RTE_BE16(RTE_ETHER_TYPE_ARP)) {
        drop(packet, DROP_unknown_protocol);
        return false;
    }
    /* Linux has no event for a change of memberships, but it does send an IGMP or MLD report. */
    if (packet_is_membership(packet))
        twin_observer.memberships_changed(link);
    return translate(packet, type, TO_IPOIB);
}

void frame_send(const struct link *link, const struct rte_ether_hdr *frame, size_t size)
{
    struct rte_mbuf *packet = packet_create(link->number | PACKET_FROM_TWIN);

    if (!packet || !packet_append(packet, frame + 1, size - RTE_ETHER_HDR_LEN)) {
        drop_buffer(packet, DROP_no_buffer,
                    &(struct dropped){.frame = frame, .size = size, .link = link, .is_leaving = true});
        return;
    }
    *packet_ethernet_header(packet) = *frame;
    if (prepare_for_link(packet, link)) {
        for (struct packet_list pieces = ospf_fit(packet); pieces.first;)
            inbox_put(link->poller, packet_list_take(&pieces));
        worker_wake(link->poller);
    }
}
