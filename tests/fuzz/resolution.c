/*
 * Fuzzes ARP and ND in their Ethernet and IPoIB formats. Whatever translates one way must translate back, and
 * must stay valid when a bridge rewrites it.
 */
#include "framing/resolution.h"

#include "framing/translate.h"
#include "fuzz.h"

static bool to_mac(void *context, const struct link_address *address, bool is_sender,
                   struct rte_ether_addr *mac)
{
    memcpy(mac, address->gid, sizeof(*mac));
    return address->flags != UINT8_MAX;
}

static bool to_link_address(void *context, const struct rte_ether_addr *mac, struct link_address *address)
{
    *address = (struct link_address){0};
    memcpy(address->gid, mac, sizeof(*mac));
    return true;
}

static size_t translate(enum translation direction, bool is_arp, const uint8_t *in, size_t size, uint8_t *out)
{
    const struct address_map map = {to_mac, to_link_address, NULL};

    return (is_arp ? translate_arp : translate_nd)(direction, in, size, out, &map);
}

static void rewrite(uint8_t *bytes, size_t size, bool is_arp)
{
    const rte_be16_t type = is_arp ? RTE_BE16(RTE_ETHER_TYPE_ARP) : RTE_BE16(RTE_ETHER_TYPE_IPV6);
    const struct rte_ether_addr own = {{2, 0, 0, 0, 0, 1}};
    struct resolution resolution;

    if (!resolution_parse(&resolution, type, bytes, size))
        return;
    resolution_set_mac(&resolution, own);
    if (resolution.kind == RESOLUTION_REPLY && resolution.mac)
        resolution_make_announcement(&resolution, bytes, size);

    bool is_still_sound = resolution_parse(&resolution, type, bytes, size);
    assert(is_still_sound && (!resolution.mac || rte_is_same_ether_addr(resolution.mac, &own)));
}

static bool is_nd(uint8_t *bytes, size_t size)
{
    struct headers headers;

    if (size < IPV6_HEADER || !ip_is_ipv6(bytes))
        return false;
    mend(bytes, size);
    headers_parse(&headers, bytes, size);
    return headers_are_nd(&headers, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t *bytes = exact_copy(data, size), *out = malloc(TRANSLATED_MAX);
    bool is_arp = !is_nd(bytes, size);

    for (enum translation direction = TO_ETHERNET; direction <= TO_IPOIB; direction++) {
        size_t translated_size = translate(direction, is_arp, bytes, size, out);

        if (translated_size > 0) {
            uint8_t *translated = exact_copy(out, translated_size);
            size_t size_again =
                translate(TO_ETHERNET + TO_IPOIB - direction, is_arp, translated, translated_size, out);

            assert(is_arp ? size_again > 0 && size_again <= size : size_again == size);
            free(translated);
        }
    }
    rewrite(bytes, size, is_arp);
    free(bytes);
    free(out);
    return 0;
}
