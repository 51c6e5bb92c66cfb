/* What becomes of the MSS in a SYN: left, clamped or translated. */
#pragma once

#include "fit/mss_sessions.h"
#include "ip/egress.h"

/* Holds where neither end has a rule. Changed only inside workers_change(). */
extern enum mss_mode default_mss_mode;

enum mss_mode mss_mode_between(const struct endpoint *source, const struct endpoint *destination);

/* Whether the packet crosses between the media, and so can belong to a translated flow. */
bool mss_direction_of(const struct rte_mbuf *packet, const struct egress *egress,
                      enum mss_direction *direction);

/* Both leave the SYN with the caller. */
void mss_adjust(const struct rte_mbuf *syn, const struct headers *headers, const struct egress *egress);
void mss_adjust_for_twin(const struct rte_mbuf *syn, const struct headers *headers);
