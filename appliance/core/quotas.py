"""Keeps one VRF from using up a table or a queue that all of them need. dataplane/base/quota.h has the same rules."""


def table_has_room(capacity: int, used: int, own: int, vrfs: int) -> bool:
    """Returns whether a VRF that has `own` of the `used` entries may have another.

    Entries may stay for ever, so the last quarter of the table is kept for the VRFs in equal parts.
    """
    return used < capacity and (vrfs <= 1 or 4 * used < 3 * capacity or 4 * own * vrfs < capacity)


def queue_has_room(capacity: int, used: int, own: int, vrfs: int) -> bool:
    """Works like `table_has_room`, for entries that soon leave.

    A VRF may have three quarters of what the others leave, so busy ones end up with equal parts, and some stays free.
    """
    return used < capacity and (vrfs <= 1 or own < 3 * (capacity - used))
