#include "ipoib/service_levels.h"

#include <stdlib.h>

#include "base/failure.h"

static struct index by_handle;

static struct level_paths *find(const struct ibv_ah *handle)
{
    return (struct level_paths *)index_find(&by_handle, 0, (union address){.halves = {0, (uintptr_t)handle}});
}

static void destroy(struct level_paths *paths)
{
    for (unsigned level = 0; level < SERVICE_LEVELS; level++)
        if (paths->handles[level])
            ibv_destroy_ah(paths->handles[level]);
    free(paths);
}

int level_paths_add(struct datagram_port *port, const struct ibv_ah *handle, struct path path,
                    const uint8_t levels[DSCP_COUNT])
{
    if (!by_handle.buckets && index_init(&by_handle, PEER_MAX) != 0)
        return -1;

    struct level_paths *paths = calloc(1, sizeof(*paths));
    if (!paths)
        return FAIL("no memory is left");
    paths->key.address.halves[1] = (uintptr_t)handle;
    memcpy(paths->levels, levels, sizeof(paths->levels));
    for (unsigned dscp = 0; dscp < DSCP_COUNT; dscp++) {
        path.sl = levels[dscp];
        if (path.sl == LEVEL_OF_PATH || paths->handles[path.sl])
            continue;
        paths->handles[path.sl] = datagram_create_path(port, &path);
        if (!paths->handles[path.sl]) {
            destroy(paths);
            return -1;
        }
    }
    index_insert(&by_handle, &paths->key);
    port->link->has_service_levels = true;
    return 0;
}

struct level_paths *level_paths_remove(const struct ibv_ah *handle)
{
    struct level_paths *paths = by_handle.buckets ? find(handle) : NULL;

    if (paths)
        index_remove(&by_handle, &paths->key);
    return paths;
}

void level_paths_retire(struct level_paths *paths, struct datagram_port *port,
                        const struct datagram_progress *progress)
{
    for (unsigned level = 0; paths && level < SERVICE_LEVELS; level++)
        if (paths->handles[level])
            datagram_retire_path(port, paths->handles[level], progress);
    free(paths);
}

struct ibv_ah *path_for_packet(struct ibv_ah *handle, const uint8_t *ip)
{
    const struct level_paths *paths = find(handle);
    const uint8_t level = paths ? paths->levels[ip_dscp(ip)] : LEVEL_OF_PATH;

    return level == LEVEL_OF_PATH ? handle : paths->handles[level];
}
