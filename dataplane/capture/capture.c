#include "capture/capture.h"

#include <stdarg.h>
#include <time.h>

#include "ipoib/wire.h"
#include "packet/packet_list.h"

/* What a filter can look at, and what a trace keeps of a packet. */
enum { FILTERED_BYTES = 512, STEP_TEXT_MAX = 256 };

unsigned tap_count;

static struct tap *taps[TAP_MAX], *tracer;
/* Numbers are never used again, so a packet that outlives its trace means nothing to the next. */
static uint32_t first_number, next_number = 1;

static void on_drop(struct rte_mbuf *packet, enum drop_reason reason)
{
    trace_write_drop(packet ? trace_number(packet, true) : 0, reason);
}

void tap_add(void *tap)
{
    taps[tap_count++] = tap;
    if (((struct tap *)tap)->is_trace) {
        tracer = tap;
        first_number = next_number;
        drop_observer = on_drop;
    }
}

void tap_remove(void *tap)
{
    for (unsigned i = 0; i < tap_count; i++)
        if (taps[i] == tap)
            taps[i] = taps[--tap_count];
    if (tap == tracer) {
        tracer = NULL;
        drop_observer = NULL;
    }
}

/* With the lock held. Returns where the record's bytes go, or NULL if the client is too far behind. */
static uint8_t *add_record(struct tap *tap, struct tap_record record)
{
    uint8_t *place = tap->buffer + tap->used;
    struct timespec time;

    if (tap->used + sizeof(record) + record.size > TAP_BUFFER_SIZE) {
        tap->lost++;
        return NULL;
    }
    clock_gettime(CLOCK_REALTIME, &time);
    record.time = time.tv_sec * NS_PER_S + time.tv_nsec;
    memcpy(place, &record, sizeof(record));
    tap->used += sizeof(record) + record.size;
    return place + sizeof(record);
}

/* A packet as taps see it. On InfiniBand its header has no addresses. */
struct view {
    const struct rte_mbuf *packet;
    const struct link *link;
    enum tap_record_kind kind;
    uint16_t lid;
    struct rte_ether_hdr header;
};

static void copy_out(uint8_t *to, const struct view *view, uint32_t size)
{
    uint32_t wanted = size - RTE_ETHER_HDR_LEN, in_head = RTE_MIN(wanted, (uint32_t)view->packet->data_len);

    memcpy(to, &view->header, RTE_ETHER_HDR_LEN);
    memcpy(to + RTE_ETHER_HDR_LEN, packet_data(view->packet), in_head);
    if (wanted > in_head)
        memcpy(to + RTE_ETHER_HDR_LEN + in_head, packet_data(view->packet->next), wanted - in_head);
}

static bool wants(const struct tap *tap, const struct view *view)
{
    uint32_t length = RTE_ETHER_HDR_LEN + view->packet->pkt_len,
             size = RTE_MIN(length, (uint32_t)FILTERED_BYTES);
    uint8_t start[FILTERED_BYTES];

    if (view->kind == (tap->is_trace ? TAP_SENT : TAP_FROM_TWIN))
        return false;
    if (tap->link[0] && strcmp(tap->link, view->link->name) != 0 &&
        strcmp(tap->link, link_or_bridge(view->link)->name) != 0)
        return false;
    copy_out(start, view, size);
    return bpf_filter(tap->filter, start, length, size) != 0;
}

static void keep(struct tap *tap, const struct view *view)
{
    uint32_t length = RTE_ETHER_HDR_LEN + view->packet->pkt_len;
    struct tap_record record = {.length = length,
                                .size = RTE_MIN(length, tap->snap_length),
                                .kind = view->kind,
                                .is_infiniband = view->link->kind == LINK_INFINIBAND,
                                .lid = view->lid};

    memcpy(record.link, view->link->name, sizeof(record.link));
    pthread_mutex_lock(&tap->lock);
    record.trace = tap->is_trace ? next_number : 0;

    uint8_t *bytes = tap->packets_left > 0 ? add_record(tap, record) : NULL;
    if (bytes) {
        copy_out(bytes, view, record.size);
        tap->packets_left -= tap->packets_left != UINT32_MAX;
        if (tap->is_trace)
            packet_private((struct rte_mbuf *)view->packet)->trace = next_number++;
    }
    pthread_mutex_unlock(&tap->lock);
}

static void show(struct view view)
{
    if (view.link->kind == LINK_INFINIBAND)
        view.header = (struct rte_ether_hdr){.ether_type = view.header.ether_type};
    for (unsigned i = 0; i < tap_count; i++)
        if (wants(taps[i], &view))
            keep(taps[i], &view);
}

void tap_burst(const struct burst *burst)
{
    for (unsigned place = 0; place < burst->count; place++) {
        struct rte_mbuf *packet = burst_packet(burst, place, 0);
        struct view view = {packet, packet_link(packet), TAP_RECEIVED, 0, *packet_ethernet_header(packet)};

        view.header.ether_type = burst->facts[place].type;
        if (view.link->kind == LINK_INFINIBAND)
            view.lid = *source_lid_of(packet_data(packet));
        show(view);
    }
}

void tap_from_twin(struct rte_mbuf *packet)
{
    /* It comes by again after each wait. */
    if (!trace_number(packet, false) && !(packet->port & PACKET_WAS_HELD))
        show((struct view){packet, packet_link(packet), TAP_FROM_TWIN, 0, *packet_ethernet_header(packet)});
}

void tap_sent(const struct rte_mbuf *packet, const struct link *link, struct rte_ether_addr to,
              rte_be16_t type)
{
    show((struct view){packet, link, TAP_SENT, 0, {to, link->mac, type}});
}

uint32_t trace_number(const struct rte_mbuf *packet, bool is_last)
{
    uint32_t *kept = &packet_private((struct rte_mbuf *)packet)->trace, number = *kept;

    if (!tracer || number < first_number)
        return 0;
    if (is_last)
        *kept = 0;
    return number;
}

void trace_write(uint32_t number, bool is_last, const char *format, ...)
{
    char text[STEP_TEXT_MAX];
    va_list arguments;

    if (!number)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    struct tap_record record = {
        .trace = number, .size = strlen(text), .kind = is_last ? TAP_LAST_STEP : TAP_STEP};
    pthread_mutex_lock(&tracer->lock);
    uint8_t *bytes = add_record(tracer, record);
    if (bytes)
        memcpy(bytes, text, record.size);
    pthread_mutex_unlock(&tracer->lock);
}

void trace_write_drop(uint32_t number, enum drop_reason reason)
{
    trace_write(number, true, "drop %s: %s", drop_names[reason].name, drop_names[reason].description);
}
