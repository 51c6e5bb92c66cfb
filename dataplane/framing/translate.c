#include "framing/translate.h"

#include "framing/resolution.h"

/* This describes how Ethernet or IPoIB writes a link address in ARP and ND. */
struct medium {
    uint16_t hardware_type;
    uint8_t address_size;
    uint8_t option_size, option_offset; /* These are an ND option's size, and the address's offset in it. */
};

static const struct medium ethernet = {ARPHRD_ETHER, RTE_ETHER_ADDR_LEN, 8, 2};
static const struct medium ipoib = {ARPHRD_INFINIBAND, sizeof(struct link_address), 24, 4};

static const struct medium *source_medium(enum translation direction)
{
    return direction == TO_ETHERNET ? &ipoib : &ethernet;
}

static const struct medium *target_medium(enum translation direction)
{
    return direction == TO_ETHERNET ? &ethernet : &ipoib;
}

static bool translate_address(enum translation direction, const uint8_t *in, uint8_t *out, bool is_sender,
                              const struct address_map *map)
{
    struct link_address address;
    struct rte_ether_addr mac;

    if (direction == TO_ETHERNET) {
        memcpy(&address, in, sizeof(address));
        return map->to_mac(map->context, &address, is_sender, &mac) && memcpy(out, &mac, sizeof(mac));
    }
    memcpy(&mac, in, sizeof(mac));
    return map->to_link_address(map->context, &mac, &address) && memcpy(out, &address, sizeof(address));
}

size_t translate_arp(enum translation direction, const uint8_t *in, size_t size, uint8_t *out,
                     const struct address_map *map)
{
    const struct medium *from = source_medium(direction), *to = target_medium(direction);
    const size_t ip_size = sizeof(rte_be32_t);
    struct arphdr header;

    if (size < sizeof(header) + 2 * (from->address_size + ip_size))
        return 0;
    memcpy(&header, in, sizeof(header));
    if (arp_hardware_is_ethernet(header.ar_hrd))
        header.ar_hrd = RTE_BE16(ARPHRD_ETHER);
    if (header.ar_hrd != rte_cpu_to_be_16(from->hardware_type) || header.ar_hln != from->address_size ||
        header.ar_pro != RTE_BE16(RTE_ETHER_TYPE_IPV4) || header.ar_pln != ip_size)
        return 0;
    header.ar_hrd = rte_cpu_to_be_16(to->hardware_type);
    header.ar_hln = to->address_size;
    memcpy(out, &header, sizeof(header));

    const uint8_t *sender = in + sizeof(header), *target = sender + from->address_size + ip_size;
    uint8_t *new_sender = out + sizeof(header), *new_target = new_sender + to->address_size + ip_size;
    if (!translate_address(direction, sender, new_sender, true, map))
        return 0;
    /* In a request the target's link address is zero or junk, so failing to map it is no error. */
    if (!translate_address(direction, target, new_target, false, map))
        memset(new_target, 0, to->address_size);
    memcpy(new_sender + to->address_size, sender + from->address_size, ip_size);
    memcpy(new_target + to->address_size, target + from->address_size, ip_size);
    return new_target + to->address_size + ip_size - out;
}

/* Returns the number of bytes written, or 0 on failure. */
static size_t translate_option(enum translation direction, const uint8_t *in, size_t size, uint8_t *out,
                               size_t room, const struct address_map *map)
{
    const struct medium *from = source_medium(direction), *to = target_medium(direction);

    if (in[0] != ND_OPT_SOURCE_LINKADDR && in[0] != ND_OPT_TARGET_LINKADDR)
        return size <= room && memcpy(out, in, size) ? size : 0;
    if (size != from->option_size || to->option_size > room)
        return 0;
    memset(out, 0, to->option_size);
    out[0] = in[0];
    out[1] = to->option_size / 8;
    return translate_address(direction, in + from->option_offset, out + to->option_offset, true, map)
               ? to->option_size
               : 0;
}

size_t translate_nd(enum translation direction, const uint8_t *in, size_t size, uint8_t *out,
                    const struct address_map *map)
{
    /* The checksum is recomputed below, so the old one must be checked first. */
    size_t done = nd_check(in, size), written = done;

    if (done == 0)
        return 0;
    memcpy(out, in, done);
    while (done < size) {
        size_t option = nd_option_size(in, done, size);

        if (option == 0)
            return 0;

        size_t translated =
            translate_option(direction, in + done, option, out + written, TRANSLATED_MAX - written, map);
        if (translated == 0)
            return 0;
        done += option;
        written += translated;
    }

    rte_be16_t *checksum = (rte_be16_t *)(out + IPV6_HEADER + offsetof(struct icmp6_hdr, icmp6_cksum));
    ip_set_length(out, written);
    *checksum = 0;
    *checksum = ~icmpv6_sum(out, written);
    return written;
}
