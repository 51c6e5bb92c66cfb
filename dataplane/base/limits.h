/* The sizes of the dataplane's tables and packets. docs/limits.md lists them for administrators. */
#pragma once

enum {
    WORKER_MAX = 64,
    NODE_MAX = 16, /* The workers may be on this many NUMA nodes. */
    LINK_MAX = 512,
    VRF_MAX = 1 + 256,      /* The first is the default VRF. */
    MEMBER_MAX = 32,        /* One bridge may have this many members. */
    PORT_MAX = 8,           /* One link may have this many ports. */
    ROUTE_MAX = 200000,     /* IPv4 and IPv6 may each have this many. */
    TRIE_NODE_MAX = 196608, /* The routes of all VRFs share these. Each takes 1 kB. */
    NEXT_HOP_MAX = 32768,
    MULTIPATH_MAX = 64, /* One route may have this many next hops. */
    NEIGHBOUR_MAX = 65536,
    PEER_MAX = 16384,
    GROUP_MAX = 32768,
    ROUTER_ADDRESS_MAX = 32,     /* Every peer is told its seat for this many of a link's own addresses. */
    TOLD_MAX = 262144,           /* So many other pairs of a peer and an address are remembered. */
    SHARE_COUNT = 12,            /* The hosts of a balanced address are dealt into this many shares. */
    CONNECTION_MAX = 8192 + 256, /* This allows 4096 each way, and some that are closing. */
    MSS_SESSION_MAX = 65536,     /* Only `mss: translate` makes sessions. */
    OFFLOADED_FLOW_MAX = 1000000,
    /* applianced may save this many bytes with a link, peer or connection, to read back after its restart. */
    SAVED_STATE_MAX = 1024,

    /* A worker's UD receive ring has a power of two of slots between these limits. */
    DATAGRAM_RECEIVES_MIN = 512,
    DATAGRAM_RECEIVES_DEFAULT = 4096,
    DATAGRAM_RECEIVES_MAX = 16384,
    /* The rings of the workers that get none of a port's hosts are this many times smaller. */
    SPARE_RING_DIVISOR = 8,

    BURST_MAX = 64,
    RECEIVE_BATCH = 32, /* InfiniBand receive buffers are posted this many at a time. */
    /* A packet is cut or fragmented into at most this many pieces, enough for 65535 bytes at MTU 576. */
    PIECES_MAX = 160,

    MTU_MIN = 68,
    ETHERNET_MTU_MAX = 9216,
    DATAGRAM_MTU_MAX = 4092,
    CONNECTED_MTU_MAX = 65520,
    IP_PACKET_MAX = 65535 + 40,
};
