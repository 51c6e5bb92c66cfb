/* The load that the benchmark's devices offer, and what they saw leave: a page shared with load.py. */
#pragma once

#include <stdint.h>
#include <string.h>

enum { LOAD_HEADERS = 48, SAMPLE_EVERY = 1021 };
enum source { SOURCE_NONE, SOURCE_ETHERNET, SOURCE_INFINIBAND };

struct load {
    volatile uint32_t source;
    uint32_t qpn;    /* that receives it, on InfiniBand */
    uint32_t length; /* of the IP packet */
    uint32_t type;   /* its EtherType, in network order */
    uint8_t offered[LOAD_HEADERS], expected[LOAD_HEADERS];
    /* Where it must leave: an Ethernet port and destination MAC, or a QPN. */
    uint32_t exit_qpn;
    uint16_t exit_port;
    uint8_t exit_mac[6];

    _Alignas(64) volatile uint64_t sent, checked, wrong;
};

extern struct load *load;

void load_open(void);

/* Counts a burst that has left, and returns whether its first packet is due to be checked. */
static inline int load_count(unsigned count)
{
    uint64_t before = load->sent;

    load->sent = before + count;
    return before / SAMPLE_EVERY != (before + count) / SAMPLE_EVERY;
}

static inline void load_check(int left_rightly, const void *ip, uint32_t length)
{
    load->checked++;
    load->wrong += !left_rightly || length != load->length || memcmp(ip, load->expected, LOAD_HEADERS) != 0;
}
