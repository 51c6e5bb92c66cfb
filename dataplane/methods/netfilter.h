/* The methods on traffic that Linux judges, and on the flows that have been offloaded from it. */
#pragma once

#include "control/method.h"

method set_proofs, set_netfilter, get_offloads;

/* As last given to SetJudging. */
const char *netfilter_saved_state(void);
