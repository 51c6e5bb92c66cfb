/*
 * The methods for NAT and the firewall. They set the punt filters, stateless filters, offload settings and
 * proofs, and report on offloaded flows.
 */
#pragma once

#include "control/method.h"

method set_proofs, set_netfilter, get_offloads;

/* Returns the `saved_state` of the last SetNetfilter, which identifies the rules that Linux has. */
const char *netfilter_saved_state(void);

/* The filters must know a link before it can receive, or be sent to across its bridge. */
void netfilter_add_link(const struct link *link);
