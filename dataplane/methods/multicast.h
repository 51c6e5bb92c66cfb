/*
 * The method that fills the multicast forwarding table, and the event that passes IGMP and MLD reports to
 * applianced.
 */
#pragma once

#include "control/method.h"

method set_listeners;

sd_json_variant *listeners_describe(void);
void multicast_publish_report(const struct rte_mbuf *packet);
