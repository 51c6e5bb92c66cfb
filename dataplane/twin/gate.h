/*
 * Nothing passes through Linux unless our nftables rules are loaded.
 *
 * We write IP to a twin under a MAC that is not the twin's, so Linux drops it unless our rules let it in.
 * Our rules stamp a proof into the source MAC of what they accept, and we drop IP that leaves without one.
 * appliance/linux/gate.py is the other half. All of this is on the main thread.
 */
#pragma once

#include "packet/packet.h"

/* While the rules change, both the old and the new proof are valid. */
enum { PROOF_MAX = 2 };

struct proofs {
    unsigned count;
    struct rte_ether_addr macs[PROOF_MAX];
};

extern struct proofs proofs;

/* Addresses a frame on its way to Linux. The packet stays with the caller. */
void gate_address(struct rte_mbuf *packet);

/* Whether a frame from Linux may go on to its link. */
bool gate_lets_out(struct rte_ether_hdr *frame, size_t size);
