/*
 * Tells peers their seats, by unicast announcements. They are sent a moment after their cause, so that they
 * arrive after any broadcast that they are to undo, and at a pace that leaves room for Linux's own packets.
 */
#pragma once

#include <systemd/sd-event.h>

#include "tables/peers.h"

int telling_init(sd_event *loop);

/* Tells the peer every address that it may have for us. With `repeats`, it does so a few times. */
void tell_everything(struct peer *peer, bool repeats);

/* Tells every peer that may have an entry for this address. */
void tell_everyone(const struct link *link, union address address);

/* Tells the peer those balanced addresses for which it is in one of our shares. */
void tell_shares(struct peer *peer);

/* Tells a peer that has been seen sending elsewhere. `address` is what it sent to, or unset. */
void tell_again(struct peer *peer, union address address);

/* Tells the peer at once. If it has no seat yet, the announcement waits for that. */
void tell_now(const struct peer *peer, union address address);

void telling_forget_peer(const struct peer *peer);
