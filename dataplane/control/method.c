#include "control/method.h"

void call_finish(struct call *call)
{
    if (failure_pending())
        sd_varlink_errorbo(call->client, "appliance.dataplane.Failed", JSON_STRING("reason", failure_text()));
    else
        sd_varlink_reply(call->client, call->reply);
    call->reply = sd_json_variant_unref(call->reply);
    failure_clear();
}

struct hex_text mac_text(const struct rte_ether_addr *mac)
{
    struct hex_text formatted;

    hex_format(mac->addr_bytes, sizeof(*mac), formatted.text);
    return formatted;
}
