#include "bridge/loop_guard.h"

enum { LISTENING_MS = 3 * PROBE_INTERVAL_MS, MEMORY_MS = 6 * PROBE_INTERVAL_MS, LEAVING_MS = 2000 };
/*
 * A new master waits this long for a former one that has fallen silent. VRRP has already waited about as
 * long.
 */
enum { PARTNER_MEMORY_MS = PROBE_INTERVAL_MS * 6 / 5 };

/*
 * The low 24 bits of a probe's address hold the sender's ID, its member's place, and whether that member is
 * open.
 */
enum { ID_SHIFT = 6, ID_MAX = (1 << 18) - 1, MEMBER_SHIFT = 1, MEMBER_MASK = 31, IS_OPEN = 1 };

void loop_guard_init(struct loop_guard *guard, uint64_t random)
{
    *guard = (struct loop_guard){.id = 1 + random % ID_MAX, .role = ROLE_ALONE};
}

void loop_guard_set_role(struct loop_guard *guard, enum bridge_role role, uint64_t now)
{
    if (role == ROLE_STANDBY && guard->role != ROLE_STANDBY) {
        guard->last_open = open_members(&guard->states);
        guard->leaving_until = now + LEAVING_MS;
    }
    guard->role = role;
}

union address loop_guard_probe(const struct loop_guard *guard, unsigned member)
{
    uint32_t bits =
        guard->id << ID_SHIFT | member << MEMBER_SHIFT | (open_members(&guard->states) >> member & IS_OPEN);

    return address_from_ipv4(rte_cpu_to_be_32(bits));
}

bool is_loop_probe(union address target)
{
    return address_is_ipv4(target) && target.bytes[12] == 0;
}

static struct rival *rival_with(struct loop_guard *guard, uint32_t id)
{
    struct rival *oldest = guard->rivals;

    for (struct rival *rival = guard->rivals; rival < guard->rivals + RIVAL_MAX; rival++) {
        if (rival->id == id)
            return rival;
        if (rival->last_heard < oldest->last_heard)
            oldest = rival;
    }
    *oldest = (struct rival){.id = id};
    return oldest;
}

void loop_guard_hear(struct loop_guard *guard, unsigned member, union address target,
                     const struct rte_ether_addr *mac, uint64_t now)
{
    uint32_t bits = rte_be_to_cpu_32(target.words[3]), sender = bits >> MEMBER_SHIFT & MEMBER_MASK;

    if (bits >> ID_SHIFT == guard->id) {
        if (sender != member)
            guard->looped_until[RTE_MAX(sender, member)] = now + MEMORY_MS;
        return;
    }

    struct rival *rival = rival_with(guard, bits >> ID_SHIFT);
    rival->last_heard = now;
    rival->heard_until[member] = now + MEMORY_MS;
    rival->open = (rival->open & ~(1U << member)) | (bits & IS_OPEN) << member;
    if (mac)
        rival->mac = *mac;
}

static member_set still_running(const uint64_t until[MEMBER_MAX], uint64_t now)
{
    member_set set = 0;

    for (unsigned member = 0; member < MEMBER_MAX; member++)
        set |= (member_set)(until[member] > now) << member;
    return set;
}

static member_set all_but_first(member_set set)
{
    return set & (set - 1);
}

static bool forwards(const struct loop_guard *guard, const struct rival *rival, member_set shared,
                     uint64_t now)
{
    if (guard->role == ROLE_MASTER)
        shared &= still_running(rival->heard_until, now + MEMORY_MS - PARTNER_MEMORY_MS);
    return all_but_first(shared & rival->open);
}

/*
 * If only one of the two gateways is forwarding, it goes on, so that a newcomer disturbs nothing. Otherwise
 * the one with the lower ID forwards.
 */
static bool gives_way(const struct loop_guard *guard, const struct rival *rival, member_set shared,
                      bool it_forwards)
{
    bool we_forward = all_but_first(shared & open_members(&guard->states));

    return we_forward == it_forwards ? rival->id < guard->id : it_forwards;
}

bool loop_guard_update(struct loop_guard *guard, member_set up, uint64_t now)
{
    const struct member_states old = guard->states;

    for (member_set risen = up & ~old.up; risen; risen = all_but_first(risen))
        guard->listening_until[__builtin_ctz(risen)] = now + LISTENING_MS;

    struct member_states states = {.up = up,
                                   .listening = up & still_running(guard->listening_until, now),
                                   .looped = up & still_running(guard->looped_until, now)};
    if (guard->role == ROLE_STANDBY) {
        states.standing_by = all_but_first(up);
        states.leaving = now < guard->leaving_until ? states.standing_by & guard->last_open : 0;
    }
    for (const struct rival *rival = guard->rivals; rival < guard->rivals + RIVAL_MAX; rival++) {
        member_set shared = up & still_running(rival->heard_until, now);
        bool it_forwards = forwards(guard, rival, shared, now);

        /* The two gateways of a pair expect to hear each other, so that alone does not make a rival. */
        if (!all_but_first(shared) || guard->role == ROLE_STANDBY ||
            (guard->role == ROLE_MASTER && !it_forwards))
            continue;
        states.has_rival = true;
        states.rival_mac = rival->mac;
        if (gives_way(guard, rival, shared, it_forwards))
            states.yielding |= all_but_first(shared);
    }
    guard->states = states;
    return states.up != old.up || states.listening != old.listening || states.yielding != old.yielding ||
           states.looped != old.looped || states.standing_by != old.standing_by ||
           states.leaving != old.leaving || states.has_rival != old.has_rival;
}
