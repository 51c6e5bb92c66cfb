/* Reads and changes the TCP options that matter for fitting. Every function needs `headers->tcp`. */
#pragma once

#include "packet/headers.h"

/* Returns whether the segment has an MD5 or TCP-AO signature, which any change would break. */
bool tcp_is_signed(const struct headers *headers);

/* Returns the smallest MSS option of a SYN, or the default of RFC 9293 if it has none. */
uint16_t tcp_mss(const struct headers *headers);

/* Moves each MSS option into the range and adjusts the checksum. Returns whether any has changed. */
bool tcp_clamp_mss(const struct headers *headers, uint16_t least, uint16_t most);
