#include "methods/talkers.h"

#include <stdlib.h>

#include "capture/talkers.h"
#include "tables/routes.h"
#include "worker/worker.h"

enum { BUSIEST_PER_WORKER = 64 };

static void take_table(void *tables)
{
    ((struct talker **)tables)[this_worker] = talkers_hand_over();
}

static int busier_first(const void *one, const void *other)
{
    const struct talker *a = one, *b = other;
    uint64_t a_bytes = a->sent_bytes + a->received_bytes, b_bytes = b->sent_bytes + b->received_bytes;

    return (a_bytes < b_bytes) - (a_bytes > b_bytes);
}

static void append(sd_json_variant **list, const struct talker *host)
{
    const char *vrf = vrfs[host->vrf].name;

    if (!vrf[0]) /* The VRF has been removed since the sample. */
        return;
    sd_json_variant_append_arraybo(
        list, JSON_STRING("address", address_format(host->address).text),
        SD_JSON_BUILD_PAIR_CONDITION(host->vrf != 0, "vrf", SD_JSON_BUILD_STRING(vrf)),
        JSON_NUMBER("sent_bytes", host->sent_bytes), JSON_NUMBER("received_bytes", host->received_bytes),
        JSON_NUMBER("packets", host->packets));
}

void take_top_talkers(struct call *call)
{
    struct talker *tables[WORKER_MAX];
    AUTO_JSON list = NULL;

    workers_visit(take_table, (void *)tables);
    for (unsigned worker = 0; worker < worker_count; worker++) {
        struct talker *table = tables[worker];

        qsort(table, TALKER_SLOTS, sizeof(*table), busier_first);
        for (const struct talker *host = table; host < table + BUSIEST_PER_WORKER && host->packets > 0;
             host++)
            append(&list, host);
        memset(table, 0, TALKER_SLOTS * sizeof(*table));
    }
    sd_json_buildo(&call->reply, JSON_LIST("hosts", list));
}
