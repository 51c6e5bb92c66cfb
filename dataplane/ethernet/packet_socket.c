#include "ethernet/packet_socket.h"

#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/counters.h"

/* A slot has room for the largest IP packet, Linux's slot header and the link header. */
enum { SLOT_SIZE = 65536 + 256, BLOCK_SIZE = 1 << 20, BLOCKS = 32 };
enum { SLOTS_PER_BLOCK = BLOCK_SIZE / SLOT_SIZE, SLOTS = BLOCKS * SLOTS_PER_BLOCK };

static _Thread_local int last_socket = -1;

/*
 * This replaces the C library's setsockopt(), because there is no other way to learn the driver's socket. It
 * also skips the driver's request to join a fanout group. DPDK 24.11 makes that even for a single socket, and
 * Linux would then reassemble fragments for nothing.
 */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int setsockopt(int socket, int level, int name, const void *value, socklen_t size)
{
    if (level != SOL_PACKET || name != PACKET_FANOUT)
        return (int)syscall(SYS_setsockopt, socket, level, name, value, size);
    last_socket = socket;
    return 0;
}

void packet_socket_claim(struct packet_socket *socket)
{
    *socket = (struct packet_socket){.sender = last_socket, .receiver = -1};
    last_socket = -1;
}

static int set_option(int socket, int name, int value)
{
    return setsockopt(socket, SOL_PACKET, name, &value, sizeof(value));
}

