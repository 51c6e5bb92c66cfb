#include "spread/asking.h"

#include <rte_arp.h>

#include "base/clock.h"
#include "base/counters.h"
#include "framing/messages.h"
#include "framing/resolution.h"
#include "spread/claims.h"
#include "spread/telling.h"

enum { QUESTION_SLOTS = 32768, ASKER_MAX = 16, SILENT_MAX = 256, PROXY_MAX = 64 };
/* Linux asks three times, a second apart. An address counts as silent at the third. */
enum { ANSWER_WITHIN_MS = 3000, SILENT_AFTER_TRIES = 3, SILENT_AFTER_MS = 1500 };
/* The pause between rounds doubles while they find no proxy. */
enum { FIRST_PAUSE_MS = 5000, LONGEST_PAUSE_MS = 600000 };
/* A settled address starts no round for this long. The second time is for a link that has a proxy. */
enum { SETTLED_MS = 3600000, SETTLED_NEAR_PROXIES_MS = 60000 };

/* This is only a cache, in which a new address replaces any with the same hash. A time of 0 means never. */
static struct question {
    const struct link *link;
    rte_be32_t target;
    rte_be32_t askers[ASKER_MAX];
    unsigned asker_count, served_count; /* The first `served_count` askers have been sent to `served`. */
    struct rte_ether_addr served;
    unsigned tries; /* So many requests have had no answer. */
    uint64_t first_try, last_try, own_probe, other_probe, peers_probe, broadcast;
    /* At this time a host spoke for itself, or a round asked in vain. So silence does not suggest a proxy. */
    uint64_t settled;
} questions[QUESTION_SLOTS];

/* Both arrays are rings, in which a new entry replaces the oldest. */
static struct rounds {
    rte_be32_t silent[SILENT_MAX];
    struct rte_ether_addr proxies[PROXY_MAX];
    unsigned silent_count, proxy_count;
    uint64_t last, pause;
} rounds[LINK_MAX];

static bool is_within(uint64_t time, uint64_t limit_ms)
{
    return time != 0 && rte_rdtsc() - time < milliseconds(limit_ms);
}

/* Consecutive addresses lie side by side, so those of a subnet of up to QUESTION_SLOTS do not collide. */
static struct question *question_for(const struct link *link, union address target)
{
    struct question *question =
        &questions[(rte_be_to_cpu_32(target.words[3]) + link->number * (QUESTION_SLOTS / LINK_MAX)) %
                   QUESTION_SLOTS];

    if (question->link != link || question->target != target.words[3])
        *question = (struct question){.link = link, .target = target.words[3]};
    return question;
}

static void count_unheard_asker(const struct question *question, rte_be32_t asker)
{
    const struct {
        struct rte_ether_hdr header;
        struct rte_arp_hdr arp;
    } request = {{.ether_type = RTE_BE16(RTE_ETHER_TYPE_ARP)},
                 {.arp_hlen = RTE_ETHER_ADDR_LEN,
                  .arp_opcode = RTE_BE16(RTE_ARP_OP_REQUEST),
                  .arp_data = {.arp_sip = asker, .arp_tip = question->target}}};

    count_drop(DROP_too_many_askers,
               &(struct dropped){
                   .frame = &request, .size = sizeof(request), .link = question->link, .is_leaving = true});
}

static void add_asker(struct question *question, rte_be32_t asker)
{
    if (!is_within(question->last_try, ANSWER_WITHIN_MS) || question->served_count == question->asker_count)
        question->asker_count = question->served_count = 0;
    question->last_try = rte_rdtsc();
    for (unsigned i = question->served_count; i < question->asker_count; i++)
        if (question->askers[i] == asker)
            return;
    if (question->asker_count < ASKER_MAX)
        question->askers[question->asker_count++] = asker;
    else
        count_unheard_asker(question, asker);
}

static bool may_have_proxy(const struct question *question)
{
    const bool is_near_proxies = rounds[question->link->number].proxy_count > 0;

    return question->tries >= SILENT_AFTER_TRIES && !is_within(question->first_try, SILENT_AFTER_MS) &&
           !is_within(question->settled, is_near_proxies ? SETTLED_NEAR_PROXIES_MS : SETTLED_MS);
}

static void ask_proxies(const struct link *link, union address sender, union address target)
{
    const struct rounds *own = &rounds[link->number];

    for (unsigned i = 0; i < RTE_MIN(own->proxy_count, (unsigned)PROXY_MAX); i++) {
        const struct peer *proxy = peer_by_mac(&own->proxies[i]);

        if (proxy && proxy->settings)
            send_arp_request(link, proxy->mac, sender, target);
    }
}

