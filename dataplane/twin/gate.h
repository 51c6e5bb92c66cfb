/*
 * The gate lets no IP packet pass through Linux unless the gateway's nftables rules are loaded.
 *
 * Toward Linux, IP is addressed to a MAC that is not the twin's, so Linux drops it unless those rules let it
 * in. The rules write a special source MAC, the "proof", into each packet that they accept, and the gate
 * drops IP that comes from a twin without one.
 *
 * This runs on the main thread. applianced's gate.py writes the rules.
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

/* Sets the destination MAC of a frame on its way to Linux. The packet stays with the caller. */
void gate_address(struct rte_mbuf *packet);

/* Returns whether a frame from Linux may be sent on its link. */
bool gate_lets_out(struct rte_ether_hdr *frame, size_t size);
