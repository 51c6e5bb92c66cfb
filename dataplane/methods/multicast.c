#include "methods/multicast.h"

#include "base/clock.h"
#include "base/counters.h"
#include "base/quota.h"
#include "control/events.h"
#include "tables/listeners.h"
#include "tables/routes.h"
#include "worker/worker.h"

/* This is twice the rate at which 10,000 hosts answer a query, and no more than applianced can read. */
enum { REPORTS_PER_SECOND = 2000 };

static struct link_set parameter_links(sd_json_variant *parameters, const char *key, const struct vrf *vrf)
{
    sd_json_variant *names = parameter_list(parameters, key);
    struct link_set set = {0};

    for (size_t i = 0; names && i < sd_json_variant_elements(names); i++) {
        sd_json_variant *name = sd_json_variant_by_index(names, i);
        const struct link *link =
            sd_json_variant_is_string(name) ? link_find(sd_json_variant_string(name)) : NULL;

        if (link && link->kind != LINK_BRIDGE && link->vrf == vrf)
            link_set_put(&set, link->number, true);
        else
            failure_set("%s must name Ethernet and InfiniBand links of that VRF", key);
    }
    return set;
}

void set_listeners(struct call *call)
{
    const struct vrf *vrf = parameter_vrf(call->parameters);
    union address group = parameter_address(call->parameters, "group");
    const struct link_set set = parameter_links(call->parameters, "links", vrf);
    const struct link_set routed = parameter_links(call->parameters, "routed", vrf);

    if (!address_is_multicast(group))
        failure_set("%s is not a multicast group", address_format(group).text);
    if (!failure_pending() && listeners_set(vrf, group, &set, &routed) == 0)
        workers_refresh();
}

static sd_json_variant *names_of(const struct link_set *set)
{
    sd_json_variant *names = NULL;

    LINK_FOREACH_IN (link, set)
        sd_json_variant_append_arrayb(&names, SD_JSON_BUILD_STRING(link->name));
    return names;
}

sd_json_variant *listeners_describe(void)
{
    sd_json_variant *list = NULL;

    INDEX_FOREACH (listeners, entry, &listeners) {
        AUTO_JSON names = names_of(&entry->links);

        sd_json_variant_append_arraybo(&list, JSON_STRING("group", address_format(entry->key.address).text),
                                       JSON_LIST("links", names));
    }
    return list;
}

/* Each VRF has a quota of the reports, or one tenant's flood would make the others' groups expire. */
static bool may_publish(const struct vrf *vrf)
{
    static struct {
        uint64_t end;
        unsigned published, by_vrf[VRF_MAX];
    } second;
    const uint64_t now = rte_rdtsc();

    if (now >= second.end) {
        memset(&second, 0, sizeof(second));
        second.end = now + milliseconds(1000);
    }
    if (!queue_has_room(REPORTS_PER_SECOND, second.published, second.by_vrf[vrf->number]))
        return false;
    second.published++;
    second.by_vrf[vrf->number]++;
    return true;
}

void multicast_publish_report(const struct rte_mbuf *packet)
{
    if (may_publish(packet_link(packet)->vrf))
        EVENT_SEND("report_heard", JSON_STRING("link", packet_link(packet)->name),
                   SD_JSON_BUILD_PAIR("packet", SD_JSON_BUILD_HEX(packet_data(packet), packet->data_len)));
    else
        count(EVENT_reports_lost);
}
