/*
 * Fuzzes the whole packet path with Ethernet frames and IPoIB messages. Whatever leaves must be valid and fit
 * the MTU, and no buffer may be lost. An input is a series of packets, each after a `struct lead`.
 */
#include <sys/socket.h>
#include <unistd.h>

#include "../support/dataplane/devices/verbs_record.h"
#include "base/limits.h"
#include "hosted.h"

struct lead {
    uint8_t flags;
    uint8_t padding; /* This many times 256 zeros are added to the packet. */
    uint16_t size;
};

enum { QUEUE_PAIR = 3, ON_INFINIBAND = 4, TO_GROUP = 8, CHAINED = 16, AS_IT_IS = 32 };
enum {
    PACKETS_MAX = 8,
    IPOIB_HEADER = 4,
    ETHERNET_MTU = 9000,
    INPUTS_PER_AUDIT = 256,
    BUFFERS_POSTED_LATE = 256
};

/* This must match the struct in devices/ethernet_socket.c. */
struct frame_record {
    uint32_t length, segment_size;
};

static alignas(8) uint8_t buffer[1 << 17];

static void send_parts(int wire, void *record, size_t record_size, size_t size)
{
    struct iovec parts[] = {{record, record_size}, {buffer, size}};

    sendmsg(wire, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0);
}

static size_t ethernet_header_size(size_t size)
{
    return RTE_ETHER_HDR_LEN + (size > RTE_ETHER_HDR_LEN && buffer[12] == 0x81 ? RTE_VLAN_HLEN : 0);
}

static void inject(struct lead lead, const uint8_t *bytes)
{
    bool is_connected = lead.flags & 1; /* The QPNs at odd indexes belong to connections. */
    size_t most = !(lead.flags & ON_INFINIBAND)
                      ? 18000
                      : IPOIB_HEADER + (is_connected ? CONNECTED_MTU_MAX : DATAGRAM_MTU_MAX);
    size_t size = RTE_MIN(lead.size + 256 * (size_t)lead.padding, most);

    memset(buffer, 0, size);
    memcpy(buffer, bytes, RTE_MIN(size, (size_t)lead.size));

    size_t header_size = lead.flags & ON_INFINIBAND ? IPOIB_HEADER : ethernet_header_size(size);
    if (!(lead.flags & AS_IT_IS) && size > header_size)
        mend(buffer + header_size, size - header_size);
    if (lead.flags & ON_INFINIBAND) {
        struct record record = {MESSAGE,        surroundings.qpns[lead.flags & QUEUE_PAIR],
                                .lid = 11,      .is_global = !!(lead.flags & TO_GROUP),
                                .length = size, .destination_gid = {0xff}};

        send_parts(surroundings.infiniband, &record, sizeof(record), size);
    } else if (size > 0) {
        struct frame_record record = {size, lead.flags & CHAINED ? 333 : 0};

        send_parts(surroundings.ethernet, &record, sizeof(record), size);
    }
}

static void check(const uint8_t *type, const uint8_t *ip, size_t size, size_t mtu)
{
    const struct rte_ipv4_hdr *ipv4 = (const struct rte_ipv4_hdr *)ip;

    assert(size <= mtu);
    if (type[0] == 0x08 && type[1] == 0x06)
        return;
    assert(has_ip_header(ip, size) && ip_ethertype(ip) == (type[1] << 8 | type[0]));
    if (ip_is_ipv6(ip))
        assert(IPV6_HEADER + (size_t)rte_be_to_cpu_16(((const struct rte_ipv6_hdr *)ip)->payload_len) ==
               size);
    else
        assert(rte_be_to_cpu_16(ipv4->total_length) == size &&
               checksum_sum(ip, rte_ipv4_hdr_len(ipv4)) == 0xffff);
}

/* The adapter answers a CENSUS record only after it has delivered and sent everything before it. */
static void check_infiniband(void)
{
    const struct record *record = (const struct record *)buffer;
    const uint8_t *message = (const uint8_t *)(record + 1);

    send_parts(surroundings.infiniband, &(struct record){.kind = CENSUS}, sizeof(*record), 0);
    while (TEMP_FAILURE_RETRY(recv(surroundings.infiniband, buffer, sizeof(buffer), 0)) > 0 &&
           record->kind != CENSUS)
        check(message, message + IPOIB_HEADER, record->length - IPOIB_HEADER,
              record->is_global ? DATAGRAM_MTU_MAX : CONNECTED_MTU_MAX);
}

static void check_ethernet(void)
{
    for (ssize_t size; (size = recv(surroundings.ethernet, buffer, sizeof(buffer), MSG_DONTWAIT)) > 0;) {
        size_t header_size = ethernet_header_size(size);

        check(buffer + header_size - 2, buffer + header_size, size - header_size, ETHERNET_MTU);
    }
}

static void audit_buffers(void)
{
    static long first;
    const char *reply = hosted_call("{\"method\":\"appliance.dataplane.GetCounters\"}");
    long known = reply_number(reply, "\"free_buffers\"") + reply_number(reply, "\"held_packets\"");

    first = first ?: known;
    assert(known > first - BUFFERS_POSTED_LATE);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static unsigned inputs;
    unsigned count = 0;
    struct lead lead;

    if (inputs++ % INPUTS_PER_AUDIT == 0)
        audit_buffers();
    for (; size >= sizeof(lead) && count < PACKETS_MAX; count++) {
        memcpy(&lead, data, sizeof(lead));
        lead.size = RTE_MIN((size_t)lead.size, size - sizeof(lead));
        inject(lead, data + sizeof(lead));
        data += sizeof(lead) + lead.size;
        size -= sizeof(lead) + lead.size;
    }
    check_infiniband();
    /* Each call waits for a pass of the worker's loop, which takes at least one frame from the wire. */
    for (unsigned round = 0; round <= count; round++)
        hosted_call("{\"method\":\"appliance.dataplane.UpdateRoutes\"}");
    check_infiniband();
    check_ethernet();
    return 0;
}
