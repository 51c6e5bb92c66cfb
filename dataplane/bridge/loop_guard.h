/*
 * The loop guard keeps a bridge from closing a loop. IPoIB carries only IP and ARP, so spanning tree cannot
 * be used.
 *
 * Instead, each member sends a probe twice a second. That is an ARP request for an address in 0.0.0.0/8,
 * which no host has and no gateway relays. Another gateway whose probes arrive on two members is a "rival":
 * it joins the same links, so one of the two must block. In a redundant pair, the standby does.
 *
 * This module does no I/O. Times are in milliseconds.
 */
#pragma once

#include "tables/links.h"

enum { PROBE_INTERVAL_MS = 500, RIVAL_MAX = 8 };

enum bridge_role { ROLE_MASTER, ROLE_STANDBY, ROLE_ALONE };

struct rival {
    uint32_t id;
    member_set open; /* On these members of ours, its probe said that it forwards. */
    uint64_t last_heard, heard_until[MEMBER_MAX];
    struct rte_ether_addr mac; /* This is zero unless it was heard on Ethernet. */
};

/* Each field is the set of members in that state. A member that is up and in no other set is open. */
struct member_states {
    member_set up, listening;
    member_set yielding; /* These are blocked in favour of a rival. */
    member_set looped;   /* These hear the probes of a member with a lower place. */
    member_set standing_by;
    member_set
        leaving; /* These are standing by but still pass unicast, while hosts turn to the new master. */
    bool has_rival;
    struct rte_ether_addr rival_mac;
};

struct loop_guard {
    uint32_t id;
    enum bridge_role role;
    struct member_states states;
    member_set last_open; /* These were open when the gateway became the standby. */
    uint64_t leaving_until;
    uint64_t listening_until[MEMBER_MAX], looped_until[MEMBER_MAX];
    struct rival rivals[RIVAL_MAX];
};

static inline member_set open_members(const struct member_states *states)
{
    return states->up & ~(states->listening | states->yielding | states->looped | states->standing_by);
}

void loop_guard_init(struct loop_guard *guard, uint64_t random);
void loop_guard_set_role(struct loop_guard *guard, enum bridge_role role, uint64_t now);

/* Returns the address that this member's probe asks for. */
union address loop_guard_probe(const struct loop_guard *guard, unsigned member);
bool is_loop_probe(union address target);

/* Records a probe that a member has received. `mac` is NULL on InfiniBand. */
void loop_guard_hear(struct loop_guard *guard, unsigned member, union address target,
                     const struct rte_ether_addr *mac, uint64_t now);

/* Works out the members' states again, and returns whether any has changed. */
bool loop_guard_update(struct loop_guard *guard, member_set up, uint64_t now);
