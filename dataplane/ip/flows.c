#include "ip/flows.h"

#include <rte_malloc.h>

#include "base/clock.h"
#include "base/failure.h"
#include "base/limits.h"

enum { BRIEF_MS = 120 * 1000, ESTABLISHED_MS = 5 * 24 * 3600 * 1000, EXPIRY_STEP = 512 };

_Thread_local unsigned flow_count;

static _Thread_local struct {
    struct flow *all;
    uint32_t *unused; /* the first FLOW_MAX - flow_count are */
    struct index index;
    unsigned next_to_expire;
} flows;

int flows_init(void)
{
    flows.all = rte_calloc("flows", FLOW_MAX, sizeof(struct flow), 0);
    flows.unused = rte_calloc("flows", FLOW_MAX, sizeof(uint32_t), 0);
    if (!flows.all || !flows.unused)
        return FAIL("no hugepage memory is left");
    for (unsigned i = 0; i < FLOW_MAX; i++)
        flows.unused[i] = i;
    return index_init(&flows.index, FLOW_MAX);
}

struct flow_key {
    union address both, peer;
    uint32_t ports;
};

/* With the peer's address beside it, `both` names the host too; and it spreads flows by either address. */
static struct flow_key key_of(const struct headers *headers, enum flow_direction direction)
{
    bool to_peer = direction == TO_PEER;
    union address host = to_peer ? headers->source : headers->destination;
    union address peer = to_peer ? headers->destination : headers->source;
    uint32_t source = headers->tcp->src_port, destination = headers->tcp->dst_port;

    return (struct flow_key){
        .both.halves = {host.halves[0] ^ peer.halves[1], host.halves[1] ^ peer.halves[0]},
        .peer = peer,
        .ports = to_peer ? source << 16 | destination : destination << 16 | source};
}

struct flow *flow_find(const struct vrf *vrf, const struct headers *headers, enum flow_direction direction)
{
    struct flow_key key = key_of(headers, direction);

    for (struct index_entry *entry = index_find(&flows.index, key.ports, key.both); entry;
         entry = index_follow(&entry->next)) {
        struct flow *flow = (struct flow *)entry;

        if (entry->scope == key.ports && address_equal(entry->address, key.both) &&
            address_equal(flow->peer, key.peer) && flow->vrf == vrf)
            return flow;
    }
    return NULL;
}

struct flow *flow_add(const struct vrf *vrf, const struct headers *headers, enum flow_direction direction)
{
    struct flow_key key = key_of(headers, direction);

    if (flow_count == FLOW_MAX)
        return NULL;

    struct flow *flow = &flows.all[flows.unused[FLOW_MAX - ++flow_count]];
    *flow = (struct flow){.key = {.address = key.both, .scope = key.ports},
                          .peer = key.peer,
                          .vrf = vrf,
                          .expires_at = worker_now + milliseconds(BRIEF_MS)};
    index_insert(&flows.index, &flow->key);
    return flow;
}

void flow_remove(struct flow *flow)
{
    index_remove(&flows.index, &flow->key);
    flow->expires_at = 0;
    flows.unused[FLOW_MAX - flow_count--] = flow - flows.all;
}

void flow_note_segment(struct flow *flow, const struct headers *headers, enum flow_direction direction)
{
    uint8_t flags = headers->tcp->tcp_flags;

    if (flags & RTE_TCP_SYN_FLAG)
        flow->host_finished = flow->peer_finished = false;
    if (flags & RTE_TCP_FIN_FLAG)
        *(direction == TO_PEER ? &flow->host_finished : &flow->peer_finished) = true;

    bool is_brief =
        flags & (RTE_TCP_SYN_FLAG | RTE_TCP_RST_FLAG) || (flow->host_finished && flow->peer_finished);
    flow->expires_at = worker_now + milliseconds(is_brief ? BRIEF_MS : ESTABLISHED_MS);
}

void flows_expire_some(void)
{
    for (unsigned i = 0; i < EXPIRY_STEP && flow_count > 0; i++) {
        struct flow *flow = &flows.all[flows.next_to_expire++ % FLOW_MAX];

        if (flow->expires_at != 0 && flow->expires_at < worker_now)
            flow_remove(flow);
    }
}
