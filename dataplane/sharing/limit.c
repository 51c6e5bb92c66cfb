#include "sharing/limit.h"

#include <netinet/ip.h>

#include "capture/capture.h"
#include "netfilter/vrf_rules.h"
#include "packet/checksum.h"
#include "packet/control.h"
#include "tables/routes.h"

/* A packet needs one tab of each kind at once, so they must not displace each other. */
static _Thread_local struct tabs link_tabs, rule_tabs, far_tabs;

struct passage {
    const struct link *link;
    const struct link_rates *rates;
    enum direction direction;
    uint8_t *ip;
    uint32_t length;
    uint32_t size;   /* So many bytes are contiguous. With 0, the packet is known not to be spared. */
    bool may_be_own; /* The gateway may be its source or its destination. */
    const struct rate *cause;
};

/*
 * The gateway's own traffic is never limited. But under NAT a forwarded packet may have the gateway's
 * address, and a bridge forwards link-scoped groups. There, only control traffic is spared.
 */
static bool is_spared(const struct passage *passage)
{
    const struct link *link = passage->link;
    const union address destination = ip_destination(passage->ip);
    const union address own = passage->direction == DIRECTION_IN ? destination : ip_source(passage->ip);
    const bool is_local = passage->may_be_own && route_lookup(link->vrf, own)->type == ROUTE_LOCAL;
    const bool is_for_link = address_is_multicast(destination) ? group_is_link_scoped(destination)
                                                               : !address_is_routable(destination);
    struct headers headers;

    if ((is_local && !link->punts) || (is_for_link && !link->bridge))
        return true;
    if (!is_local && !is_for_link && !link->bridge)
        return false;
    headers_parse(&headers, passage->ip, passage->size);
    return is_local || is_for_link ? headers_are_control(&headers, passage->size)
                                   : headers_are_nd(&headers, passage->size);
}

/* Sets "congestion experienced" (RFC 3168). Returns false if the sender does not allow that. */
static bool mark(uint8_t *ip)
{
    any_uint16 *word = (any_uint16 *)ip;
    const uint16_t before = *word,
                   field = ip_is_ipv6(ip) ? RTE_BE16(IPTOS_ECN_CE << 4) : RTE_BE16(IPTOS_ECN_CE);

    if (!(before & field))
        return false;
    *word |= field;
    if (!ip_is_ipv6(ip)) {
        struct rte_ipv4_hdr *ipv4 = (struct rte_ipv4_hdr *)ip;

        ipv4->hdr_checksum = checksum_replace(ipv4->hdr_checksum, before, *word);
    }
    return true;
}

struct rules {
    struct rate *near; /* This is for the host on this link's side. */
    struct rate *far;  /* This is for the host at the other end. */
};

/*
 * A host's rule is applied on the link that leads to it. But a tenant's rules must decide about the hosts
 * that it reaches by a shared uplink, so those are applied on the tenant's link instead.
 */
static __rte_always_inline struct rules rules_for(const struct passage *passage)
{
    const struct host_rates *hosts = passage->rates->hosts;
    const struct vrf *vrf = passage->link->vrf;
    const bool is_in = passage->direction == DIRECTION_IN;
    struct rules rules = {
        .near = rate_of_host(hosts, vrf, is_in ? ip_source(passage->ip) : ip_destination(passage->ip))};

    if (passage->link->punts) {
        const union address far = is_in ? ip_destination(passage->ip) : ip_source(passage->ip);

        if (vrf == vrfs && vrf_with_pool(far))
            rules.near = NULL;
        else if (vrf != vrfs && route_lookup(vrf, far)->type == ROUTE_THROW)
            rules.far = rate_of_host(hosts, vrf, far);
    }
    return rules;
}

static __rte_always_inline enum verdict judge(struct passage *passage)
{
    const struct link_rates *rates = passage->rates;
    const enum direction direction = passage->direction;
    const struct rules rules = rates->hosts ? rules_for(passage) : (struct rules){0};
    struct tab *of_link = tab_of(&link_tabs, &rates->own->policers[direction]);
    struct tab *of_rule = rules.near ? tab_of(&rule_tabs, &rules.near->policers[direction]) : NULL;
    struct tab *of_far = rules.far ? tab_of(&far_tabs, &rules.far->policers[!direction]) : NULL;
    struct tab *longest = of_rule && of_rule->backlog > of_link->backlog ? of_rule : of_link;
    enum verdict verdict = VERDICT_PASS;

    longest = of_far && of_far->backlog > longest->backlog ? of_far : longest;
    if (policer_is_pressed(longest->backlog)) {
        if (passage->size && is_spared(passage))
            return VERDICT_PASS;

        const enum congestion congestion = policer_judge(longest->backlog);
        passage->cause = longest == of_link ? rates->own : longest == of_rule ? rules.near : rules.far;
        if (congestion == CONGESTION_FULL || (congestion == CONGESTION_SIGNAL && !mark(passage->ip))) {
            of_link->dropped++;
            longest->dropped += longest != of_link;
            return VERDICT_DROP;
        }
        if (congestion == CONGESTION_SIGNAL) {
            of_link->marked++;
            longest->marked += longest != of_link;
            count(EVENT_rate_marked);
            verdict = VERDICT_MARKED;
        }
    }
    tab_charge(of_link, passage->length);
    if (of_rule)
        tab_charge(of_rule, passage->length);
    if (of_far)
        tab_charge(of_far, passage->length);
    return verdict;
}

