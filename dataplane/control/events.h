/* Sends events to the clients that have called Watch. */
#pragma once

#include "control/method.h"

void watchers_add(sd_varlink *client);
void watchers_remove(sd_varlink *client);

/* This takes over the caller's reference to the event. */
void event_publish(sd_json_variant *event);

#define EVENT_SEND(type, ...) \
    do { \
        sd_json_variant *event_ = NULL; \
        sd_json_buildo(&event_, JSON_STRING("type", type), __VA_ARGS__); \
        event_publish(event_); \
    } while (0)
