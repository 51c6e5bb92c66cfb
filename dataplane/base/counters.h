/*
 * The counters of drops and events. Each has one line in a list below, from which its enum constant, its name
 * in `applianctl counters` and its description all come.
 */
#pragma once

#include <rte_mbuf.h>

#include "base/limits.h"

/* drop(packet, DROP_name) counts these. */
#define DROP_REASONS(X) \
    X(truncated, "the frame is shorter than its headers say") \
    X(oversized_frame, "under AF_PACKET, above 64 kB, or above any Ethernet frame even when segmented") \
    X(bad_offload, "under AF_PACKET, a checksum or segmentation that its sender left to us cannot be done") \
    X(other_host, "the frame is addressed to another MAC") \
    X(bond_standby, "the frame came in by the backup port of an active-backup bond") \
    X(unknown_vlan, "the frame's VLAN has no link") \
    X(unknown_protocol, "on InfiniBand, neither IPv4, IPv6 nor ARP") \
    X(own_multicast, "our own multicast, which the adapter loops back") \
    X(receive_error, "the adapter failed to receive a message") \
    X(bad_header, "the IP header's version, lengths or options are wrong") \
    X(bad_checksum, "the IPv4 header's checksum is wrong") \
    X(martian_source, "the source address cannot come from a link") \
    X(martian_destination, "the destination address cannot be routed to") \
    X(reverse_path, "the route to the source does not lead back by the link that the packet came from") \
    X(no_listener, "no other link listens to this multicast group") \
    X(bridge_blocked, "the bridge's member is blocked against a loop, or still listening for one") \
    X(bridge_redirect, "an ND redirect, which would name a link address from the other side of a bridge") \
    X(beyond_scope, "a link-local source sent to another link") \
    X(source_route, "the packet has an IPv4 source route") \
    X(ttl_exceeded, "the TTL or hop limit ran out") \
    X(no_route, "there is no route, or an unreachable one") \
    X(blackhole, "the route is a blackhole") \
    X(prohibited, "the route is of type prohibit") \
    X(link_down, "the link that the packet needs is down") \
    X(too_big, "above the neighbour's MTU, and neither to be cut nor fragmented") \
    X(tcp_bad_checksum, "a segment that had to be cut has a wrong checksum") \
    X(bad_fragment, "a fragment that had to be split ends beyond 65535 bytes") \
    X(neighbour_failed, "the next hop did not answer ARP or ND") \
    X(no_path, "the subnet manager gave no path to the peer") \
    X(no_group, "the multicast group does not exist or refused us") \
    X(no_connection, "the connection that the packet waited for did not open") \
    X(unknown_peer, "Linux sent to a peer that has been forgotten") \
    X(peer_table_full, "ARP or ND from a new peer, with no room for it") \
    X(neighbour_quota, "ARP or ND from a new host, in a VRF that may have no more neighbours") \
    X(bad_resolution, "malformed ARP or ND on InfiniBand or on a bridge") \
    X(too_many_askers, "an ARP request for a host on InfiniBand, for which 16 others were waiting already") \
    X(rate_limited, "beyond the rate of its link, or of a peers rule for its source or destination") \
    X(hold_full, "too many packets are waiting already") \
    X(ethernet_queue_full, "the Ethernet port cannot send this fast") \
    X(ib_queue_full, "the InfiniBand send queue had no free slot in time") \
    X(ib_send_failed, "the adapter refused or failed a datagram") \
    X(connection_failed, "unfinished on a connection that failed or was closed") \
    X(twin_policed, "more traffic for Linux than it accepts") \
    X(twin_queue_full, "the queue to the twins is full") \
    X(worker_queue_full, "the worker that must send it is too far behind") \
    X(twin_refused, "the twin is down or refused the frame") \
    X(rules_missing, "Linux sent it without proof that the gateway's nftables rules had accepted it") \
    X(firewall_denied, "a firewall rule or outbound_only denies the flow") \
    X(no_buffer, "the buffer pool is empty")

