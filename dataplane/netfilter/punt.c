#include "netfilter/punt.h"

#include "capture/capture.h"
#include "ip/hold.h"
#include "ip/icmp.h"
#include "netfilter/punt_filters.h"
#include "netfilter/rewrite.h"

_Thread_local bool passes_starting_offloads;

bool must_punt(const struct rte_mbuf *packet, const struct headers *headers, const struct link *to)
{
    /*
     * An ICMP error is matched by the flow that it quotes, whichever router sent it. Linux must translate
     * errors about punted flows, and would refuse errors about flows that it does not know.
     */
    const void *quoted = icmp_quoted_header(headers, packet->data_len);
    bool is_error = quoted && address_equal(ip_source(quoted), headers->destination);

    return punt_filters_match(packet_link(packet), is_error ? ip_destination(quoted) : headers->source, to,
                              headers->destination);
}

static void rewrite(const struct offload *offload, struct headers *headers)
{
    const struct tuple *after = &offload_details(offload)->after;

    rewrite_transport(offload, headers->bytes + headers->ip_size);
    headers->source = after->source;
    headers->destination = after->destination;
    if (headers->is_ipv6)
        rewrite_ipv6(offload, headers->ipv6);
    else
        rewrite_ipv4(offload, headers->ipv4);
}

static void trace_offload(const struct rte_mbuf *packet, const struct tuple *after)
{
    TRACE(packet, "flow offloaded; leaves as %s > %s, ports %u > %u", address_format(after->source).text,
          address_format(after->destination).text, rte_be_to_cpu_16(after->source_port),
          rte_be_to_cpu_16(after->destination_port));
}

bool offload_has_its_route(const struct offload *offload)
{
    const struct offload_details *details = offload_details(offload);

    return route_lookup_beyond_throw(&vrfs[details->home], details->after.destination)->link ==
           &links[offload->egress];
}

bool apply_offload(struct rte_mbuf *packet, struct headers *headers)
{
    const struct link *link = packet_link(packet);
    struct tuple before;

    if (offloads.count == 0 || link->is_blocked || packet->port & PACKET_MULTICAST || headers->is_fragment ||
        !tuple_of(&before, headers, packet->data_len, link->vrf->number) ||
        headers->is_ipv6 == address_is_ipv4(before.source))
        return true;

    struct offload *offload = offload_find(&before);
    const enum offload_state state = offload ? offload_state(offload) : OFFLOAD_INACTIVE;
    if (state == OFFLOAD_INACTIVE || offload_ingress(offload) != link_or_bridge(link)->number)
        return true;
    if (state == OFFLOAD_STARTING && !passes_starting_offloads) {
        hold_for_address(packet, link, NO_ADDRESS, WAIT_OFFLOAD);
        return false;
    }

    if (!offload_has_its_route(offload) || headers_open_or_close(headers) || headers_ttl(headers) <= 1 ||
        (link->checks_reverse_path && !reverse_path_is_valid(link, headers->source)))
        return true;

    offload_count(offload, packet->pkt_len);
    count(EVENT_offloaded);
    IF_CAPTURING(trace_offload(packet, &offload_details(offload)->after));
    rewrite(offload, headers);
    packet->port |= PACKET_OFFLOADED;
    if (offload->translation == TRANSLATION_ACROSS_VRFS)
        packet->port = offload_port_after(offload, packet->port);
    return true;
}
