#include "offload/conntrack.h"

#include <errno.h>

#include <libmnl/libmnl.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

enum { MESSAGE_MAX = 4096 };

static struct mnl_socket *kernel;
static alignas(struct nlmsghdr) char buffer[MESSAGE_MAX];

static void put_address(struct nlmsghdr *message, uint16_t ipv4_type, uint16_t ipv6_type,
                        union address address)
{
    if (address_is_ipv4(address))
        mnl_attr_put_u32(message, ipv4_type, address.words[3]);
    else
        mnl_attr_put(message, ipv6_type, sizeof(address), &address);
}

static struct nlmsghdr *begin(uint8_t type, const struct tuple *tuple, uint16_t zone)
{
    struct nlmsghdr *message = mnl_nlmsg_put_header(buffer);
    struct nfgenmsg *header = mnl_nlmsg_put_extra_header(message, sizeof(*header));

    message->nlmsg_type = NFNL_SUBSYS_CTNETLINK << 8 | type;
    message->nlmsg_flags = NLM_F_REQUEST;
    header->nfgen_family = address_is_ipv4(tuple->source) ? AF_INET : AF_INET6;

    struct nlattr *whole = mnl_attr_nest_start(message, CTA_TUPLE_ORIG);
    struct nlattr *part = mnl_attr_nest_start(message, CTA_TUPLE_IP);
    put_address(message, CTA_IP_V4_SRC, CTA_IP_V6_SRC, tuple->source);
    put_address(message, CTA_IP_V4_DST, CTA_IP_V6_DST, tuple->destination);
    mnl_attr_nest_end(message, part);
    part = mnl_attr_nest_start(message, CTA_TUPLE_PROTO);
    mnl_attr_put_u8(message, CTA_PROTO_NUM, tuple->protocol);
    mnl_attr_put_u16(message, CTA_PROTO_SRC_PORT, tuple->source_port);
    mnl_attr_put_u16(message, CTA_PROTO_DST_PORT, tuple->destination_port);
    mnl_attr_nest_end(message, part);
    mnl_attr_nest_end(message, whole);
    mnl_attr_put_u16(message, CTA_ZONE, htons(zone));
    return message;
}

/*
 * Each request has one answer. After a failure the socket is replaced, so that a late answer is not taken for
 * the next request's.
 */
