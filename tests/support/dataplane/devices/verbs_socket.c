/*
 * Implements the tests' InfiniBand wire as a socket whose other end is in ../wires.py. A thread acts as the
 * hardware, so sends leave some time after they were posted, and those of a frozen queue do not leave.
 */
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "verbs.h"
#include "verbs_record.h"

enum { DATAGRAM_MAX = 4096, MESSAGE_MAX = 65524 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int wire, doorbell;

void verbs_wire_lock(void)
{
    pthread_mutex_lock(&lock);
}

void verbs_wire_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void verbs_wire_doorbell(struct queue_pair *pair)
{
    eventfd_write(doorbell, 1);
}

void verbs_wire_before_poll(struct completion_queue *queue, int room)
{
}

static uint8_t *registered(const struct queue_pair *pair, struct ibv_sge buffer)
{
    const struct ibv_mr *region = buffer.lkey < REGION_MAX ? memory_adapter.regions[buffer.lkey] : NULL;

    assert(region && region->context == pair->verbs.context && buffer.addr >= (uintptr_t)region->addr &&
           buffer.addr + buffer.length <= (uintptr_t)region->addr + region->length);
    return (uint8_t *)buffer.addr;
}

static void tell_test(struct record record, struct iovec *parts, size_t count)
{
    parts[0] = (struct iovec){&record, sizeof(record)};
    sendmsg(wire, &(struct msghdr){.msg_iov = parts, .msg_iovlen = count}, MSG_NOSIGNAL);
}

static void send_one(struct queue_pair *pair)
{
    const struct descriptor *send = work_at(&pair->sends, pair->sends.done);
    bool is_datagram = pair->verbs.qp_type == IBV_QPT_UD;
    const struct ibv_ah_attr *path = is_datagram ? &send->handle->attributes : &pair->attributes.ah_attr;
    struct record record = {.kind = MESSAGE,
                            .qpn = pair->verbs.qp_num,
                            .remote_qpn = is_datagram ? send->remote_qpn : pair->attributes.dest_qp_num,
                            .qkey = send->qkey,
                            .lid = path->dlid,
                            .service_level = path->sl,
                            .is_global = path->is_global,
                            .is_inline = !!(send->flags & IBV_SEND_INLINE)};
    struct iovec parts[1 + SGE_MAX];

    memcpy(record.destination_gid, path->grh.dgid.raw, sizeof(record.destination_gid));
    for (unsigned i = 0; i < send->buffer_count; i++) {
        parts[1 + i] = (struct iovec){registered(pair, send->buffers[i]), send->buffers[i].length};
        record.length += send->buffers[i].length;
    }
    assert(record.length <= (is_datagram ? DATAGRAM_MAX : MESSAGE_MAX));
    assert(!record.is_inline || record.length <= pair->inline_max);
    assert(path->port_num == pair->port);
    tell_test(record, parts, 1 + send->buffer_count);
    complete_send(pair, IBV_WC_SUCCESS);
}

static void send_all(void)
{
    for (unsigned i = 0; i < memory_adapter.next_queue_pair; i++) {
        struct queue_pair *pair = memory_adapter.queue_pairs[i];

        while (pair && !pair->is_frozen && pair->sends.done != pair->sends.posted)
            send_one(pair);
    }
}

/* Returns whether the bytes fitted into the receive's buffers. */
static bool scatter(const struct queue_pair *pair, uint32_t offset, const uint8_t *bytes, uint32_t length)
{
    const struct descriptor *receive = work_at(pair->receives, pair->receives->done);

    for (unsigned i = 0; i < receive->buffer_count; i++, offset = 0) {
        uint32_t room = receive->buffers[i].length - offset, part = length < room ? length : room;

        memcpy(registered(pair, receive->buffers[i]) + offset, bytes, part);
        bytes += part;
        length -= part;
    }
    return length == 0;
}

static void deliver(const struct record *record, const uint8_t *bytes)
{
    struct queue_pair *pair;

    /* If no receive is posted, this waits for one, so that a test never loses a packet. */
    while ((pair = queue_pair_find(record->qpn)) && pair->verbs.state == IBV_QPS_RTS &&
           pair->receives->done == pair->receives->posted) {
        send_all();
        verbs_wire_unlock();
        sched_yield();
        verbs_wire_lock();
    }
    if (!pair || pair->verbs.state != IBV_QPS_RTS)
        return;

    uint32_t offset = pair->verbs.qp_type == IBV_QPT_UD ? GRH_BYTES : 0;
    uint8_t grh[GRH_BYTES];
    memset(grh, 0xff, sizeof(grh)); /* Without a real GRH, these bytes are junk that looks like multicast. */
    if (record->is_global) {
        memcpy(grh + 8, record->source_gid, sizeof(record->source_gid));
        memcpy(grh + 24, record->destination_gid, sizeof(record->destination_gid));
    }
    bool fits = scatter(pair, 0, grh, offset) && scatter(pair, offset, bytes, record->length);
    complete_receive(pair, (struct ibv_wc){.status = fits ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR,
                                           .byte_len = offset + record->length,
                                           .src_qp = record->remote_qpn,
                                           .slid = record->lid,
                                           .wc_flags = record->is_global ? IBV_WC_GRH : 0});
    if (!fits)
        queue_pair_fail(pair);
}

static void describe(const struct queue_pair *pair)
{
    uint32_t facts[] = {pair->sends.size, pair->receives->posted - pair->receives->done,
                        ((struct completion_queue *)pair->verbs.recv_cq)->vector,
                        ((struct domain *)pair->verbs.pd)->has_thread_domain, pair->only_sends};

    tell_test((struct record){.kind = DESCRIBE, .length = sizeof(facts)},
              (struct iovec[]){{0}, {facts, sizeof(facts)}}, 2);
}

static void obey(const struct record *record, const uint8_t *bytes)
{
    struct queue_pair *pair = queue_pair_find(record->qpn);
    uint32_t census[] = {memory_adapter.queue_pair_count, memory_adapter.handle_count,
                         memory_adapter.attachment_count};
    struct iovec parts[] = {{0}, {census, sizeof(census)}};

    switch ((enum kind)record->kind) {
    case MESSAGE:
        deliver(record, bytes);
        break;
    case FREEZE:
    case THAW:
        pair->is_frozen = record->kind == FREEZE;
        break;
    case STEP: /* A frozen queue sends what it holds now, and stays frozen. */
        while (pair->sends.done != pair->sends.posted)
            send_one(pair);
        break;
    case REFUSE:
        pair->refuses_next_post = true;
        break;
    case FAIL:
        assert(pair->sends.done != pair->sends.posted);
        complete_send(pair, record->qkey ?: IBV_WC_RETRY_EXC_ERR);
        queue_pair_fail(pair);
        break;
    case PORT_EVENT: /* The record has the number of the adapter in place of a QPN. */
        raise_event(record->qpn, (struct ibv_async_event){.element.port_num = 1, .event_type = record->qkey});
        break;
    case PAIR_EVENT:
        raise_pair_event(pair, record->qkey);
        break;
    case DESCRIBE:
        describe(pair);
        break;
    case CENSUS: /* The answer also tells the test that all earlier sends have left. */
        send_all();
        tell_test((struct record){.kind = CENSUS, .length = sizeof(census)}, parts, 2);
        break;
    }
}

static void *play_hardware(void *unused)
{
    static uint8_t message[4 << 20];
    struct pollfd sources[] = {{.fd = wire, .events = POLLIN}, {.fd = doorbell, .events = POLLIN}};

    while (poll(sources, 2, -1) > 0 && !(sources[0].revents & POLLHUP)) {
        ssize_t size = recv(wire, message, sizeof(message), MSG_DONTWAIT);
        struct record record;
        eventfd_t rings;

        eventfd_read(doorbell, &rings);
        verbs_wire_lock();
        for (ssize_t done = 0; done < size; done += sizeof(record) + record.length) {
            memcpy(&record, message + done, sizeof(record));
            obey(&record, message + done + sizeof(record));
        }
        send_all();
        verbs_wire_unlock();
    }
    return unused;
}

void verbs_wire_open(void)
{
    pthread_t thread;

    if (doorbell)
        return;
    wire = atoi(getenv("INFINIBAND_WIRE"));
    doorbell = eventfd(0, EFD_NONBLOCK);
    pthread_create(&thread, NULL, play_hardware, NULL);
}
