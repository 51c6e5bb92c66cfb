/*
 * This library confines dnsmasq to one VRF. It is loaded with LD_PRELOAD, and is no part of the dataplane's
 * process.
 *
 * "ip vrf exec" would not do. It binds every socket to the VRF, so a tenant's dnsmasq could not ask the
 * site's name servers. It also leaves the other VRFs' addresses in sight, and dnsmasq's relay fails if two
 * links have its address.
 *
 * CONFINE_VRF names the VRF, and is empty for the default one. CONFINE_LINKS names the links that dnsmasq
 * serves, with a space before and after each.
 */
#include <dlfcn.h>
#include <errno.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define ORIGINAL(function) ((typeof(&(function)))dlsym(RTLD_NEXT, #function))

static const char *setting(const char *name)
{
    const char *value = getenv(name);

    return value ? value : "";
}

/* A socket that stayed outside its VRF would serve the default VRF's hosts, so a failure ends the process. */
static void put_in_vrf(int fd)
{
    const char *vrf = setting("CONFINE_VRF");

    if (*vrf && setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, vrf, strlen(vrf)) != 0) {
        perror("cannot bind a socket to the VRF");
        _Exit(EXIT_FAILURE);
    }
}

static bool is_ip(int family)
{
    return family == AF_INET || family == AF_INET6;
}

/* dnsmasq pings an address from a raw socket before it offers it. */
int socket(int domain, int type, int protocol)
{
    int fd = ORIGINAL(socket)(domain, type, protocol);

    if (fd >= 0 && is_ip(domain) && (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_RAW)
        put_in_vrf(fd);
    return fd;
}

/* The sockets of the services go into the VRF. Those that ask upstream servers have high ports, and stay
 * outside. */
int bind(int fd, __CONST_SOCKADDR_ARG addr, socklen_t len)
{
    int family = addr.__sockaddr__->sa_family;

    if (family == AF_NETLINK) {
        /* dnsmasq watches routes only for dial-up links, and each route from BGP would wake every tenant's
         * process. */
        struct sockaddr_nl quieter = *(const struct sockaddr_nl *)addr.__sockaddr__;

        quieter.nl_groups &= ~(RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE);
        return ORIGINAL(bind)(fd, (const struct sockaddr *)&quieter, len);
    }
    if (is_ip(family)) {
        uint16_t port =
            ntohs(family == AF_INET ? addr.__sockaddr_in__->sin_port : addr.__sockaddr_in6__->sin6_port);

        if (port != 0 && port < IPPORT_RESERVED)
            put_in_vrf(fd);
    }
    return ORIGINAL(bind)(fd, addr, len);
}

/* For "server=ADDRESS@VRF", dnsmasq only steers its queries. The answers would not find a socket outside the
 * VRF. */
int setsockopt(int fd, int level, int optname, const void *optval, socklen_t optlen)
{
    if ((level == IPPROTO_IP && optname == IP_UNICAST_IF) ||
        (level == IPPROTO_IPV6 && optname == IPV6_UNICAST_IF)) {
        put_in_vrf(fd);
        return 0;
    }
    return ORIGINAL(setsockopt)(fd, level, optname, optval, optlen);
}

/*
 * Linux gives the VRF as the interface of a TCP connection, and dnsmasq would close it for not coming from a
 * link. With no answer it accepts the connection, which the firewall has already checked by its link.
 */
int getsockopt(int fd, int level, int optname, void *restrict optval, socklen_t *restrict optlen)
{
    if (level == IPPROTO_IP && optname == IP_PKTOPTIONS && *setting("CONFINE_VRF")) {
        errno = ENOPROTOOPT;
        return -1;
    }
    return ORIGINAL(getsockopt)(fd, level, optname, optval, optlen);
}

/* An interface that has gone may have been ours. */
static bool is_foreign(int fd, int index)
{
    struct ifreq interface = {.ifr_ifindex = index};
    char word[IFNAMSIZ + 2];

    if (ioctl(fd, SIOCGIFNAME, &interface) != 0)
        return false;
    (void)snprintf(word, sizeof(word), " %s ", interface.ifr_name);
    return !strstr(setting("CONFINE_LINKS"), word);
}

static bool is_about_another_link(int fd, const struct nlmsghdr *header)
{
    if (header->nlmsg_type == RTM_NEWADDR || header->nlmsg_type == RTM_DELADDR)
        return is_foreign(fd, (int)((const struct ifaddrmsg *)NLMSG_DATA(header))->ifa_index);
    if (header->nlmsg_type == RTM_NEWNEIGH)
        return is_foreign(fd, ((const struct ndmsg *)NLMSG_DATA(header))->ndm_ifindex);
    return false;
}

/* Blanks what Linux tells of other links' addresses and neighbours. Their changes then cause no work either.
 */
ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    ssize_t length = ORIGINAL(recvmsg)(fd, message, flags);
    const struct sockaddr *sender = message->msg_name;

    if (length <= 0 || (flags & (MSG_PEEK | MSG_TRUNC)) || message->msg_iovlen != 1)
        return length;
    if (!sender || message->msg_namelen != sizeof(struct sockaddr_nl) || sender->sa_family != AF_NETLINK)
        return length;

    ssize_t left = length;

    for (struct nlmsghdr *each = message->msg_iov->iov_base; NLMSG_OK(each, left);
         each = NLMSG_NEXT(each, left))
        if (is_about_another_link(fd, each))
            each->nlmsg_type = NLMSG_NOOP;
    return length;
}
