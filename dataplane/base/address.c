#include "base/address.h"

#include <stdio.h>
#include <stdlib.h>

struct prefix prefix_around(union address address, unsigned length)
{
    const unsigned bits = length + (address_is_ipv4(address) ? 96 : 0);

    for (unsigned byte = bits / 8; byte < sizeof(address); byte++)
        address.bytes[byte] &= byte == bits / 8 ? 0xff00 >> bits % 8 : 0;
    return (struct prefix){address, length};
}

bool address_parse(const char *text, union address *address)
{
    rte_be32_t ipv4;

    if (inet_pton(AF_INET, text, &ipv4) == 1) {
        *address = address_from_ipv4(ipv4);
        return true;
    }
    /* A mapped address in IPv6 notation is refused, because the tables would take it for IPv4. */
    return inet_pton(AF_INET6, text, address->bytes) == 1 && !address_is_ipv4(*address);
}

bool prefix_parse(const char *text, struct prefix *prefix)
{
    const char *slash = strchr(text, '/');
    char address[INET6_ADDRSTRLEN] = "";
    char *end;

    if (!slash || (size_t)(slash - text) >= sizeof(address))
        return false;
    memcpy(address, text, slash - text);
    if (!address_parse(address, &prefix->address))
        return false;

    unsigned long length = strtoul(slash + 1, &end, 10);
    if (end == slash + 1 || *end != '\0' || length > (address_is_ipv4(prefix->address) ? 32U : 128U))
        return false;
    *prefix = prefix_around(prefix->address, length);
    return true;
}

struct address_text address_format(union address address)
{
    struct address_text formatted;

    if (address_is_ipv4(address))
        inet_ntop(AF_INET, &address.words[3], formatted.text, sizeof(formatted.text));
    else
        inet_ntop(AF_INET6, address.bytes, formatted.text, sizeof(formatted.text));
    return formatted;
}

void hex_format(const uint8_t *bytes, size_t count, char *text)
{
    for (size_t i = 0; i < count; i++) {
        snprintf(text + 3 * i, 3, "%02x", bytes[i]);
        text[3 * i + 2] = i + 1 < count ? ':' : '\0';
    }
}
