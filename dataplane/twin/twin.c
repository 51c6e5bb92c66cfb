#include "twin/twin.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/failure.h"
#include "base/headers.h"
#include "base/inbox.h"
#include "ip/check.h"
#include "ipoib/datagram.h"
#include "twin/translate.h"

enum { READS_PER_TURN = 64, MLD2_LISTENER_REPORT = 143 };

/* IPoIB packets do not say who sent them, and Linux does not ask. No peer has this MAC. */
static const struct rte_ether_addr anonymous = {{0x0a, 0, 0, 0, 0, 1}};

static sd_event *event_loop;
static struct twin_observer observer;
static sd_event_source *twins[LINK_MAX];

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

    if (qpn == link->datagram->receiver->qp->qp_num && address_equal(gid, link->datagram->fabric.gid)) {
        *mac = link->mac;
        return true;
    }
    /* QPs 0 and 1 are the fabric's management. */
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
        observer.peer_seen(peer);
    }
    *mac = peer->mac;
    return true;
}

static bool to_link_address(void *context, const struct rte_ether_addr *mac, struct link_address *address)
{
    struct translator *translator = context;
    const struct peer *peer = peer_by_mac(mac);

    if (rte_is_same_ether_addr(mac, &translator->link->mac)) {
        *address = datagram_address(translator->link->datagram);
        return true;
    }
    if (!peer || peer_link(peer) != translator->link) {
        translator->failure = DROP_unknown_peer;
        return false;
    }
    *address = link_address_make(peer->flags, peer_qpn(peer), peer->key.address);
    return true;
}

/* Rewrites ARP and ND in place. Returns whether the packet goes on; otherwise it has been dropped. */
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
    const uint8_t *ip = packet_data(packet);
    const uint8_t *ipv4 = ip + offsetof(struct rte_ipv4_hdr, dst_addr);
    const uint8_t *ipv6 = ip + offsetof(struct rte_ipv6_hdr, dst_addr);

    if (type == RTE_BE16(RTE_ETHER_TYPE_IPV4) && ipv4[0] >> 4 == 0xe)
        return (struct rte_ether_addr){{0x01, 0x00, 0x5e, ipv4[1] & 0x7f, ipv4[2], ipv4[3]}};
    if (type == RTE_BE16(RTE_ETHER_TYPE_IPV6) && ipv6[0] == 0xff)
        return (struct rte_ether_addr){{0x33, 0x33, ipv6[12], ipv6[13], ipv6[14], ipv6[15]}};
    if (packet->port & PACKET_MULTICAST)
        return (struct rte_ether_addr){{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}};
    return packet_link(packet)->mac;
}

/* For a packet that did not come in an Ethernet frame. Returns whether it goes on. */
static bool give_ethernet_header(struct rte_mbuf *packet)
{
    rte_be16_t type = *(const rte_be16_t *)((const uint8_t *)packet_data(packet) - IPOIB_HEADER);

    if (packet->port & PACKET_OWN_ERROR)
        type = ip_ethertype(packet_data(packet));
    else if (!translate(packet, type, TO_ETHERNET))
        return false;
    *packet_ethernet_header(packet) =
        (struct rte_ether_hdr){ethernet_destination(packet, type), anonymous, type};
    return true;
}

static int descriptor_of(const struct link *link)
{
    return sd_event_source_get_io_fd(twins[link->number]);
}

void twin_write(struct rte_mbuf *packet)
{
    const struct link *link = packet_link(packet);

    if (!twins[link->number]) {
        drop(packet, DROP_twin_refused);
        return;
    }
    if ((link->kind == LINK_INFINIBAND || packet->port & PACKET_OWN_ERROR) && !give_ethernet_header(packet))
        return;

    struct iovec parts[2] = {{packet_ethernet_header(packet), RTE_ETHER_HDR_LEN + packet->data_len}};
    if (packet->nb_segs > 1)
        parts[1] = (struct iovec){packet_data(packet->next), packet->next->data_len};
    if (writev(descriptor_of(link), parts, packet->nb_segs) < 0) {
        drop(packet, DROP_twin_refused);
        return;
    }
    count(EVENT_to_twin);
    rte_pktmbuf_free(packet);
}

