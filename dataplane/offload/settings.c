#include "offload/settings.h"

#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>

struct offload_settings offload_settings;

uint32_t offload_lifetime(const struct conntrack *flow)
{
    const struct offload_settings *settings = &offload_settings;

    /* A flow with a conntrack helper stays in Linux, because the helper reads and may resize its payload. */
    if ((flow->mark & settings->mark_mask) != settings->mark ||
        flow->status & (IPS_HELPER | IPS_SEQ_ADJUST | IPS_FIXED_TIMEOUT | IPS_DYING))
        return 0;
    if (flow->original.protocol == IPPROTO_UDP)
        return flow->status & IPS_SEEN_REPLY ? settings->udp_seconds : settings->unanswered_seconds;
    if (flow->tcp_state == TCP_CONNTRACK_FIN_WAIT || flow->tcp_state == TCP_CONNTRACK_CLOSE_WAIT)
        return settings->half_closed_seconds;
    return flow->tcp_state == TCP_CONNTRACK_ESTABLISHED && flow->status & IPS_SEEN_REPLY
               ? settings->tcp_seconds
               : 0;
}
