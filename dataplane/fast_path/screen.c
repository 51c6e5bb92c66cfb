#include "fast_path/screen.h"

#include "fit/mss_sessions.h"
#include "netfilter/punt_filters.h"

void screen_by_link(struct pipeline *pipeline)
{
    PACKET_FOREACH (place, pipeline->eligible) {
        const struct link *link = pipeline_link(pipeline, place);

        if (link->is_blocked ||
            (link->checks_reverse_path && !reverse_path_is_valid(link, ip_source(pipeline->ips[place]))))
            pipeline->eligible &= ~packet_bit(place);
    }
}

static __rte_always_inline void screen_family(struct pipeline *pipeline, packet_set segments, bool is_ipv6)
{
    PACKET_FOREACH (place, segments) {
        const uint8_t *ip = pipeline->ips[place];

        if (unlikely(mss_sessions_may_join(address_end(ip_source_bytes(ip, is_ipv6), is_ipv6),
                                           address_end(ip_destination_bytes(ip, is_ipv6), is_ipv6))))
            pipeline->eligible &= ~packet_bit(place);
    }
}

void screen_mss_sessions(struct pipeline *pipeline)
{
    screen_family(pipeline, pipeline->eligible & pipeline->tcp & ~pipeline->ipv6, false);
    screen_family(pipeline, pipeline->eligible & pipeline->tcp & pipeline->ipv6, true);
}

static bool may_need_punt(const struct pipeline *pipeline, size_t place, const struct link *link)
{
    const struct next_hop *hop = &next_hops[hop_number(pipeline->hops[place])];
    const struct rte_ipv4_hdr *ip = (const void *)pipeline->ips[place];

    if (hop->link ? !link_set_has(&link->punt_links, hop->link->number) : !link->punts)
        return false;
    /* An ICMP error is matched by the packet that it quotes, which only the slow path reads. */
    if (!hop->link || (!ip_is_ipv6(ip) && ip->next_proto_id == IPPROTO_ICMP))
        return true;
    return punt_filters_match(link, ip_source(ip), hop->link, ip_destination(ip));
}

void screen_punted(struct pipeline *pipeline)
{
    PACKET_FOREACH (place, pipeline->eligible & ~pipeline->offloaded) {
        const struct link *link = pipeline_link(pipeline, place);

        /* Another worker may have applied NAT before it handed the packet off. */
        if (!(pipeline->burst->metadata[place].port & PACKET_OFFLOADED) &&
            may_need_punt(pipeline, place, link))
            pipeline->eligible &= ~packet_bit(place);
    }
}