/* count(EVENT_name) counts these. */
#define EVENTS(X) \
    X(forwarded, \
      "packets passed from link to link, before cutting or merging; multicast once for each link") \
    X(relayed, "ARP and ND packets passed on to another member of a bridge") \
    X(reports_lost, \
      "IGMP and MLD reports that came too fast to be learnt from, and will be asked for again") \
    X(to_twin, "packets handed to Linux") \
    X(judged, "packets punted for Linux to forward, under NAT or the firewall") \
    X(rate_marked, "packets that got an ECN mark, because a link or a peers rule was at its rate") \
    X(detoured, "packets that took another next hop of their route, because the usual one was dead") \
    X(offloaded, "packets of offloaded flows, which bypassed Linux") \
    X(offloads_started, "flows that were offloaded, counting each direction") \
    X(offload_table_full, "times that a busy flow stayed in Linux because the offload table was full") \
    X(from_twin, "packets that Linux sent") \
    X(held, \
      "packets that waited for a neighbour, path, group, connection, send slot or their flow's offload") \
    X(handed_on, "packets that one worker passed to another") \
    X(seats_told, "unicast announcements that told a host which port and queue pair to send to") \
    X(seats_forgotten, "addresses that a host will not be told again when it moves, for lack of room") \
    X(shares_told, "unicast announcements that told a host to use this gateway for a balanced address") \
    X(left_to_owner, \
      "ARP and ND for a balanced address that were not sent, as another gateway has the host") \
    X(asked_for_proxies, "broadcast ARP requests for addresses that no host had answered for by itself") \
    X(sent_datagram, "messages sent over UD") \
    X(sent_connected, "messages sent over RC") \
    X(mss_clamped, "SYNs whose MSS was lowered") \
    X(mss_raised, "SYNs whose MSS was raised, under mss: translate") \
    X(flow_table_full, "SYNs that were clamped because the table for mss: translate was full") \
    X(tcp_cut, "TCP segments that were cut") \
    X(tcp_cut_segments, "segments made by cutting") \
    X(tcp_merged, "TCP segments that were appended to the one before") \
    X(fragmented, "IPv4 packets that were fragmented") \
    X(fragments, "fragments made") \
    X(icmp_sent, "ICMP errors made") \
    X(icmp_rate_limited, "ICMP errors left out because of the rate limit") \
    X(icmp_no_source, "ICMP errors left out because the link has no address to send from") \
    X(datagram_queue_resets, "times that a failed UD queue pair was restarted") \
    X(adapter_failures, "times that an adapter or one of its shared queues failed, and was reopened") \
    X(port_failures, "times that an Ethernet port was removed, reset or stalled") \
    X(notices_lost, "requests for applianced that found their queue full, and will be repeated") \
    X(sflow_samples, "received packets that were sampled for sFlow") \
    X(sflow_samples_lost, "samples for sFlow that found no room, after which fewer are taken") \
    X(worker_wakeups, "times that a worker woke from sleep")

#define AS_DROP(name, description) DROP_##name,
#define AS_EVENT(name, description) EVENT_##name,
enum drop_reason { DROP_REASONS(AS_DROP) DROP_REASON_COUNT };
enum event { EVENTS(AS_EVENT) EVENT_COUNT };

struct counter_name {
    const char *name, *description;
};

extern const struct counter_name drop_names[DROP_REASON_COUNT];
extern const struct counter_name event_names[EVENT_COUNT];

/* The byte counts leave out the Ethernet or IPoIB header. */
struct traffic {
    uint64_t rx_packets, rx_bytes, tx_packets, tx_bytes;
};

/* An InfiniBand link counts each of its ports apart. Any other link uses only the tally of port 0. */
static inline uint16_t tally_of(unsigned link, unsigned port)
{
    return port * LINK_MAX + link;
}

struct counters {
    struct traffic links[LINK_MAX * PORT_MAX]; /* See tally_of(). */
    uint64_t events[EVENT_COUNT];
    uint64_t drops[DROP_REASON_COUNT];
    uint64_t busy_cycles;       /* Only rounds that found work count as busy. */
    uint64_t slow_path_packets; /* The fast path has passed on this many. */
    uint64_t datagrams,
        late_datagrams; /* A datagram is late if it came in a burst that left others waiting. */
};

/* Each thread has its own counters and no other thread reads them, so they need no atomics. */
extern _Thread_local struct counters counters;

static inline void count(enum event event)
{
    counters.events[event]++;
}

/* Dropping a buffer calls this function, which is set only while a trace is running. */
extern void (*_Atomic drop_observer)(struct rte_mbuf *packet, enum drop_reason reason);

struct link;

/*
 * Describes what was dropped, so that its sender and destination can be remembered. At most one of the first
 * three is set. A `packet` tells all about itself, and needs none of the other fields.
 */
struct dropped {
    const struct rte_mbuf *packet; /* Its mbuf is filled in, and its data begins at its IP or ARP header. */
    const void *frame, *message;   /* These have `size` bytes, from their Ethernet or IPoIB header on. */
    uint32_t size;
    const struct link *link;
    bool is_leaving;    /* It was on its way out of `link`, and did not come in by it. */
    uint16_t vlan, lid; /* These are a tag that has been removed, and the sender's LID. */
};

/* Each thread passes at most DROP_SAMPLES drops of a reason to this function in DROP_SAMPLE_MS. */
enum { DROP_SAMPLES = 64, DROP_SAMPLE_MS = 20 };
extern void (*drop_recorder)(enum drop_reason reason, const struct dropped *what);

/* Counts a drop, and frees nothing. */
void count_drop(enum drop_reason reason, const struct dropped *what);

/* Counts the drop and frees the packet. Every packet that is discarded should go through one of these. */
void drop(struct rte_mbuf *packet, enum drop_reason reason);
/* This one is for a buffer that is no `packet` in the sense of `struct dropped`. It may be NULL. */
void drop_buffer(struct rte_mbuf *buffer, enum drop_reason reason, const struct dropped *what);

/* Describes a buffer whose data begins at its Ethernet header. More fields may follow. */
#define DROPPED_FRAME(buffer, ...) \
    (&(struct dropped){.frame = rte_pktmbuf_mtod(buffer, void *), .size = (buffer)->data_len, __VA_ARGS__})
