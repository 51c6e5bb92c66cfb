/*
 * Fuzzes the code that finishes frames whose sender left the checksum or the segmentation to its NIC, with
 * any virtio header. The pieces must stay within bounds, and together hold the whole payload.
 */
#include "ethernet/unfinished.h"

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct virtio_net_hdr vnet_header;
    struct unfinished whole;

    if (size < sizeof(vnet_header))
        return -1;
    memcpy(&vnet_header, data, sizeof(vnet_header));
    size -= sizeof(vnet_header);

    uint8_t *frame = exact_copy(data + sizeof(vnet_header), size);
    if (unfinished_parse(&whole, &vnet_header, frame, size)) {
        size_t taken = whole.header_size;

        for (bool is_last = false; !is_last;) {
            uint32_t piece_size = unfinished_next_size(&whole);
            uint8_t *piece = malloc(piece_size);

            is_last = unfinished_take(&whole, piece);
            taken += piece_size - whole.header_size;
            free(piece);
        }
        assert(taken == size);
    }
    free(frame);
    return 0;
}