void asking_ask(const struct link *link, union address sender, union address target)
{
    struct question *question = question_for(link, target);
    struct rounds *own = &rounds[link->number];

    /* A host that is checking its new address would take our probe for a conflict (RFC 5227). It cannot
     * answer yet. */
    if (is_within(question->peers_probe, ANSWER_WITHIN_MS))
        return;
    add_asker(question, sender.words[3]);
    if (question->tries++ == 0)
        question->first_try = question->last_try;
    question->own_probe = question->last_try;
    send_arp_request(link, group_mac(NO_ADDRESS), NO_IPV4_ADDRESS, target);
    ask_proxies(link, sender, target);
    if (may_have_proxy(question)) {
        own->silent[own->silent_count++ % SILENT_MAX] = question->target;
        asking_tick(link);
    }
}

/* `last_sender` is the address that the hosts were last made to hear again in this round. */
static bool broadcast_if_silent(const struct link *link, union address target, union address *last_sender)
{
    struct question *question = question_for(link, target);
    const union address sender = address_from_ipv4(question->askers[0]);

    /* After a long pause, the asker may have given up, or may no longer be behind us. */
    if (!is_within(question->last_try, ANSWER_WITHIN_MS) || !may_have_proxy(question) ||
        !claims_allow(link, sender))
        return false;
    question->broadcast = question->settled = rte_rdtsc();
    count(EVENT_asked_for_proxies);
    send_arp_request(link, group_mac(NO_ADDRESS), sender, target);
    if (!address_equal(sender, *last_sender))
        tell_everyone(link, sender);
    *last_sender = sender;
    return true;
}

void asking_tick(const struct link *link)
{
    struct rounds *own = &rounds[link->number];
    union address last_sender = NO_ADDRESS;
    bool has_asked = false;

    if (own->silent_count == 0 || is_within(own->last, own->pause))
        return;
    for (unsigned i = 0; i < RTE_MIN(own->silent_count, (unsigned)SILENT_MAX); i++)
        has_asked |= broadcast_if_silent(link, address_from_ipv4(own->silent[i]), &last_sender);
    own->silent_count = 0;
    if (!has_asked)
        return;
    own->pause = is_within(own->last, 2 * (uint64_t)LONGEST_PAUSE_MS)
                     ? RTE_MIN(2 * own->pause, (uint64_t)LONGEST_PAUSE_MS)
                     : FIRST_PAUSE_MS;
    own->last = rte_rdtsc();
}

void asking_probe(const struct peer *peer, union address target)
{
    question_for(peer_link(peer), target)->own_probe = rte_rdtsc();
    send_arp_request(peer_link(peer), peer->mac, NO_IPV4_ADDRESS, target);
}

void asking_note_probe(const struct link *link, union address target)
{
    question_for(link, target)->other_probe = rte_rdtsc();
}

void asking_hear_probe(const struct link *link, union address target)
{
    question_for(link, target)->peers_probe = rte_rdtsc();
}

bool asking_take_answer(const struct peer *peer, union address address)
{
    struct question *question = question_for(peer_link(peer), address);

    question->tries = 0;
    question->settled = rte_rdtsc();
    /* A second host may answer too, such as another rail of the same machine, and gets all the requests. */
    if (!rte_is_same_ether_addr(&question->served, &peer->mac))
        question->served_count = 0;
    question->served = peer->mac;
    while (is_within(question->last_try, ANSWER_WITHIN_MS) && question->served_count < question->asker_count)
        send_arp_request(peer_link(peer), peer->mac,
                         address_from_ipv4(question->askers[question->served_count++]), address);
    return is_within(question->own_probe, ANSWER_WITHIN_MS) &&
           !is_within(question->other_probe, ANSWER_WITHIN_MS);
}

static bool is_proxy(const struct rounds *own, const struct peer *peer)
{
    for (unsigned i = 0; i < RTE_MIN(own->proxy_count, (unsigned)PROXY_MAX); i++)
        if (rte_is_same_ether_addr(&own->proxies[i], &peer->mac))
            return true;
    return false;
}

void asking_hear(const struct peer *peer, union address address, bool is_reply)
{
    struct question *question = question_for(peer_link(peer), address);
    struct rounds *own = &rounds[peer_link(peer)->number];

    if (is_reply && question->tries > 0 && is_within(question->broadcast, ANSWER_WITHIN_MS)) {
        own->pause = FIRST_PAUSE_MS;
        if (!is_proxy(own, peer))
            own->proxies[own->proxy_count++ % PROXY_MAX] = peer->mac;
    }
    question->tries = question->peers_probe = 0;
    question->settled = is_proxy(own, peer) ? 0 : rte_rdtsc();
}

void asking_forget_link(const struct link *link)
{
    rounds[link->number] = (struct rounds){0};
    for (struct question *question = questions; question < questions + QUESTION_SLOTS; question++)
        if (question->link == link)
            *question = (struct question){0};
}
