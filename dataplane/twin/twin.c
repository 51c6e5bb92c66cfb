#include "twin/twin.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/counters.h"
#include "base/failure.h"
#include "bridge/bridge.h"
#include "framing/framing.h"
#include "framing/ospf.h"
#include "packet/headers.h"
#include "packet/punt_queue.h"
#include "spread/spread.h"
#include "twin/gate.h"
#include "worker/worker.h"

/*
 * A turn reads as many frames as the main thread writes in one, because Linux may forward them all.
 * QUEUE_TURNS turns empty a twin's queue of 1000 frames.
 */
enum { FRAMES_PER_TURN = 256, QUEUE_TURNS = 4 };

struct twin_observer twin_observer;

static sd_event *event_loop;
static sd_event_source *twins[LINK_MAX];

static int descriptor_of(const struct link *link)
{
    return sd_event_source_get_io_fd(twins[link->number]);
}

void twin_write(struct rte_mbuf *packet)
{
    const struct link *from = packet_link(packet), *link = link_or_bridge(from);

    if (!twins[link->number]) {
        drop(packet, DROP_twin_refused);
        return;
    }
    if (!frame_receive(packet) || !spread_receive(packet) || (from->bridge && !bridge_receive(packet)))
        return;
    if (link->learns_groups && packet_is_membership(packet))
        twin_observer.report_heard(packet);
    if (ethertype_is_ip(packet_ethernet_header(packet)->ether_type))
        twin_observer.packet_entering(packet);
    ospf_hear(packet);
    gate_address(packet);

    struct iovec parts[2] = {{packet_ethernet_header(packet), RTE_ETHER_HDR_LEN + packet->data_len}};
    if (packet->nb_segs > 1)
        parts[1] = (struct iovec){packet_data(packet->next), packet->next->data_len};
    if (writev(descriptor_of(link), parts, packet->nb_segs) < 0) {
        drop(packet, DROP_twin_refused);
        return;
    }
    count(EVENT_to_twin);
    rte_pktmbuf_free(packet);
}

/* Returns whether more frames may be waiting. */
static bool read_some(const struct link *link)
{
    static alignas(struct rte_ether_hdr) uint8_t frame[RTE_ETHER_HDR_LEN + IP_PACKET_MAX];

    for (int i = 0; i < FRAMES_PER_TURN; i++) {
        ssize_t size = read(descriptor_of(link), frame, sizeof(frame));

        if (size < RTE_ETHER_HDR_LEN)
            return false;
        count(EVENT_from_twin);
        if (!gate_lets_out((struct rte_ether_hdr *)frame, size))
            count_drop(DROP_rules_missing,
                       &(struct dropped){.frame = frame, .size = size, .link = link, .is_leaving = true});
        else if (link->kind == LINK_BRIDGE)
            bridge_send(link, (struct rte_ether_hdr *)frame, size);
        else
            spread_send(link, (struct rte_ether_hdr *)frame, size, true);
    }
    return true;
}

static int on_readable(sd_event_source *source, int descriptor, uint32_t events, void *link)
{
    /* Someone has deleted the twin. applianced notices that too, and makes another. */
    if (events & EPOLLERR)
        return sd_event_source_set_enabled(source, SD_EVENT_OFF);
    read_some(link);
    return 0;
}

static void send_what_linux_has(void)
{
    LINK_FOREACH (link)
        for (int turns = 0; turns < QUEUE_TURNS && twins[link->number] && read_some(link); turns++)
            workers_empty_inboxes();
    workers_empty_inboxes();
}

/* Linux forwards a packet during the write, so the result can be read from the other twin at once. */
void twins_flush(void)
{
    unsigned written = 0;

    for (enum punt_class class = 0; class < PUNT_CLASS_COUNT; class ++) {
        for (unsigned left = punt_queue_backlog(class); left > 0; left--) {
            twin_write(punt_queue_take_of_class(class));
            if (++written % FRAMES_PER_TURN == 0)
                send_what_linux_has();
        }
    }
    send_what_linux_has();
}

void twins_init(sd_event *loop, struct twin_observer observer)
{
    event_loop = loop;
    twin_observer = observer;
}

int twin_attach(struct link *link)
{
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_NO_CARRIER};

    /* Attaching to a missing device would create a TAP that vanishes when the dataplane exits. */
    if (if_nametoindex(link->name) == 0)
        return FAIL("there is no twin called %s", link->name);

    int descriptor = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL("cannot open /dev/net/tun: %m");
    memcpy(request.ifr_name, link->name, IFNAMSIZ);
    if (ioctl(descriptor, TUNSETIFF, &request) != 0 ||
        sd_event_add_io(event_loop, &twins[link->number], descriptor, EPOLLIN, on_readable, link) < 0) {
        failure_set("cannot attach to the twin %s: %m", link->name);
        close(descriptor);
        return -1;
    }
    sd_event_source_set_io_fd_own(twins[link->number], true);
    return 0;
}

int twin_follow(struct link *link)
{
    if (link->bridge ||
        (twins[link->number] && ioctl(descriptor_of(link), TUNGETIFF, &(struct ifreq){0}) == 0))
        return 0;
    twin_detach(link);
    if (twin_attach(link) != 0)
        return -1;
    twin_set_carrier(link, link->up);
    return 0;
}

void twin_detach(const struct link *link)
{
    twins[link->number] = sd_event_source_disable_unref(twins[link->number]);
}

void twin_set_carrier(const struct link *link, bool up)
{
    if (twins[link->number])
        ioctl(descriptor_of(link), TUNSETCARRIER, &(int){up});
}
