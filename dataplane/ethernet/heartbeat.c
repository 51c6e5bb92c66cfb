#include "ethernet/heartbeat.h"

#include <rte_eth_bond_8023ad.h>
#include <rte_malloc.h>

#include "base/clock.h"

/* A member is silent once it has missed three frames, provided that another member has missed none. */
enum { CHECK_MS = 250, SILENT_AFTER_MS = 3250, LIVELY_MS = 1500 };

/* The bonding driver sends each LACP frame in a burst of its own. */
static uint16_t ask_for_fast_rate(uint16_t port, uint16_t queue, struct rte_mbuf **frames, uint16_t count,
                                  void *unused)
{
    if (count == 1 && frames[0]->data_len >= sizeof(struct lacpdu_header)) {
        struct lacpdu_header *frame = rte_pktmbuf_mtod(frames[0], struct lacpdu_header *);

        if (frame->eth_hdr.ether_type == RTE_BE16(RTE_ETHER_TYPE_SLOW) &&
            frame->lacpdu.subtype == SLOW_SUBTYPE_LACP)
            frame->lacpdu.actor.state |= STATE_LACP_SHORT_TIMEOUT;
    }
    return count;
}

int heartbeat_start(struct bond *bond)
{
    for (unsigned member = 0; bond->uses_lacp && member < bond->member_count; member++) {
        struct rte_eth_dev_info info;
        int error = rte_eth_dev_info_get(bond->members[member], &info);

        for (int queue = 0; !error && queue < RTE_MIN(info.nb_tx_queues, WORKER_MAX); queue++) {
            bond->heartbeats[member].callbacks[queue] =
                rte_eth_add_tx_callback(bond->members[member], queue, ask_for_fast_rate, NULL);
            error = bond->heartbeats[member].callbacks[queue] ? 0 : -rte_errno;
        }
        if (error)
            return error;
    }
    return 0;
}

void heartbeat_stop(struct bond *bond)
{
    for (unsigned member = 0; member < bond->member_count; member++) {
        for (unsigned queue = 0; queue < WORKER_MAX; queue++) {
            const struct rte_eth_rxtx_callback *callback = bond->heartbeats[member].callbacks[queue];

            if (callback && rte_eth_remove_tx_callback(bond->members[member], queue, callback) == 0)
                rte_free((void *)callback);
        }
    }
}

void heartbeat_check(struct bond *bond, uint16_t id)
{
    const uint64_t now = rte_rdtsc();
    unsigned quiet = 0, heard = 0, lively = 0;

    if (!bond->uses_lacp || now < bond->next_check)
        return;
    bond->next_check = now + milliseconds(CHECK_MS);
    for (unsigned member = 0; member < bond->member_count; member++) {
        struct heartbeat *own = &bond->heartbeats[member];
        const uint64_t frames = bond_member_traffic(bond, member).rx_packets;
        const bool has_agreed = bond_has_agreed(bond, id, member);

        if (frames != own->frames || !has_agreed)
            own->heard = now;
        own->frames = frames;
        if (has_agreed) {
            *(now - own->heard > milliseconds(SILENT_AFTER_MS) ? &quiet : &heard) |= 1U << member;
            lively |= now - own->heard < milliseconds(LIVELY_MS);
        }
    }
    /* If all are quiet, the switch may only have paused its LACP, so none is taken out. */
    bond->silent = lively ? quiet : heard ? quiet & bond->silent : 0;
}
