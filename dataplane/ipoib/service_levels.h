/*
 * A datagram's service level is part of its address handle. So a peer on a link that maps DSCPs has one more
 * handle for each level. They are found by the handle of the peer's path, which is all that an adjacency has.
 */
#pragma once

#include "ipoib/datagram.h"
#include "packet/dscp.h"

enum { SERVICE_LEVELS = 16, LEVEL_OF_PATH = UINT8_MAX };

struct level_paths {
    struct index_entry key;                 /* The address holds the handle of the path. */
    uint8_t levels[DSCP_COUNT];             /* A DSCP that is not mapped has LEVEL_OF_PATH. */
    struct ibv_ah *handles[SERVICE_LEVELS]; /* A level that no DSCP has is NULL. */
};

/*
 * The main thread calls these three. The first makes the handles that go with `handle`, and returns -1 on
 * failure. The second returns NULL if there are none. Call the third when no worker can stage a send by them.
 */
int level_paths_add(struct datagram_port *port, const struct ibv_ah *handle, struct path path,
                    const uint8_t levels[DSCP_COUNT]);
struct level_paths *level_paths_remove(const struct ibv_ah *handle);
void level_paths_retire(struct level_paths *paths, struct datagram_port *port,
                        const struct datagram_progress *progress);

/* Returns the handle for this packet. Call it only for a link that `has_service_levels`. */
struct ibv_ah *path_for_packet(struct ibv_ah *handle, const uint8_t *ip);
