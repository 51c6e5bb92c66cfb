/* Keeps one VRF from using up a table or a queue that all of them need. appliance/core/quotas.py has the same
 * rules. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* This counts the VRFs that have a link. While there is only one, it may use everything. */
extern _Atomic unsigned vrfs_in_use;

/*
 * Returns whether a VRF that has `own` of the `used` entries may have another. Entries may stay for ever, so
 * the last quarter of the table is kept for the VRFs in equal parts.
 */
bool table_has_room(unsigned capacity, unsigned used, unsigned own);

/*
 * Works like table_has_room(), for entries that soon leave. A VRF may have three quarters of what the others
 * leave, so busy ones end up with equal parts, and some stays free.
 */
bool queue_has_room(unsigned capacity, unsigned used, unsigned own);
