/*
 * Fuzzes the parsing of IP and TCP headers, which must stay within the packet. Clamping must lower the MSS
 * and keep the checksum right.
 */
#include "packet/tcp_options.h"

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { LIMIT = 2004 };
    struct headers headers;

    if (!has_ip_header(data, size))
        return -1;

    uint8_t *ip = exact_copy(data, size);
    mend(ip, size);
    headers_parse(&headers, ip, size);
    assert(headers.ip_size + headers.tcp_size <= size);
    assert(!(headers_are_nd(&headers, size) && headers_are_membership(&headers, size)));
    if (headers.tcp && !tcp_is_signed(&headers)) {
        uint16_t asked = tcp_mss(&headers);

        tcp_clamp_mss(&headers, 0, LIMIT);
        assert(tcp_mss(&headers) == RTE_MIN(asked, (uint16_t)LIMIT));
        assert(payload_sum(&headers, size) == 0xffff);
    }
    free(ip);
    return 0;
}
