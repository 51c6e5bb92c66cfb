#include "tables/changes.h"

enum { CHANGES_KEPT = 16384 };

_Atomic uint64_t change_count;

static _Atomic struct change kept[CHANGES_KEPT];

void changes_note(enum change_kind kind, uint16_t subject)
{
    kept[change_count % CHANGES_KEPT] = (struct change){kind, subject};
    change_count++;
}

struct change changes_read(uint64_t *seen)
{
    const struct change change = kept[*seen % CHANGES_KEPT];
    /* The count is read second, since only it can tell whether the change has been overwritten. */
    const uint64_t count = change_count;

    if (count - *seen < CHANGES_KEPT) {
        ++*seen;
        return change;
    }
    *seen = count;
    return (struct change){.kind = CHANGED_ANYTHING};
}
