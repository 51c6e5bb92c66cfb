/*
 * Keeps a datagram host's packets in order while it moves from one worker's queue pair to another's.
 *
 * Nobody knows when the host will switch. So the new worker watches for its first packet, and puts that burst
 * aside. The old worker then forwards all that its ring holds, and only after that does the new one go on.
 * Meanwhile, later packets wait in the new worker's ring.
 */
#pragma once

#include "ipoib/datagram.h"

/*
 * The main thread calls these three. A reseat ends when the next begins, when a port stops, or when
 * reseat_end_if_old() finds that its host has had time to switch.
 */
void reseat_begin(struct datagram_port *port, uint16_t lid, unsigned from, unsigned to);
void reseat_end(void);
void reseat_end_if_old(void);

/* This is set on the two workers while a reseat lasts. */
extern _Thread_local struct datagram_port *reseat_port;

static inline bool reseat_involves(const struct datagram_ring *ring)
{
    return reseat_port && ring == datagram_own_ring(reseat_port);
}

/* Takes the place of datagram_receive() on that port's ring. */
unsigned reseat_receive(struct burst *burst);

/* Call this at the end of each round. It returns whether the worker must take another. */
bool reseat_drain(void);
