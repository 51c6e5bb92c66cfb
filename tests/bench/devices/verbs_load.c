/* The benchmark's InfiniBand wire. The adapter's part is played on the worker, so nothing needs a lock. */
#include "../../dataplane/devices/verbs.h"
#include "load.h"

enum { IPOIB_HEADER = 4 };

void verbs_wire_open(void)
{
    load_open();
}

void verbs_wire_lock(void)
{
}

void verbs_wire_unlock(void)
{
}

void verbs_wire_doorbell(struct queue_pair *pair)
{
    const struct ibv_sge *first = work_at(&pair->sends, pair->sends.done)->buffers;
    const uint8_t *message = (const uint8_t *)first->addr;

    if (load_count(pair->sends.posted - pair->sends.done))
        load_check(pair->verbs.qp_num == load->exit_qpn && memcmp(message, &load->type, IPOIB_HEADER) == 0,
                   message + IPOIB_HEADER, first->length - IPOIB_HEADER);
    while (pair->sends.done != pair->sends.posted)
        complete_send(pair, IBV_WC_SUCCESS);
}

void verbs_wire_before_poll(struct completion_queue *queue, int room)
{
    struct queue_pair *pair = load->source == SOURCE_INFINIBAND ? queue_pair_find(load->qpn) : NULL;

    if (!pair || pair->verbs.recv_cq != &queue->verbs)
        return;

    uint32_t offset = pair->verbs.qp_type == IBV_QPT_UD ? GRH_BYTES : 0;
    for (; room > 0 && pair->receives->done != pair->receives->posted; room--) {
        uint8_t *message = (uint8_t *)work_at(pair->receives, pair->receives->done)->buffers[0].addr + offset;

        memcpy(message, &load->type, IPOIB_HEADER);
        memcpy(message + IPOIB_HEADER, load->offered, LOAD_HEADERS);
        complete_receive(pair, (struct ibv_wc){.byte_len = offset + IPOIB_HEADER + load->length});
    }
}
