#include "packet/tcp_options.h"

#include "packet/checksum.h"

enum { OPTION_MSS = 2, OPTION_MD5 = 19, OPTION_AO = 29, MSS_SIZE = 4 };
enum { IPV4_DEFAULT_MSS = 536, IPV6_DEFAULT_MSS = 1220 };

/*
 * Returns the next option of that kind after `option`, or the first if that is NULL. Like a host, it stops at
 * a malformed option.
 */
static uint8_t *next_option(const struct headers *headers, uint8_t *option, uint8_t kind)
{
    const uint8_t *end = (uint8_t *)headers->tcp + headers->tcp_size;

    option = option ? option + option[1] : (uint8_t *)headers->tcp + TCP_HEADER;
    for (uint32_t size; (size = option_size(option, end)) > 0; option += size)
        if (option[0] == kind && (kind != OPTION_MSS || size == MSS_SIZE))
            return option;
    return NULL;
}

bool tcp_is_signed(const struct headers *headers)
{
    const uint8_t *option = (uint8_t *)headers->tcp + TCP_HEADER,
                  *end = (uint8_t *)headers->tcp + headers->tcp_size;

    for (uint32_t size; (size = option_size(option, end)) > 0; option += size)
        if (option[0] == OPTION_MD5 || option[0] == OPTION_AO)
            return true;
    return false;
}

static uint16_t mss_of(const uint8_t *option)
{
    return option[2] << 8 | option[3];
}

uint16_t tcp_mss(const struct headers *headers)
{
    uint8_t *option = next_option(headers, NULL, OPTION_MSS);
    uint16_t mss = UINT16_MAX;

    if (!option)
        return headers->is_ipv6 ? IPV6_DEFAULT_MSS : IPV4_DEFAULT_MSS;
    for (; option; option = next_option(headers, option, OPTION_MSS))
        mss = RTE_MIN(mss, mss_of(option));
    return mss;
}

bool tcp_clamp_mss(const struct headers *headers, uint16_t least, uint16_t most)
{
    bool changed = false;

    for (uint8_t *option = NULL; (option = next_option(headers, option, OPTION_MSS));) {
        uint16_t before = mss_of(option), after = RTE_MIN(RTE_MAX(before, least), most);
        size_t offset = option + 2 - (uint8_t *)headers->tcp;

        if (after == before)
            continue;
        option[2] = after >> 8;
        option[3] = after;
        headers->tcp->cksum =
            checksum_replace(headers->tcp->cksum, checksum_at(rte_cpu_to_be_16(before), offset),
                             checksum_at(rte_cpu_to_be_16(after), offset));
        changed = true;
    }
    return changed;
}