static int ask(const struct nlmsghdr *message, mnl_cb_t read, void *found)
{
    ssize_t size = -1;

    kernel = kernel ?: mnl_socket_open2(NETLINK_NETFILTER, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (!kernel)
        return errno;
    if (mnl_socket_sendto(kernel, message, message->nlmsg_len) >= 0)
        size = mnl_socket_recvfrom(kernel, buffer, sizeof(buffer));
    if (size >= 0)
        return mnl_cb_run(buffer, size, 0, 0, read, found) == MNL_CB_ERROR ? errno : 0;
    mnl_socket_close(kernel);
    kernel = NULL;
    return EIO;
}

static const struct nlattr *child(const struct nlattr *nest, uint16_t type)
{
    const struct nlattr *each;

    if (!nest)
        return NULL;
    mnl_attr_for_each_nested(each, nest)
    {
        if (mnl_attr_get_type(each) == type)
            return each;
    }
    return NULL;
}

/* A missing attribute reads as zero. */
static void copy_value(void *value, size_t size, const struct nlattr *attribute)
{
    memset(value, 0, size);
    if (attribute && mnl_attr_get_payload_len(attribute) == size)
        memcpy(value, mnl_attr_get_payload(attribute), size);
}

static union address read_address(const struct nlattr *addresses, uint16_t ipv4_type, uint16_t ipv6_type)
{
    const struct nlattr *ipv4 = child(addresses, ipv4_type);
    union address ipv6;

    copy_value(&ipv6, sizeof(ipv6), child(addresses, ipv6_type));
    return ipv4 ? address_from_ipv4(mnl_attr_get_u32(ipv4)) : ipv6;
}

static struct tuple read_tuple(const struct nlattr *nest)
{
    const struct nlattr *addresses = child(nest, CTA_TUPLE_IP), *ports = child(nest, CTA_TUPLE_PROTO);
    struct tuple tuple = {.source = read_address(addresses, CTA_IP_V4_SRC, CTA_IP_V6_SRC),
                          .destination = read_address(addresses, CTA_IP_V4_DST, CTA_IP_V6_DST)};

    copy_value(&tuple.protocol, sizeof(tuple.protocol), child(ports, CTA_PROTO_NUM));
    copy_value(&tuple.source_port, sizeof(tuple.source_port), child(ports, CTA_PROTO_SRC_PORT));
    copy_value(&tuple.destination_port, sizeof(tuple.destination_port), child(ports, CTA_PROTO_DST_PORT));
    return tuple;
}

static int read_attribute(const struct nlattr *attribute, void *argument)
{
    struct conntrack *found = argument;

    switch (mnl_attr_get_type(attribute)) {
    case CTA_TUPLE_ORIG:
        found->original = read_tuple(attribute);
        break;
    case CTA_TUPLE_REPLY:
        found->reply = read_tuple(attribute);
        break;
    case CTA_ID:
        found->id = mnl_attr_get_u32(attribute);
        break;
    case CTA_STATUS:
        found->status = ntohl(mnl_attr_get_u32(attribute));
        break;
    case CTA_MARK:
        found->mark = ntohl(mnl_attr_get_u32(attribute));
        break;
    case CTA_PROTOINFO:
        copy_value(&found->tcp_state, sizeof(found->tcp_state),
                   child(child(attribute, CTA_PROTOINFO_TCP), CTA_PROTOINFO_TCP_STATE));
        break;
    default:
        break;
    }
    return MNL_CB_OK;
}

static int read_flow(const struct nlmsghdr *message, void *found)
{
    return mnl_attr_parse(message, sizeof(struct nfgenmsg), read_attribute, found);
}

int conntrack_get(const struct tuple *tuple, uint16_t zone, struct conntrack *found)
{
    *found = (struct conntrack){.zone = zone};
    return ask(begin(IPCTNL_MSG_CT_GET, tuple, zone), read_flow, found);
}

/*
 * Conntrack does not see offloaded segments, so its sequence numbers go stale. Without these flags it would
 * refuse later segments and resets, and end an idle flow after five minutes.
 */
static void put_tcp_flags(struct nlmsghdr *message)
{
    const struct nf_ct_tcp_flags flags = {.flags = IP_CT_TCP_FLAG_BE_LIBERAL,
                                          .mask = IP_CT_TCP_FLAG_BE_LIBERAL | IP_CT_TCP_FLAG_MAXACK_SET |
                                                  IP_CT_TCP_FLAG_DATA_UNACKNOWLEDGED};
    struct nlattr *whole = mnl_attr_nest_start(message, CTA_PROTOINFO);
    struct nlattr *tcp = mnl_attr_nest_start(message, CTA_PROTOINFO_TCP);

    mnl_attr_put(message, CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, sizeof(flags), &flags);
    mnl_attr_put(message, CTA_PROTOINFO_TCP_FLAGS_REPLY, sizeof(flags), &flags);
    mnl_attr_nest_end(message, tcp);
    mnl_attr_nest_end(message, whole);
}

int conntrack_renew(const struct conntrack *flow, uint32_t seconds)
{
    struct nlmsghdr *message = begin(IPCTNL_MSG_CT_NEW, &flow->original, flow->zone);

    message->nlmsg_flags |= NLM_F_ACK;
    mnl_attr_put_u32(message, CTA_TIMEOUT, htonl(seconds));
    if (flow->original.protocol == IPPROTO_TCP)
        put_tcp_flags(message);
    /*
     * Linux would mark a UDP stream as assured after two seconds, but no longer sees it. A full conntrack
     * table may evict flows that are not assured.
     */
    else if (flow->status & IPS_SEEN_REPLY && !(flow->status & IPS_ASSURED))
        mnl_attr_put_u32(message, CTA_STATUS, htonl(flow->status | IPS_ASSURED));
    return ask(message, NULL, NULL);
}
