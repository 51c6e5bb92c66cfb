#include "control/parameters.h"

#include "base/failure.h"
#include "tables/routes.h"

static sd_json_variant *field(sd_json_variant *object, const char *key)
{
    return object && sd_json_variant_is_object(object) ? sd_json_variant_by_key(object, key) : NULL;
}

bool parameter_is_given(sd_json_variant *object, const char *key)
{
    return field(object, key) && !sd_json_variant_is_null(field(object, key));
}

const char *parameter_string(sd_json_variant *object, const char *key)
{
    sd_json_variant *value = field(object, key);

    if (value && sd_json_variant_is_string(value))
        return sd_json_variant_string(value);
    failure_set("%s must be a string", key);
    return "";
}

const char *parameter_saved_state(sd_json_variant *object)
{
    const char *saved_state =
        parameter_is_given(object, "saved_state") ? parameter_string(object, "saved_state") : NULL;

    if (saved_state && strlen(saved_state) > SAVED_STATE_MAX)
        failure_set("the saved state is longer than %d bytes", SAVED_STATE_MAX);
    return saved_state;
}

uint32_t parameter_number(sd_json_variant *object, const char *key, uint32_t least, uint32_t most)
{
    sd_json_variant *value = field(object, key);

    if (value && sd_json_variant_is_unsigned(value) && sd_json_variant_unsigned(value) >= least &&
        sd_json_variant_unsigned(value) <= most)
        return sd_json_variant_unsigned(value);
    failure_set("%s must be a number from %u to %u", key, least, most);
    return least;
}

bool parameter_boolean(sd_json_variant *object, const char *key)
{
    sd_json_variant *value = field(object, key);

    if (value && sd_json_variant_is_boolean(value))
        return sd_json_variant_boolean(value);
    failure_set("%s must be true or false", key);
    return false;
}

bool parameter_is_true(sd_json_variant *object, const char *key)
{
    return parameter_is_given(object, key) && parameter_boolean(object, key);
}

unsigned parameter_choice(sd_json_variant *object, const char *key, const char *const *names)
{
    const char *text = parameter_string(object, key);

    for (unsigned i = 0; names[i]; i++)
        if (strcmp(text, names[i]) == 0)
            return i;
    failure_set("%s cannot be \"%s\"", key, text);
    return 0;
}

sd_json_variant *parameter_list(sd_json_variant *object, const char *key)
{
    if (!parameter_is_given(object, key))
        return NULL;
    if (sd_json_variant_is_array(field(object, key)))
        return field(object, key);
    failure_set("%s must be a list", key);
    return NULL;
}

size_t parameter_count_strings(sd_json_variant *list, const char *key, size_t most)
{
    size_t count = list ? sd_json_variant_elements(list) : 0;
    bool is_sound = count <= most;

    for (size_t i = 0; i < count && is_sound; i++)
        is_sound = sd_json_variant_is_string(sd_json_variant_by_index(list, i));
    if (!is_sound)
        failure_set("%s must be a list of at most %zu strings", key, most);
    return is_sound ? count : 0;
}

const char *parameter_string_at(sd_json_variant *list, size_t place)
{
    return sd_json_variant_string(sd_json_variant_by_index(list, place));
}

size_t parameter_count(sd_json_variant *list, const char *what, size_t most)
{
    const size_t count = list ? sd_json_variant_elements(list) : 0;

    if (count <= most)
        return count;
    failure_set("there can be only %zu %s", most, what);
    return 0;
}

void *parameter_allocate(size_t size)
{
    void *memory = calloc(1, size ?: 1);

    if (!memory)
        failure_set("no memory is left");
    return memory;
}

unsigned parameter_link_names(sd_json_variant *object, char names[LINK_MAX][IFNAMSIZ])
{
    sd_json_variant *list = parameter_list(object, "links");
    unsigned count = parameter_count_strings(list, "links", LINK_MAX);

    for (unsigned i = 0; i < count; i++)
        if (snprintf(names[i], IFNAMSIZ, "%s", parameter_string_at(list, i)) >= IFNAMSIZ)
            failure_set("a link's name is too long");
    return count;
}

