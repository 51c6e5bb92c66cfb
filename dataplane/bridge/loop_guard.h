/*
 * Keeps a bridge from closing a loop. IPoIB carries only IP and ARP, and so no spanning tree. Instead each
 * member asks twice a second for an address in 0.0.0.0/8, which no host has and no gateway relays. Whoever is
 * heard on two members joins them too, and one of the two gateways gives way. In a pair, that is the standby.
 *
 * This has no I/O. Times are in milliseconds.
 */
#pragma once

#include "tables/links.h"

enum { PROBE_INTERVAL_MS = 500, RIVAL_MAX = 8 };

enum bridge_role { ROLE_MASTER, ROLE_STANDBY, ROLE_ALONE };

struct rival {
    uint32_t id;
    link_set open; /* our members, on which its probe said that it forwards */
    uint64_t last_heard, heard_until[LINK_MAX];
    struct rte_ether_addr mac; /* zero unless heard on Ethernet */
};

/* Sets of members. One that is up and in none of the others is open. */
struct member_states {
    link_set up, listening;
    link_set yielding; /* to another gateway */
    link_set looped;   /* it hears an earlier member */
    link_set standing_by;
    link_set leaving; /* those of them that still pass unicast, while hosts turn to the new master */
    bool has_rival;
    struct rte_ether_addr rival_mac;
};

struct loop_guard {
    uint32_t id;
    enum bridge_role role;
    struct member_states states;
    link_set last_open; /* as master */
    uint64_t leaving_until;
    uint64_t listening_until[LINK_MAX], looped_until[LINK_MAX];
    struct rival rivals[RIVAL_MAX];
};

static inline link_set open_members(const struct member_states *states)
{
    return states->up & ~(states->listening | states->yielding | states->looped | states->standing_by);
}

void loop_guard_init(struct loop_guard *guard, uint64_t random);
void loop_guard_set_role(struct loop_guard *guard, enum bridge_role role, uint64_t now);

/* The address that this member's probe asks for. */
union address loop_guard_probe(const struct loop_guard *guard, unsigned member);
bool is_loop_probe(union address target);

/* `mac` is NULL on InfiniBand. */
void loop_guard_hear(struct loop_guard *guard, unsigned member, union address target,
                     const struct rte_ether_addr *mac, uint64_t now);

/* Renews the verdict, and returns whether it has changed. */
bool loop_guard_update(struct loop_guard *guard, link_set up, uint64_t now);