/* Linux has no event for a change of memberships, but it tells the link. */
static bool is_membership_report(const struct rte_mbuf *packet)
{
    struct headers headers;

    headers_parse(&headers, packet_data(packet), packet->data_len);
    if (!headers.is_ipv6)
        return headers.protocol == IPPROTO_IGMP;
    if (headers.protocol != IPPROTO_ICMPV6 || headers.ip_size >= packet->data_len)
        return false;

    uint8_t type = headers.bytes[headers.ip_size];
    return type == MLD_LISTENER_REPORT || type == MLD_LISTENER_REDUCTION || type == MLD2_LISTENER_REPORT;
}

/* Returns whether the packet goes on. A raw socket can put any bytes on a twin, so IP is checked here too. */
static bool prepare_for_link(struct rte_mbuf *packet, const struct link *link)
{
    rte_be16_t type = packet_ethernet_header(packet)->ether_type;
    bool is_ip = ethertype_is_ip(type);

    if (is_ip && !ip_check(packet, type))
        return false;
    if (link->kind == LINK_ETHERNET)
        return true;
    if (!is_ip && type != RTE_BE16(RTE_ETHER_TYPE_ARP)) {
        drop(packet, DROP_unknown_protocol);
        return false;
    }
    if (is_ip && is_membership_report(packet))
        observer.memberships_changed(link);
    return translate(packet, type, TO_IPOIB);
}

static void take_frame(const struct link *link, const uint8_t *frame, size_t size)
{
    struct rte_mbuf *packet = packet_create(link->number | PACKET_FROM_TWIN);

    count(EVENT_from_twin);
    if (!packet || !packet_append(packet, frame + RTE_ETHER_HDR_LEN, size - RTE_ETHER_HDR_LEN)) {
        drop(packet, DROP_no_buffer);
        return;
    }
    memcpy(packet_ethernet_header(packet), frame, RTE_ETHER_HDR_LEN);
    if (prepare_for_link(packet, link))
        inbox_put(link->poller, packet);
}

static int on_readable(sd_event_source *source, int descriptor, uint32_t events, void *link)
{
    static uint8_t frame[RTE_ETHER_HDR_LEN + IP_PACKET_MAX];
    ssize_t size;

    /* Someone has deleted the twin. applianced notices that too, and adds the link anew. */
    if (events & EPOLLERR)
        return sd_event_source_set_enabled(source, SD_EVENT_OFF);
    for (int i = 0;
         i < READS_PER_TURN && (size = read(descriptor, frame, sizeof(frame))) >= RTE_ETHER_HDR_LEN; i++)
        take_frame(link, frame, size);
    worker_wake(((const struct link *)link)->poller);
    return 0;
}

void twins_init(sd_event *loop, struct twin_observer new_observer)
{
    event_loop = loop;
    observer = new_observer;
}

int twin_attach(struct link *link)
{
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_NO_CARRIER};

    /* Attaching to a missing one would make a TAP that vanishes with us. */
    if (if_nametoindex(link->name) == 0)
        return FAIL("there is no twin called %s", link->name);

    int descriptor = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL("cannot open /dev/net/tun: %m");
    memcpy(request.ifr_name, link->name, IFNAMSIZ);
    if (ioctl(descriptor, TUNSETIFF, &request) != 0 ||
        sd_event_add_io(event_loop, &twins[link->number], descriptor, EPOLLIN, on_readable, link) < 0) {
        failure_set("cannot attach to the twin %s: %m", link->name);
        close(descriptor);
        return -1;
    }
    sd_event_source_set_io_fd_own(twins[link->number], true);
    return 0;
}

void twin_detach(const struct link *link)
{
    twins[link->number] = sd_event_source_disable_unref(twins[link->number]);
}

void twin_set_carrier(const struct link *link, bool up)
{
    ioctl(descriptor_of(link), TUNSETCARRIER, &(int){up});
}
