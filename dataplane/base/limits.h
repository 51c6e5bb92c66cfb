/* The bounds of the tables. docs/limits.md lists them. */
#pragma once

enum {
    WORKER_MAX = 16,
    LINK_MAX = 32,
    ROUTE_MAX = 200000, /* of each family */
    NEXT_HOP_MAX = 32768,
    MULTIPATH_MAX = 64, /* next hops of one route */
    NEIGHBOUR_MAX = 65536,
    PEER_MAX = 16384,
    GROUP_MAX = 4096,
    CONNECTION_MAX = 8192 + 256, /* 4096 each way, and some that are closing */
    MSS_SESSION_MAX = 65536,     /* under mss: translate */
    OFFLOADED_FLOW_MAX = 1000000,
    SAVED_STATE_MAX = 1024, /* what applianced leaves with a link, peer or connection for its successor */

    BURST_MAX = 32,
    /* What one packet may be cut or fragmented into: enough for 65535 bytes at MTU 576. */
    PIECES_MAX = 160,

    MTU_MIN = 68,
    ETHERNET_MTU_MAX = 9216,
    DATAGRAM_MTU_MAX = 4092,
    CONNECTED_MTU_MAX = 65520,
    IP_PACKET_MAX = 65535 + 40,
};