void limit_settle(void)
{
    tabs_settle(&link_tabs);
    tabs_settle(&rule_tabs);
    tabs_settle(&far_tabs);
}

/* Returns false if it has dropped the packet. */
static bool carry_out(struct rte_mbuf *packet, const struct passage *passage, enum verdict verdict)
{
    TRACE(packet, "rate %s, for the rate of %s%s", verdict == VERDICT_DROP ? "exceeded" : "marked with ECN",
          passage->cause == passage->rates->own ? "" : "the rule for ", passage->cause->name);
    if (verdict == VERDICT_DROP)
        drop(packet, DROP_rate_limited);
    return verdict != VERDICT_DROP;
}

/* Returns the IP packet's length without padding, or 0 if it lacks a header, for which it will be dropped. */
static uint32_t length_of(const uint8_t *ip, rte_be16_t type, uint32_t size, uint32_t whole)
{
    const struct rte_ipv4_hdr *ipv4 = (const void *)ip;
    const struct rte_ipv6_hdr *ipv6 = (const void *)ip;

    if (size < IPV4_HEADER || type != ip_ethertype(ip))
        return 0;
    if (ip_is_ipv6(ip))
        return size < IPV6_HEADER
                   ? 0
                   : RTE_MIN(whole, (uint32_t)IPV6_HEADER + rte_be_to_cpu_16(ipv6->payload_len));
    if (size < rte_ipv4_hdr_len(ipv4) || rte_ipv4_hdr_len(ipv4) < IPV4_HEADER)
        return 0;
    return RTE_MIN(whole, (uint32_t)rte_be_to_cpu_16(ipv4->total_length));
}

static __rte_always_inline bool admit(const struct burst *burst, unsigned place)
{
    const struct metadata *metadata = &burst->metadata[place];
    const struct link *link = &links[metadata->port & PACKET_LINK_MASK];
    const struct link_rates *rates = link->rates;

    if (!rates)
        return true;

    const struct rte_mbuf *packet = burst->packets[place];
    const bool is_usual = metadata->length != SEE_MBUF;
    struct passage passage = {
        .link = link,
        .rates = rates,
        .direction = DIRECTION_IN,
        .ip = is_usual ? head_ip_header(packet) + metadata->l3_offset : packet_data(packet),
        .size = is_usual ? metadata->length : packet->data_len,
        .may_be_own = true,
    };

    passage.length =
        length_of(passage.ip, metadata->type, passage.size, is_usual ? passage.size : packet->pkt_len);
    if (passage.length == 0)
        return true;

    const enum verdict verdict = judge(&passage);
    return verdict == VERDICT_PASS || carry_out(burst_packet(burst, place), &passage, verdict);
}

__rte_noinline void limit_arriving(struct burst *burst)
{
    unsigned kept = 0;

    for (unsigned place = 0; place < burst->count; place++) {
        if (!admit(burst, place))
            continue;
        burst->packets[kept] = burst->packets[place];
        burst->metadata[kept++] = burst->metadata[place];
    }
    burst->count = kept;
    limit_settle();
}

__rte_noinline bool limit_leaving(struct rte_mbuf *packet, const struct link *link,
                                  const struct link_rates *rates)
{
    if (packet->port & PACKET_OWN_ERROR)
        return true;

    struct passage passage = {.link = link,
                              .rates = rates,
                              .direction = DIRECTION_OUT,
                              .ip = packet_data(packet),
                              .length = packet->pkt_len,
                              .size = packet->data_len,
                              .may_be_own = !packet_is_forwarded(packet)};
    const enum verdict verdict = judge(&passage);

    limit_settle();
    return verdict == VERDICT_PASS || carry_out(packet, &passage, verdict);
}

enum verdict limit_judge_leaving(const struct link *link, const struct link_rates *rates, uint8_t *ip,
                                 uint32_t length)
{
    return judge(&(struct passage){
        .link = link, .rates = rates, .direction = DIRECTION_OUT, .ip = ip, .length = length});
}
