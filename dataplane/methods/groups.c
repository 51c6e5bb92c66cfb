#include "methods/groups.h"

#include <rte_malloc.h>

#include "base/quota.h"
#include "methods/paths.h"
#include "methods/routing.h"
#include "tables/groups.h"
#include "tables/routes.h"

enum { FIRST_MULTICAST_LID = 0xc000 };

static unsigned by_vrf[VRF_MAX];

static unsigned *count_in_vrf_of(const struct datagram_port *port)
{
    return &by_vrf[port->link->vrf->number];
}

static void unlist(struct group *group)
{
    index_remove(&groups, &group->key);
    --*count_in_vrf_of(group->port);
}

sd_json_variant *groups_describe(void)
{
    sd_json_variant *list = NULL;

    INDEX_FOREACH (group, group, &groups)
        sd_json_variant_append_arraybo(&list, JSON_STRING("link", links[group->key.scope].name),
                                       JSON_STRING("mgid", address_format(group->key.address).text),
                                       JSON_NUMBER("slot", group->port->slot),
                                       JSON_NUMBER("mlid", group->mlid),
                                       JSON_BOOLEAN("receive", group->attached));
    return list;
}

static int set_attached(struct group *group, bool attached)
{
    struct ibv_qp *qp = group->port->advertised->sends.qp;
    union ibv_gid mgid;

    if (group->attached == attached)
        return 0;
    memcpy(mgid.raw, group->key.address.bytes, sizeof(mgid));
    if (attached) {
        int error = ibv_attach_mcast(qp, &mgid, group->mlid);

        if (error)
            return FAIL("cannot receive the group %s: %s", address_format(group->key.address).text,
                        strerror(error));
    } else {
        ibv_detach_mcast(qp, &mgid, group->mlid);
    }
    group->attached = attached;
    return 0;
}

static struct group *make_group(struct datagram_port *port, const struct path *path)
{
    struct group *group = rte_zmalloc("group", sizeof(*group), 0);

    if (!group) {
        failure_set("no hugepage memory is left");
        return NULL;
    }
    *group = (struct group){.key = {.address = path->dgid, .scope = port->link->number},
                            .port = port,
                            .path = datagram_create_path(port, path),
                            .mlid = path->dlid};
    if (group->path)
        return group;
    rte_free(group);
    return NULL;
}

static void retire(struct group *group)
{
    path_retire(group->port, group->path);
    rte_free(group);
}

void set_group(struct call *call)
{
    struct datagram_port *port = parameter_infiniband_port(call->parameters);
    struct path path = parameter_path(call->parameters);
    bool receive = parameter_boolean(call->parameters, "receive");
    struct group *former = port ? group_find(port->link, path.dgid) : NULL;

    if (!ipv6_is_multicast(path.dgid) || path.dlid < FIRST_MULTICAST_LID || path.dlid == UINT16_MAX)
        failure_set("the path must have an MGID and a multicast LID");
    if (port && !former && !table_has_room(GROUP_MAX, groups.count, *count_in_vrf_of(port)))
        failure_set("there is no room for more than %u groups in this VRF", *count_in_vrf_of(port));

    struct group *group = port && !failure_pending() ? make_group(port, &path) : NULL;
    if (!group)
        return;
    if (former && former->port == port && former->mlid == group->mlid)
        group->attached = former->attached;
    else if (former)
        set_attached(former, false);
    /* The group is attached before its held packets are released, so that no reply is missed. */
    set_attached(group, receive);
    if (former) {
        index_replace(&groups, &former->key, &group->key);
        retire(former);
    } else {
        index_insert(&groups, &group->key);
        ++*count_in_vrf_of(port);
        path_retire(port, NULL);
    }
}

void remove_group(struct call *call)
{
    struct link *link = parameter_infiniband_link(call->parameters);
    union address mgid = parameter_address(call->parameters, "mgid");

    if (!link || failure_pending())
        return;

    struct group *group = group_find(link, mgid);
    if (group) {
        set_attached(group, false);
        unlist(group);
        retire(group);
    }
    fail_waiting_for(link, mgid);
}

void groups_forget_port(struct datagram_port *port)
{
    static struct group *former[GROUP_MAX];
    struct datagram_progress progress;
    unsigned count = 0;

    INDEX_FOREACH (group, group, &groups) {
        if (group->port == port) {
            set_attached(group, false);
            unlist(group);
            former[count++] = group;
        }
    }
    paths_wait_for_workers(port, &progress);
    for (unsigned i = 0; i < count; i++) {
        datagram_retire_path(port, former[i]->path, &progress);
        rte_free(former[i]);
    }
}
