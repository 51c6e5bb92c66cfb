#include "ethernet/fair_queue.h"

#include "packet/headers.h"

/* Once the queue is half full, only classes with less than the average share may grow. */
enum { FRAME_MAX = 1024 };

static unsigned class_of(const struct rte_mbuf *frame)
{
    const rte_be16_t *type = &((const struct rte_ether_hdr *)packet_data(frame))->ether_type;

    if (*type == RTE_BE16(RTE_ETHER_TYPE_VLAN))
        type += RTE_VLAN_HLEN / sizeof(*type);
    return ethertype_is_ip(*type) ? rte_be_to_cpu_32(ip_destination(type + 1).words[3]) % FAIR_CLASSES : 0;
}

bool fair_queue_add(struct fair_queue *queue, struct rte_mbuf *frame)
{
    unsigned class = class_of(frame), *count = &queue->classes[class].count;
    bool has_its_share = *count * __builtin_popcountll(queue->occupied) >= queue->count;

    if (queue->count >= (has_its_share ? FRAME_MAX / 2 : FRAME_MAX))
        return false;
    packet_list_append(&queue->classes[class].frames, frame);
    queue->occupied |= RTE_BIT64(class);
    queue->count++;
    ++*count;
    return true;
}

struct rte_mbuf *fair_queue_take(struct fair_queue *queue)
{
    uint64_t later = queue->occupied & UINT64_MAX << queue->turn;
    unsigned class = __builtin_ctzll(later ?: queue->occupied);

    queue->turn = (class + 1) % FAIR_CLASSES;
    queue->count--;
    if (--queue->classes[class].count == 0)
        queue->occupied &= ~RTE_BIT64(class);
    return packet_list_take(&queue->classes[class].frames);
}
