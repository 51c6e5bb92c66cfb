/*
 * Which TCP connections use classic ECN (RFC 3168). Only the handshake tells them from those with Accurate
 * ECN (RFC 9768), in which the same flags are a counter.
 *
 * A connection that is unknown or has been forgotten counts as accurate. That is the milder mistake: a
 * repeated CWR can at worst hide one congestion mark, while a damaged counter reports up to eight false ones.
 */
#pragma once

#include "packet/headers.h"

/* For a SYN or a SYN-ACK. */
void ecn_note_handshake(const struct headers *headers);

bool ecn_is_classic(const struct headers *headers);
