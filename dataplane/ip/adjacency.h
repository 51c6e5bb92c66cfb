/*
 * An adjacency caches how a worker sends to a router, or to a host on a link. The slow path writes it, and
 * the fast path then reads these 32 bytes instead of the next hop, neighbour, peer and connection.
 *
 * Each worker has its own. A router's is found by its next hop. A host's is found by its VRF and address, so
 * it also serves as a host route, and saves the look-up in the trie. Changes reach them through
 * tables/changes.h.
 */
#pragma once

#include "ip/egress.h"
#include "tables/changes.h"

enum { HOST_ADJACENCIES = 65536, HOST_SPREAD = 0x9e37 };

enum output_kind { OUTPUT_WORKER, OUTPUT_ETHERNET, OUTPUT_DATAGRAM, OUTPUT_CONNECTION, OUTPUT_VLANS };
enum { OUTPUT_NONE = 0, FIRST_VLANS_OUTPUT = 1 + WORKER_MAX, OUTPUT_BITS = 11 };

/*
 * Packets with the same output are sent together. Each worker is an output, and each link has one of every
 * other kind. But the VLANs of a port have one together, so that a burst of many tenants leaves in one go.
 */
static inline uint16_t output_of(enum output_kind kind, unsigned number)
{
    static_assert((OUTPUT_CONNECTION + 1) * LINK_MAX <= 1 << OUTPUT_BITS,
                  "an adjacency can name every output");

    static_assert(FIRST_VLANS_OUTPUT + RTE_MAX_ETHPORTS <= LINK_MAX,
                  "the ports' outputs follow the workers'");

    if (kind == OUTPUT_VLANS)
        return FIRST_VLANS_OUTPUT + number;
    return kind * LINK_MAX + number + (kind == OUTPUT_WORKER);
}

static inline enum output_kind output_kind(uint16_t output)
{
    return output >= FIRST_VLANS_OUTPUT && output < LINK_MAX ? OUTPUT_VLANS : output / LINK_MAX;
}

struct __rte_aligned(32) adjacency {
    union {
        /* This is the destination and source MAC. On a VLAN, the tag follows them. */
        __m128i ethernet;
        /* With OUTPUT_VLANS, the link's number stands in place of the tag's type. */
        struct {
            struct rte_ether_addr macs[2];
            uint16_t vlan_link;
        };
        struct datagram_target target;
        struct send_queue *connection;
    };
    uint64_t key; /* See adjacency_key(). */
    uint16_t hop; /* This is the next hop's number, with HOP_ON_LINK for a host. */
    uint16_t mtu; /* A larger packet takes the slow path. */
    /* SYNs are clamped by these two. This MTU also counts a connection that a large packet would open. */
    uint16_t endpoint_mtu;
    uint16_t mss : 2;              /* This is an enum mss_mode. */
    uint16_t slot : 3;             /* A datagram leaves by this port of its link. */
    uint16_t output : OUTPUT_BITS; /* An unused adjacency has OUTPUT_NONE. */
};

static_assert(sizeof(struct adjacency) == 32, "two adjacencies share a cache line");

struct adjacencies {
    /* The hosts come first. A router's place follows from the number of its next hop. */
    struct adjacency entries[HOST_ADJACENCIES + NEXT_HOP_MAX];
    union address ipv6_hosts[HOST_ADJACENCIES];
    uint64_t changes_seen, routes_seen;
    /*
     * Every key includes the epoch, which grows when a route changes or the neighbours' `used` bits are
     * cleared. The next packet then misses, and looks up its route. If that is still the same,
     * adjacency_search() renews the key and the bit, so the packet stays on the fast path.
     */
    uint32_t epoch;
    uint32_t marks_epoch; /* The bits were last cleared at the start of this epoch. */
    unsigned revision;    /* This grows whenever an adjacency is written or forgotten. */
};

extern _Thread_local struct adjacencies *adjacencies;

int adjacencies_init(void);

/* The low bits of a host's key are the VRF's number and these flags. The epoch lies above them. */
enum {
    KEY_IPV6 = 1 << 9,
    KEY_MULTIPATH = 1 << 10, /* Only some of the host's flows go this way, so it is no host route. */
    EPOCH_STEP = 1 << 11,
};

static_assert((int)VRF_MAX <= KEY_IPV6, "a VRF's number fits below the flags");

static inline uint32_t host_scope(unsigned vrf, bool is_ipv6)
{
    return vrf | (is_ipv6 ? KEY_IPV6 : 0);
}

/* Returns the high half of a host's key: its IPv4 address, or a mix of its IPv6 subnet and its last bytes. */
static inline uint32_t host_word(const uint8_t *address, bool is_ipv6)
{
    return address_end(address, is_ipv6) ^ (is_ipv6 ? ((const any_uint16 *)address)[3] : 0);
}

/* `hop` is what the route look-up returned, and has HOP_MULTIPATH if it was chosen among several. */
static inline uint64_t adjacency_key(uint32_t epoch, uint32_t hop, uint32_t scope, uint32_t word)
{
    if (!(hop & HOP_ON_LINK))
        return epoch;
    return (uint64_t)word << 32 | epoch | scope | (hop & HOP_MULTIPATH ? KEY_MULTIPATH : 0);
}

/*
 * Returns where an adjacency usually is. Hosts with consecutive addresses lie side by side, so they share
 * cache lines and never collide. The rest of the word and the scope decide where they begin.
 */
static inline uint32_t adjacency_place(uint32_t hop, uint32_t scope, uint32_t word)
{
    if (!(hop & HOP_ON_LINK))
        return HOST_ADJACENCIES + hop_number(hop);
    return (uint16_t)(rte_be_to_cpu_32(word) + (word + 3 * scope) * HOST_SPREAD);
}

/* Looks in all places that an adjacency can have. If there is none, it returns one with OUTPUT_NONE. */
const struct adjacency *adjacency_search(const struct vrf *vrf, uint32_t hop, union address destination);

void adjacency_remember(const struct next_hop *hop, union address destination, struct neighbour *neighbour,
                        const struct egress *egress);

/* Fills in an adjacency for a multicast group. Returns false if its packets must wait at present. */
bool adjacency_lead_to_group(struct adjacency *adjacency, const struct link *link, union address group);

/* Returns whether the link's packets need nothing but their own tag. Call workers_reconsider() if that
 * changes. */
static inline bool link_is_plain_vlan(const struct link *link)
{
    return link->vlan && !link->bridge && !link->rates && !link->priorities;
}

/* Forgets how to send to the neighbours with this MAC. */
void adjacencies_forget(const struct rte_ether_addr *mac);

void adjacencies_read_changes(void);

/* The fast path must call this before each burst. */
static inline void adjacencies_update(void)
{
    if (unlikely(changes_are_waiting(adjacencies->changes_seen) ||
                 routes_version != adjacencies->routes_seen))
        adjacencies_read_changes();
}
