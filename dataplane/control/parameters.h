/*
 * Reading a call's parameters. A missing or wrong one sets the failure and yields a harmless value, so a
 * method reads them all and then asks failure_pending() once.
 */
#pragma once

#include <systemd/sd-json.h>

#include "ipoib/adapter.h"
#include "tables/peers.h"

bool parameter_is_given(sd_json_variant *object, const char *key);
const char *parameter_string(sd_json_variant *object, const char *key);
const char *parameter_saved_state(sd_json_variant *object); /* NULL if there is none */
uint32_t parameter_number(sd_json_variant *object, const char *key, uint32_t least, uint32_t most);
bool parameter_boolean(sd_json_variant *object, const char *key);

/* The position in `names`, which ends with NULL. */
unsigned parameter_choice(sd_json_variant *object, const char *key, const char *const *names);

/* An absent one is empty. */
sd_json_variant *parameter_list(sd_json_variant *object, const char *key);
/* The length of a list from parameter_list(), or 0 unless it is of at most that many strings. */
size_t parameter_count_strings(sd_json_variant *list, const char *key, size_t most);
const char *parameter_string_at(sd_json_variant *list, size_t place);
/* Reads the list "links", whose links need not exist, and returns its length. */
unsigned parameter_link_names(sd_json_variant *object, char names[LINK_MAX][IFNAMSIZ]);
/* An absent one is MSS_UNSET. */
enum mss_mode parameter_mss(sd_json_variant *object);

union address parameter_address(sd_json_variant *object, const char *key);
struct rte_ether_addr parameter_mac(sd_json_variant *object);
struct path parameter_path(sd_json_variant *object);

/* NULL on failure. */
struct vrf *parameter_vrf(sd_json_variant *object); /* an absent one is the default */
struct link *parameter_link(sd_json_variant *object, const char *key);
struct link *parameter_infiniband_link(sd_json_variant *object);
struct peer *parameter_peer(sd_json_variant *object);