static int refuse_all_frames(int socket)
{
    struct sock_filter refuse = BPF_STMT(BPF_RET | BPF_K, 0);
    const struct sock_fprog program = {.len = 1, .filter = &refuse};

    return setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

int packet_socket_open(struct packet_socket *own, unsigned interface_index)
{
    const struct tpacket_req layout = {BLOCK_SIZE, BLOCKS, SLOT_SIZE, SLOTS};
    const struct sockaddr_ll address = {
        .sll_family = AF_PACKET, .sll_protocol = RTE_BE16(ETH_P_ALL), .sll_ifindex = (int)interface_index};

    own->receiver = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
    if (own->receiver < 0 || refuse_all_frames(own->sender) != 0 ||
        set_option(own->receiver, PACKET_VERSION, TPACKET_V2) != 0 ||
        set_option(own->receiver, PACKET_VNET_HDR, true) != 0 ||
        set_option(own->receiver, PACKET_IGNORE_OUTGOING, true) != 0 ||
        setsockopt(own->receiver, SOL_PACKET, PACKET_RX_RING, &layout, sizeof(layout)) != 0)
        return -errno;

    void *ring =
        mmap(NULL, (size_t)BLOCKS * BLOCK_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, own->receiver, 0);
    if (ring == MAP_FAILED)
        return -errno;
    own->ring = ring;
    return bind(own->receiver, (const struct sockaddr *)&address, sizeof(address)) == 0 ? 0 : -errno;
}

void packet_socket_close(const struct packet_socket *socket)
{
    if (socket->ring)
        munmap(socket->ring, (size_t)BLOCKS * BLOCK_SIZE);
    if (socket->receiver >= 0)
        close(socket->receiver);
}

/* Returns the next slot, or NULL if Linux has not filled it yet. */
static struct tpacket2_hdr *filled_slot(const struct packet_socket *socket)
{
    struct tpacket2_hdr *slot = (void *)(socket->ring + socket->slot / SLOTS_PER_BLOCK * BLOCK_SIZE +
                                         socket->slot % SLOTS_PER_BLOCK * SLOT_SIZE);

    return __atomic_load_n(&slot->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER ? slot : NULL;
}

static void release_slot(struct packet_socket *socket, struct tpacket2_hdr *slot)
{
    __atomic_store_n(&slot->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
    socket->slot = (socket->slot + 1) % SLOTS;
    socket->is_inside_frame = false;
}

static bool refuse(const struct tpacket2_hdr *slot, const struct link *link, enum drop_reason reason)
{
    count_drop(reason, &(struct dropped){.frame = (const uint8_t *)slot + slot->tp_mac,
                                         .size = slot->tp_snaplen,
                                         .link = link});
    return false;
}

/* Returns false if the frame must be discarded, and has then counted the drop. */
static bool begin_frame(struct unfinished *frame, struct tpacket2_hdr *slot, const struct link *link)
{
    uint8_t *bytes = (uint8_t *)slot + slot->tp_mac;
    struct virtio_net_hdr vnet_header;

    memcpy(&vnet_header, bytes - sizeof(vnet_header), sizeof(vnet_header));
    if (slot->tp_snaplen < slot->tp_len)
        return refuse(slot, link, DROP_oversized_frame);
    if (!unfinished_parse(frame, &vnet_header, bytes, slot->tp_len))
        return refuse(slot, link, DROP_bad_offload);
    return unfinished_next_size(frame) <= HEAD_ROOM - RTE_VLAN_HLEN ||
           refuse(slot, link, DROP_oversized_frame);
}

/* Puts back the VLAN tag that Linux removed. The frame was copied to 4 bytes after `start` to make room. */
static void restore_tag(uint8_t *start, const struct tpacket2_hdr *slot)
{
    const rte_be16_t tag[] = {rte_cpu_to_be_16(slot->tp_vlan_tpid), rte_cpu_to_be_16(slot->tp_vlan_tci)};

    memmove(start, start + RTE_VLAN_HLEN, 2 * RTE_ETHER_ADDR_LEN);
    memcpy(start + 2 * RTE_ETHER_ADDR_LEN, tag, sizeof(tag));
}

static void take_piece(struct packet_socket *socket, struct tpacket2_hdr *slot, struct rte_mbuf *piece)
{
    const unsigned tag_size = slot->tp_status & TP_STATUS_VLAN_VALID ? RTE_VLAN_HLEN : 0;
    uint8_t *start = packet_data(piece);

    piece->pkt_len = piece->data_len = tag_size + unfinished_next_size(&socket->frame);
    socket->is_inside_frame = !unfinished_take(&socket->frame, start + tag_size);
    if (tag_size > 0)
        restore_tag(start, slot);
    if (!socket->is_inside_frame)
        release_slot(socket, slot);
}

/* This is not inlined, so that it takes no registers from the receive loop of other NICs. */
__rte_noinline unsigned packet_socket_receive(struct packet_socket *socket, const struct link *link,
                                              struct rte_mbuf **frames)
{
    unsigned count = 0;

    /* Discarded frames count toward the limit too, so that a flood of them cannot keep the worker here. */
    for (unsigned turn = 0; turn < BURST_MAX; turn++) {
        struct tpacket2_hdr *slot = filled_slot(socket);

        if (!slot)
            break;
        if (!socket->is_inside_frame && !begin_frame(&socket->frame, slot, link)) {
            release_slot(socket, slot);
            continue;
        }
        /* If no buffer is free, the frame stays in the ring for the next poll. */
        frames[count] = rte_pktmbuf_alloc(pools.heads);
        if (!frames[count])
            break;
        take_piece(socket, slot, frames[count++]);
    }
    return count;
}

unsigned packet_socket_mtu(const struct packet_socket *socket, unsigned interface_index)
{
    struct ifreq request = {.ifr_ifindex = (int)interface_index};

    return ioctl(socket->sender, SIOCGIFNAME, &request) == 0 &&
                   ioctl(socket->sender, SIOCGIFMTU, &request) == 0
               ? request.ifr_mtu
               : 0;
}

/* Returns -1 once the interface is gone. */
static int bound_index(const struct packet_socket *socket)
{
    struct sockaddr_ll address = {0};

    getsockname(socket->receiver, (struct sockaddr *)&address, &(socklen_t){sizeof(address)});
    return address.sll_ifindex;
}

bool packet_socket_is_orphaned(const struct packet_socket *socket)
{
    return bound_index(socket) < 0;
}

int packet_socket_ethtool(const struct packet_socket *socket, void *command)
{
    struct ifreq request = {.ifr_ifindex = bound_index(socket)};

    if (ioctl(socket->receiver, SIOCGIFNAME, &request) != 0)
        return -errno;
    request.ifr_data = command;
    return ioctl(socket->receiver, SIOCETHTOOL, &request) == 0 ? 0 : -errno;
}

uint64_t packet_socket_drops(struct packet_socket *socket)
{
    struct tpacket_stats counts = {0};

    /* Linux resets the statistics when they are read, so they are added up here. */
    getsockopt(socket->receiver, SOL_PACKET, PACKET_STATISTICS, &counts, &(socklen_t){sizeof(counts)});
    return socket->drops += counts.tp_drops;
}

static void clear_error(int socket)
{
    getsockopt(socket, SOL_SOCKET, SO_ERROR, &(int){0}, &(socklen_t){sizeof(int)});
}

void packet_socket_clear_errors(int receiver, void *socket)
{
    clear_error(receiver);
    clear_error(((const struct packet_socket *)socket)->sender);
}
