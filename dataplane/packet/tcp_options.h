/* The TCP options that fit cares about. All of these need `headers->tcp`. */
#pragma once

#include "packet/headers.h"

/* Whether the segment carries an MD5 or AO signature. */
bool tcp_is_signed(const struct headers *headers);

/* What a SYN asks for: its least MSS option, else the default of RFC 9293. */
uint16_t tcp_mss(const struct headers *headers);

/* Moves each MSS option into the range, and returns whether one changed. */
bool tcp_clamp_mss(const struct headers *headers, uint16_t least, uint16_t most);
