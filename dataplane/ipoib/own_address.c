#include "ipoib/own_address.h"

#include "packet/checksum.h"
#include "packet/headers.h"

/* No interface has this address, because QPN 1 is reserved for the fabric's management. */
const struct link_address own_address_placeholder = {.qpn = {0, 0, 1}, .gid = "the own address"};

void own_address_fill_in(struct rte_mbuf *packet, bool is_nd, const struct datagram_port *port,
                         unsigned worker, bool offers_connected)
{
    const uint8_t flags = offers_connected || port->link->fabric->offers_connected ? OFFERS_CONNECTED : 0;
    const struct link_address own = link_address_make(flags, datagram_qpn(port, worker), port->gid);
    uint8_t *const start = packet_data(packet), *const end = start + packet->data_len, *place = start;

    while ((place = memmem(place, end - place, &own_address_placeholder, sizeof(own)))) {
        if (is_nd) {
            any_uint16 *checksum =
                (any_uint16 *)(start + IPV6_HEADER + offsetof(struct icmp6_hdr, icmp6_cksum));

            *checksum =
                checksum_replace(*checksum, checksum_at(checksum_sum(place, sizeof(own)), place - start),
                                 checksum_at(checksum_sum(&own, sizeof(own)), place - start));
        }
        place = mempcpy(place, &own, sizeof(own));
    }
}

const struct datagram_port *own_port_with(const struct link *link, union address gid)
{
    PORT_FOREACH (port, link)
        if (port->up && address_equal(port->gid, gid))
            return port;
    return NULL;
}

bool own_address_matches(const struct link *link, const struct link_address *address)
{
    const struct datagram_port *port = own_port_with(link, address_from_ipv6(address->gid));

    for (unsigned worker = 0; port && worker < worker_count; worker++)
        if (datagram_qpn(port, worker) == link_address_qpn(address))
            return true;
    return false;
}
