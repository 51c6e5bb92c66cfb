#include "ethernet/packet_socket.h"

#include <linux/if_packet.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Thread_local int last_socket = -1;

/*
 * Stands in for the C library's. DPDK 24.11 joins even a lone socket to a fanout group for which Linux
 * reassembles fragments, and what grows beyond a frame is then lost. No option turns that off, or reveals the
 * socket.
 */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int setsockopt(int socket, int level, int name, const void *value, socklen_t size)
{
    if (level != SOL_PACKET || name != PACKET_FANOUT)
        return (int)syscall(SYS_setsockopt, socket, level, name, value, size);
    last_socket = socket;
    return 0;
}

int packet_socket_claim(void)
{
    int socket = last_socket;

    last_socket = -1;
    return socket;
}

unsigned packet_socket_mtu(int socket, unsigned interface_index)
{
    struct ifreq request = {.ifr_ifindex = (int)interface_index};

    return ioctl(socket, SIOCGIFNAME, &request) == 0 && ioctl(socket, SIOCGIFMTU, &request) == 0
               ? request.ifr_mtu
               : 0;
}

unsigned packet_socket_take_drops(int socket)
{
    struct tpacket_stats counts = {0};

    getsockopt(socket, SOL_PACKET, PACKET_STATISTICS, &counts, &(socklen_t){sizeof(counts)});
    return counts.tp_drops;
}

void packet_socket_clear_error(int socket, void *unused)
{
    getsockopt(socket, SOL_SOCKET, SO_ERROR, &(int){0}, &(socklen_t){sizeof(int)});
}
