/*
 * Remembers which TCP connections use classic ECN (RFC 3168), because cutting and merging treat their flags
 * differently. Only the handshake tells them from connections with Accurate ECN (RFC 9768), where the same
 * flags are a counter.
 *
 * An unknown or forgotten connection counts as accurate. That is the milder mistake: a repeated CWR can at
 * worst hide one congestion mark, while a damaged counter reports up to eight false ones.
 */
#pragma once

#include "packet/headers.h"

/* Call this for each SYN and SYN-ACK. */
void ecn_note_handshake(const struct headers *headers);

bool ecn_is_classic(const struct headers *headers);
