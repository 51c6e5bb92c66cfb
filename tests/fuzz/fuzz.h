/* The libFuzzer targets share these helpers. */
#pragma once

#include <assert.h>
#include <stdlib.h>

#include "packet/checksum.h"
#include "packet/headers.h"

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

const char *__asan_default_options(void);

/* This selects addr2line, because LLVM's own symbolizer is a large package. */
__attribute__((weak)) const char *__asan_default_options(void)
{
    return "external_symbolizer_path=/usr/bin/addr2line:allow_addr2line=1";
}

/* Returns a copy of exactly `size` bytes, so that AddressSanitizer catches any access beyond it. */
static inline uint8_t *exact_copy(const uint8_t *data, size_t size)
{
    return memcpy(malloc(size), data, size);
}

static inline bool has_ip_header(const uint8_t *ip, size_t size)
{
    if (size < IPV4_HEADER || ip_is_ipv6(ip))
        return size >= IPV6_HEADER;

    size_t header_size = rte_ipv4_hdr_len((const struct rte_ipv4_hdr *)ip);
    return ip[0] >> 4 == 4 && header_size >= IPV4_HEADER && header_size <= size;
}

/* Sums what follows the IP headers, with the pseudo-header. The result is 0xffff if the checksum is right. */
static inline uint16_t payload_sum(const struct headers *headers, size_t size)
{
    return checksum_fold((uint64_t)ip_pseudo_sum(headers->bytes, headers->protocol, size - headers->ip_size) +
                         checksum_sum(headers->bytes + headers->ip_size, size - headers->ip_size));
}

/* Corrects the lengths and checksums, which random mutation would never get right. */
static inline void mend(uint8_t *ip, size_t size)
{
    struct headers headers;

    if (!has_ip_header(ip, size))
        return;
    ip_set_length(ip, size);
    headers_parse(&headers, ip, size);

    size_t offset =
        headers.tcp ? offsetof(struct rte_tcp_hdr, cksum) : offsetof(struct icmp6_hdr, icmp6_cksum);
    if ((headers.tcp || headers.protocol == IPPROTO_ICMPV6) && headers.ip_size + offset + 2 <= size) {
        rte_be16_t *field = (rte_be16_t *)(ip + headers.ip_size + offset);

        *field = 0;
        *field = ~payload_sum(&headers, size);
    }
}