enum mss_mode parameter_mss(sd_json_variant *object)
{
    static const char *const names[] = {
        [MSS_OFF] = "off", [MSS_CLAMP] = "clamp", [MSS_TRANSLATE] = "translate", [MSS_UNSET] = NULL};

    return parameter_is_given(object, "mss") ? parameter_choice(object, "mss", names) : MSS_UNSET;
}

union address parameter_address(sd_json_variant *object, const char *key)
{
    const char *text = parameter_string(object, key);
    union address address = {0};

    if (!address_parse(text, &address))
        failure_set("%s: \"%s\" is not an address", key, text);
    return address;
}

struct rte_ether_addr parameter_mac(sd_json_variant *object)
{
    const char *text = parameter_string(object, "mac");
    struct rte_ether_addr mac = {{0}};

    if (rte_ether_unformat_addr(text, &mac) != 0)
        failure_set("\"%s\" is not a MAC", text);
    return mac;
}

static uint32_t number_or_zero(sd_json_variant *object, const char *key, uint32_t most)
{
    return parameter_is_given(object, key) ? parameter_number(object, key, 0, most) : 0;
}

struct path parameter_path(sd_json_variant *object)
{
    sd_json_variant *path = field(object, "path");

    return (struct path){
        .dlid = parameter_number(path, "dlid", 1, 0xffff),
        .sl = parameter_number(path, "sl", 0, 15),
        .rate = parameter_number(path, "rate", 0, 63),
        .path_bits = parameter_number(path, "path_bits", 0, 127),
        .traffic_class = number_or_zero(path, "traffic_class", 255),
        .hop_limit = number_or_zero(path, "hop_limit", 255),
        .flow_label = number_or_zero(path, "flow_label", 0xfffff),
        .dgid = parameter_is_given(path, "dgid") ? parameter_address(path, "dgid") : NO_ADDRESS,
    };
}

unsigned parameter_slot(sd_json_variant *object)
{
    return number_or_zero(object, "slot", PORT_MAX - 1);
}

unsigned parameter_worker(sd_json_variant *object)
{
    return parameter_number(object, "worker", 0, worker_count - 1);
}

struct vrf *parameter_vrf(sd_json_variant *object)
{
    struct vrf *vrf = parameter_is_given(object, "vrf") ? vrf_find(parameter_string(object, "vrf")) : vrfs;

    if (!vrf)
        failure_set("no link is in the VRF %s", parameter_string(object, "vrf"));
    return vrf;
}

struct link *parameter_link(sd_json_variant *object, const char *key)
{
    const char *name = parameter_string(object, key);
    struct link *link = link_find(name);

    if (!link)
        failure_set("there is no link called %s", name);
    return link;
}

struct link *parameter_infiniband_link(sd_json_variant *object)
{
    struct link *link = parameter_link(object, "link");

    if (!link || link->kind == LINK_INFINIBAND)
        return link;
    failure_set("%s is not an InfiniBand link", link->name);
    return NULL;
}

struct datagram_port *parameter_infiniband_port(sd_json_variant *object)
{
    const struct link *link = parameter_infiniband_link(object);
    const unsigned slot = parameter_slot(object);

    if (link && !link->fabric->ports[slot])
        failure_set("%s has no port in slot %u", link->name, slot);
    return link && !failure_pending() ? link->fabric->ports[slot] : NULL;
}

struct peer *parameter_peer(sd_json_variant *object)
{
    struct rte_ether_addr mac = parameter_mac(object);
    struct peer *peer = peer_by_mac(&mac);

    if (!peer)
        failure_set("there is no peer %s", parameter_string(object, "mac"));
    return peer;
}
