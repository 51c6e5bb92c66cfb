/*
 * Reads a call's parameters. A missing or wrong parameter sets the failure and yields a harmless value, so a
 * method can read them all and then test failure_pending() once.
 */
#pragma once

#include <systemd/sd-json.h>

#include "ipoib/datagram.h"
#include "tables/peers.h"

bool parameter_is_given(sd_json_variant *object, const char *key);
const char *parameter_string(sd_json_variant *object, const char *key);
const char *parameter_saved_state(sd_json_variant *object); /* Returns NULL if there is none. */
uint32_t parameter_number(sd_json_variant *object, const char *key, uint32_t least, uint32_t most);
bool parameter_boolean(sd_json_variant *object, const char *key);
bool parameter_is_true(sd_json_variant *object, const char *key); /* An absent one is false. */

/* Returns the value's index in `names`, which must end with NULL. */
unsigned parameter_choice(sd_json_variant *object, const char *key, const char *const *names);

/* Returns NULL for an absent list, which callers treat as empty. */
sd_json_variant *parameter_list(sd_json_variant *object, const char *key);
/*
 * Returns the length of a list from parameter_list(). It fails and returns 0 unless the list holds at most
 * `most` entries, all strings.
 */
size_t parameter_count_strings(sd_json_variant *list, const char *key, size_t most);
const char *parameter_string_at(sd_json_variant *list, size_t place);
/* Returns the length of a list, which may be NULL. It fails and returns 0 if that is above `most`. */
size_t parameter_count(sd_json_variant *list, const char *what, size_t most);
/* Returns zeroed memory for parameters that the caller keeps. It fails and returns NULL if there is none. */
void *parameter_allocate(size_t size);
/* Reads the names in the list "links", and returns how many there are. The links need not exist. */
unsigned parameter_link_names(sd_json_variant *object, char names[LINK_MAX][IFNAMSIZ]);
/* Returns MSS_UNSET if the parameter is absent. */
enum mss_mode parameter_mss(sd_json_variant *object);

union address parameter_address(sd_json_variant *object, const char *key);
struct rte_ether_addr parameter_mac(sd_json_variant *object);
struct path parameter_path(sd_json_variant *object);
unsigned parameter_slot(sd_json_variant *object);
unsigned parameter_worker(sd_json_variant *object);

/* These return NULL on failure. */
struct vrf *parameter_vrf(sd_json_variant *object); /* Without "vrf", it returns the default VRF. */
struct link *parameter_link(sd_json_variant *object, const char *key);
struct link *parameter_infiniband_link(sd_json_variant *object);
/* Reads "link" and "slot", which is 0 if it is absent. */
struct datagram_port *parameter_infiniband_port(sd_json_variant *object);
struct peer *parameter_peer(sd_json_variant *object);
