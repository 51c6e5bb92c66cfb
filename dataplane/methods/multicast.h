/* Methods and events for forwarded multicast. */
#pragma once

#include "control/method.h"

method set_listeners;

sd_json_variant *listeners_describe(void);
void multicast_publish_report(const struct rte_mbuf *packet);
