#include "capture/drops.h"

#include <rte_arp.h>
#include <rte_hash_crc.h>

#include "ipoib/wire.h"
#include "packet/headers.h"
#include "tables/links.h"

_Thread_local struct drop_table drop_table;

static void keep_start(struct drop_record *record, const uint8_t *bytes, uint32_t size)
{
    record->size = RTE_MIN(size, (uint32_t)DROP_START_MAX);
    memcpy(record->start, bytes, record->size);
}

static void read_frame(struct drop_record *record, const uint8_t *frame, uint32_t size)
{
    uint32_t header_size = RTE_ETHER_HDR_LEN;

    memcpy(&record->header, frame, RTE_MIN(size, header_size));
    if (record->header.ether_type == RTE_BE16(RTE_ETHER_TYPE_VLAN) && size >= header_size + RTE_VLAN_HLEN) {
        const struct rte_vlan_hdr *tag = (const struct rte_vlan_hdr *)(frame + header_size);

        record->vlan = record->vlan ?: rte_be_to_cpu_16(tag->vlan_tci) & RTE_ETHER_MAX_VLAN_ID;
        record->header.ether_type = tag->eth_proto;
        header_size += RTE_VLAN_HLEN;
    }
    if (size > header_size)
        keep_start(record, frame + header_size, size - header_size);
}

static void read_message(struct drop_record *record, const uint8_t *message, uint32_t size)
{
    record->header.ether_type = *(const any_uint16 *)message;
    keep_start(record, message + IPOIB_HEADER, size - IPOIB_HEADER);
}

/* Returns the EtherType of well-formed IP or ARP, and 0 for anything else. `start` is padded with zeros. */
static rte_be16_t type_by_contents(const uint8_t start[DROP_START_MAX], uint32_t length)
{
    const struct rte_ipv4_hdr *ipv4 = (const struct rte_ipv4_hdr *)start;
    const struct rte_ipv6_hdr *ipv6 = (const struct rte_ipv6_hdr *)start;
    const struct rte_arp_hdr *arp = (const struct rte_arp_hdr *)start;

    if (ipv4->version == 4 && rte_be_to_cpu_16(ipv4->total_length) == length)
        return RTE_BE16(RTE_ETHER_TYPE_IPV4);
    if (ip_is_ipv6(start) && (uint32_t)IPV6_HEADER + rte_be_to_cpu_16(ipv6->payload_len) == length)
        return RTE_BE16(RTE_ETHER_TYPE_IPV6);
    if (start[0] == 0 && arp->arp_protocol == RTE_BE16(RTE_ETHER_TYPE_IPV4) && arp->arp_plen == 4)
        return RTE_BE16(RTE_ETHER_TYPE_ARP);
    return 0;
}

/*
 * Only a packet that is still as it arrived has a link header to trust. Copies of multicast have none, and
 * neither has anything that the dataplane made. All of those are well-formed, so their contents tell their
 * type.
 */
static void read_packet(struct drop_record *record, const struct rte_mbuf *packet)
{
    uint8_t *data = packet_data(packet);

    keep_start(record, data, packet->data_len);

    const rte_be16_t type = type_by_contents(record->start, packet->pkt_len);
    const bool may_be_copy = ethertype_is_ip(type) && (packet->port & PACKET_MULTICAST ||
                                                       address_is_multicast(ip_destination(record->start)));

    record->is_leaving = !packet_is_forwarded(packet);
    if (packet_is_forwarded(packet) && !(packet->port & PACKET_FOR_TWIN) && !may_be_copy) {
        if (packet_link(packet)->kind == LINK_INFINIBAND) {
            record->lid = *source_lid_of(data);
            record->header.ether_type = *(const any_uint16 *)(data - IPOIB_HEADER);
        } else {
            record->header = *packet_ethernet_header(packet);
        }
    } else if (!type) {
        record->header = *packet_ethernet_header(packet);
    }
    record->header.ether_type = type ?: record->header.ether_type;
}

/* Ports are no part of a pair, so that one host's many flows do not push out the other hosts. */
static uint32_t hash_pair(const struct drop_record *record)
{
    const rte_be16_t type = record->header.ether_type;
    const uint32_t place =
        rte_hash_crc(record->link, sizeof(record->link), (uint32_t)record->vlan << 16 | type);

    if (ethertype_is_ip(type)) {
        const union address ends[2] = {ip_source(record->start), ip_destination(record->start)};

        return rte_hash_crc(ends, sizeof(ends), place);
    }
    if (type == RTE_BE16(RTE_ETHER_TYPE_ARP))
        return rte_hash_crc(record->start, record->size, place);
    return rte_hash_crc(&record->header, sizeof(record->header), rte_hash_crc_2byte(record->lid, place));
}

void drops_merge(struct drop_record records[DROP_RECORD_MAX], const struct drop_record *record)
{
    struct drop_record *oldest = records;

    for (struct drop_record *each = records; each < records + DROP_RECORD_MAX; each++) {
        if (each->count > 0 && each->pair == record->pair) {
            const uint64_t count = each->count + record->count;

            if (record->time >= each->time)
                *each = *record;
            each->count = count;
            return;
        }
        if (each->time < oldest->time)
            oldest = each;
    }
    if (record->time >= oldest->time)
        *oldest = *record;
}

static void record_drop(enum drop_reason reason, const struct dropped *what)
{
    const struct link *link = what->packet ? packet_link(what->packet) : what->link;
    struct drop_record record = {.time = rte_rdtsc(),
                                 .count = 1,
                                 .vlan = what->vlan,
                                 .lid = what->lid,
                                 .is_leaving = what->is_leaving};

    if (what->packet)
        read_packet(&record, what->packet);
    else if (what->frame)
        read_frame(&record, what->frame, what->size);
    else if (what->message)
        read_message(&record, what->message, what->size);
    if (link)
        memcpy(record.link, link->name, sizeof(record.link));
    record.pair = hash_pair(&record);
    drops_merge(drop_table.records[reason], &record);
}

void drops_init(void)
{
    drop_recorder = record_drop;
}
