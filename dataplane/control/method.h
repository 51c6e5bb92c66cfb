/*
 * The types and helpers that all methods of appliance.dataplane.varlink share. The methods are in methods/,
 * and run on the main thread.
 */
#pragma once

#include <systemd/sd-varlink.h>

#include "base/failure.h"
#include "control/parameters.h"

struct call {
    sd_varlink *client;
    sd_json_variant *parameters;
    sd_json_variant *reply; /* A method may leave this NULL. */
    bool is_deferred;       /* The method will call call_finish() itself, later. */
};

/* A method reports an error by calling failure_set(). */
typedef void method(struct call *call);

/* Sends the reply, or the failure if one is pending, and clears both. */
void call_finish(struct call *call);

struct hex_text {
    char text[3 * 20];
};

struct hex_text mac_text(const struct rte_ether_addr *mac);

#define JSON_STRING SD_JSON_BUILD_PAIR_STRING
#define JSON_NUMBER SD_JSON_BUILD_PAIR_UNSIGNED
#define JSON_BOOLEAN SD_JSON_BUILD_PAIR_BOOLEAN
/* A list to which nothing was appended is still NULL, and is written as an empty array. */
#define JSON_LIST(name, list) \
    SD_JSON_BUILD_PAIR_CONDITION(!!(list), name, SD_JSON_BUILD_VARIANT(list)), \
        SD_JSON_BUILD_PAIR_CONDITION(!(list), name, SD_JSON_BUILD_EMPTY_ARRAY)
#define AUTO_JSON __attribute__((cleanup(sd_json_variant_unrefp))) sd_json_variant *
