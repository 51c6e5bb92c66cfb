#include "ethernet/fair_queue.h"

#include "packet/control.h"

enum {
    CONTROL_TENANT = 0,
    CONTROL_FRAMES = 64,             /* No other tenant may use this part of the queue. */
    SHARED_FRAMES = FAIR_FRAMES / 2, /* The rest is for the tenants and hosts that have less than a share. */
    QUANTUM = 2048,
};

struct place {
    unsigned tenant, hash;
};

static struct place place_of(const struct rte_mbuf *frame, const struct link *link)
{
    const unsigned start = RTE_ETHER_HDR_LEN + (link->vlan ? RTE_VLAN_HLEN : 0);
    uint8_t *ip = (uint8_t *)packet_data(frame) + start;
    struct headers headers;

    if (!ethertype_is_ip(((const rte_be16_t *)ip)[-1]))
        return (struct place){CONTROL_TENANT, link->number % FAIR_CLASSES};

    /* Hosts with consecutive addresses never collide, whether they all send to one host or receive from it.
     */
    const union address source = ip_source(ip);
    const unsigned last_word = rte_be_to_cpu_32(source.words[3]),
                   hash = (rte_be_to_cpu_32(ip_destination(ip).words[3]) + 37 * last_word) % FAIR_CLASSES;

    if (frame->port & PACKET_FROM_TWIN) {
        headers_parse(&headers, ip, frame->data_len - start);
        if (headers_are_control(&headers, frame->data_len - start))
            return (struct place){CONTROL_TENANT, hash};
    }
    if (link->vrf == vrfs && link->punts && route_lookup(vrfs, source)->type == ROUTE_LOCAL)
        return (struct place){1 + VRF_MAX + last_word % FAIR_NAT_TENANTS, hash};
    return (struct place){1 + link->vrf->number, hash};
}

static void join(struct fair_ring *ring, struct fair_member *member)
{
    member->next = ring->last ? ring->last->next : member;
    if (ring->last)
        ring->last->next = member;
    ring->last = member;
    ring->size++;
}

/* Returns the member whose turn it is. One that has overdrawn its bytes sits out until it has earned them. */
static struct fair_member *in_turn(struct fair_ring *ring)
{
    while (ring->last->next->deficit < 0) {
        ring->last = ring->last->next;
        ring->last->deficit += QUANTUM;
    }
    return ring->last->next;
}

/* Charges the member whose turn it is for a frame. Returns true if that was its last, so that it has left. */
static bool charge(struct fair_ring *ring, const struct rte_mbuf *frame)
{
    struct fair_member *member = ring->last->next;

    member->deficit -= (int32_t)frame->pkt_len;
    if (--member->count > 0)
        return false;
    member->deficit = 0;
    ring->last->next = member->next;
    if (--ring->size == 0)
        ring->last = NULL;
    return true;
}

static bool has_room(const struct fair_queue *queue, const struct fair_tenant *tenant, unsigned in_class)
{
    const bool is_control = tenant == &queue->tenants[CONTROL_TENANT];
    const unsigned even = SHARED_FRAMES / RTE_MAX(queue->ring.size, 1U);
    const unsigned share = RTE_MAX(even, is_control ? (unsigned)CONTROL_FRAMES : 1U),
                   own = tenant->member.count;

    if (queue->count >= FAIR_FRAMES - (is_control ? 0 : CONTROL_FRAMES))
        return false;
    return own < share || (own <= share + share / 2 && in_class * tenant->ring.size < share);
}

/* There is always a free class, because each one in use has a frame. */
static struct fair_class *open_class(struct fair_queue *queue, struct fair_tenant *tenant, unsigned hash)
{
    struct fair_class *class = (struct fair_class *)queue->unused_classes;

    if (class)
        queue->unused_classes = class->member.next;
    else
        class = &queue->classes[queue->classes_touched++];
    class->member.hash = hash;
    tenant->classes[hash] = 1 + (class - queue->classes);
    join(&tenant->ring, &class->member);
    return class;
}

bool fair_queue_add(struct fair_queue *queue, struct rte_mbuf *frame, const struct link *link)
{
    const struct place place = place_of(frame, link);
    struct fair_tenant *tenant = &queue->tenants[place.tenant];
    const unsigned number = tenant->classes[place.hash];

    if (!has_room(queue, tenant, number ? queue->classes[number - 1].member.count : 0))
        return false;

    struct fair_class *class = number ? &queue->classes[number - 1] : open_class(queue, tenant, place.hash);
    packet_list_append(&class->frames, frame);
    class->member.count++;
    if (tenant->member.count++ == 0)
        join(&queue->ring, &tenant->member);
    queue->count++;
    return true;
}

struct rte_mbuf *fair_queue_take(struct fair_queue *queue)
{
    struct fair_tenant *tenant = (struct fair_tenant *)in_turn(&queue->ring);
    struct fair_class *class = (struct fair_class *)in_turn(&tenant->ring);
    struct rte_mbuf *frame = packet_list_take(&class->frames);

    if (charge(&tenant->ring, frame)) {
        tenant->classes[class->member.hash] = 0;
        class->member.next = queue->unused_classes;
        queue->unused_classes = &class->member;
    }
    charge(&queue->ring, frame);
    queue->count--;
    return frame;
}
