#include "control/events.h"

#include "base/log.h"

enum { WATCHER_MAX = 8 };

static sd_varlink *watchers[WATCHER_MAX];

void watchers_add(sd_varlink *client)
{
    for (unsigned i = 0; i < WATCHER_MAX; i++) {
        if (!watchers[i]) {
            watchers[i] = sd_varlink_ref(client);
            sd_varlink_notifybo(client, SD_JSON_BUILD_PAIR_OBJECT("event", JSON_STRING("type", "watching")));
            return;
        }
    }
    failure_set("there are %d watchers already", WATCHER_MAX);
}

void watchers_remove(sd_varlink *client)
{
    for (unsigned i = 0; i < WATCHER_MAX; i++)
        if (watchers[i] == client)
            watchers[i] = sd_varlink_unref(client);
}

void event_publish(sd_json_variant *event)
{
    for (unsigned i = 0; i < WATCHER_MAX; i++) {
        if (watchers[i] && sd_varlink_notifybo(watchers[i], SD_JSON_BUILD_PAIR_VARIANT("event", event)) < 0) {
            LOG_LINE(SD_WARNING, "A watcher has fallen behind, and is disconnected");
            sd_varlink_close(watchers[i]);
        }
    }
    sd_json_variant_unref(event);
}
