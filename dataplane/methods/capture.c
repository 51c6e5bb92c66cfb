#include "methods/capture.h"

#include <stdlib.h>

#include "base/clock.h"
#include "capture/capture.h"
#include "capture/drops.h"
#include "capture/hints.h"
#include "worker/worker.h"

/* A reader has two buffers, so that the workers can fill one while the other is sent to the client. */
static struct reader {
    const sd_varlink *client;
    struct capture capture;
    uint8_t buffers[2][CAPTURE_BUFFER_SIZE];
} *readers[CAPTURE_MAX];

/* Returns the client's entry in `readers`, or a free entry if `client` is NULL. */
static struct reader **place_of(const sd_varlink *client)
{
    for (unsigned i = 0; i < CAPTURE_MAX; i++)
        if ((readers[i] ? readers[i]->client : NULL) == client)
            return &readers[i];
    return NULL;
}

static void read_filter(struct capture *capture, sd_json_variant *parameters)
{
    sd_json_variant *list = parameter_list(parameters, "filter");
    size_t count = list ? sd_json_variant_elements(list) : 0;

    for (size_t i = 0; i < count && i < CAPTURE_FILTER_MAX; i++) {
        sd_json_variant *each = sd_json_variant_by_index(list, i);

        capture->filter[i] = (struct bpf_insn){
            parameter_number(each, "code", 0, UINT16_MAX), parameter_number(each, "jt", 0, UINT8_MAX),
            parameter_number(each, "jf", 0, UINT8_MAX), parameter_number(each, "k", 0, UINT32_MAX)};
        /* libpcap accepts a backward jump, which could keep a worker in the filter for ever. */
        if (BPF_CLASS(capture->filter[i].code) == BPF_JMP && BPF_OP(capture->filter[i].code) == BPF_JA &&
            capture->filter[i].k >= count)
            failure_set("the filter has a loop, which is not allowed: do not use protochain");
    }
    if (count > CAPTURE_FILTER_MAX || !bpf_validate(capture->filter, (int)count))
        failure_set("the filter is too long, or is not a valid BPF program");
}

static void read_settings(struct capture *capture, sd_json_variant *parameters)
{
    const struct link *link =
        parameter_is_given(parameters, "link") ? parameter_link(parameters, "link") : NULL;

    if (link)
        memcpy(capture->link, link->name, sizeof(capture->link));
    capture->is_trace = parameter_boolean(parameters, "trace");
    capture->snap_length =
        parameter_number(parameters, "snap_length", RTE_ETHER_HDR_LEN, CAPTURE_BUFFER_SIZE / 2);
    capture->packets_left = parameter_is_given(parameters, "count")
                                ? parameter_number(parameters, "count", 1, INT32_MAX)
                                : UINT32_MAX;
    read_filter(capture, parameters);
    for (unsigned i = 0; i < CAPTURE_MAX; i++)
        if (capture->is_trace && readers[i] && readers[i]->capture.is_trace)
            failure_set("another trace is running");
}

void start_capture(struct call *call)
{
    struct reader **place = place_of(NULL);

    if (!place || place_of(call->client)) {
        failure_set(place ? "this client already runs a trace or capture"
                          : "too many traces and captures are running");
        return;
    }

    struct reader *reader = calloc(1, sizeof(*reader));
    if (reader)
        read_settings(&reader->capture, call->parameters);
    if (!reader || failure_pending()) {
        failure_set("there is no memory for a trace or capture");
        free(reader);
        return;
    }
    reader->client = call->client;
    reader->capture.buffer = reader->buffers[0];
    pthread_mutex_init(&reader->capture.lock, NULL);
    *place = reader;
    capture_add(&reader->capture);
    workers_refresh();
}

void read_capture(struct call *call)
{
    struct reader **place = place_of(call->client);

    if (!place) {
        failure_set("this client has not started a trace or capture");
        return;
    }

    struct capture *capture = &(*place)->capture;
    pthread_mutex_lock(&capture->lock);
    const uint8_t *full = capture->buffer;
    uint32_t used = capture->used, lost = capture->lost;
    capture->buffer = (*place)->buffers[full == (*place)->buffers[0]];
    capture->used = capture->lost = 0;
    pthread_mutex_unlock(&capture->lock);
    sd_json_buildo(&call->reply, SD_JSON_BUILD_PAIR("records", SD_JSON_BUILD_BASE64(full, used)),
                   JSON_NUMBER("lost", lost));
}

void captures_forget_client(const sd_varlink *client)
{
    struct reader **place = place_of(client);

    if (!place)
        return;
    capture_remove(&(*place)->capture);
    workers_refresh();
    pthread_mutex_destroy(&(*place)->capture.lock);
    free(*place);
    *place = NULL;
}

static void copy_hints(void *all)
{
    memcpy((struct hint *)all + this_worker * HINT_MAX, hints, sizeof(hints));
}

static void describe_hint(sd_json_variant **list, const struct hint *hint)
{
    static const char *const names[] = {[HINT_LARGE_MSS] = "large_mss",
                                        [HINT_LARGE_PACKET] = "large_packet",
                                        [HINT_TOO_BIG] = "too_big",
                                        [HINT_REVERSE_PATH] = "reverse_path"};
    AUTO_JSON ages = NULL;

    for (unsigned i = 0; i < HINT_TIMES && hint->times[i]; i++)
        sd_json_variant_append_arrayb(
            &ages, SD_JSON_BUILD_UNSIGNED((rte_rdtsc() - hint->times[i]) / milliseconds(1)));
    sd_json_variant_append_arraybo(
        list, JSON_STRING("type", names[hint->kind]), JSON_STRING("link", hint->link),
        JSON_STRING("source", address_format(hint->source).text),
        SD_JSON_BUILD_PAIR_CONDITION(hint->kind == HINT_TOO_BIG, "destination",
                                     SD_JSON_BUILD_STRING(address_format(hint->destination).text)),
        JSON_NUMBER("size", hint->size), JSON_LIST("ages_ms", ages));
}

void get_hints(struct call *call)
{
    static struct hint all[WORKER_MAX * HINT_MAX];
    AUTO_JSON list = NULL;

    workers_visit(copy_hints, all);
    for (unsigned i = 0; i < worker_count * HINT_MAX; i++)
        if (all[i].times[0])
            describe_hint(&list, &all[i]);
    sd_json_buildo(&call->reply, JSON_LIST("hints", list));
}

static void copy_drops(void *all)
{
    ((struct drop_table *)all)[this_worker] = drop_table;
}

static void describe_drop(sd_json_variant **list, enum drop_reason reason, const struct drop_record *record)
{
    sd_json_variant_append_arraybo(
        list, JSON_STRING("reason", drop_names[reason].name), JSON_STRING("link", record->link),
        JSON_BOOLEAN("leaving", record->is_leaving), JSON_NUMBER("count", record->count),
        JSON_NUMBER("age_us", (rte_rdtsc() - record->time) / (rte_get_tsc_hz() / US_PER_S)),
        JSON_NUMBER("vlan", record->vlan), JSON_NUMBER("lid", record->lid),
        SD_JSON_BUILD_PAIR_HEX("header", &record->header, sizeof(record->header)),
        SD_JSON_BUILD_PAIR_HEX("start", record->start, record->size));
}

void get_drops(struct call *call)
{
    static struct drop_table all[WORKER_MAX + 1];
    AUTO_JSON list = NULL;

    workers_visit(copy_drops, all);
    all[worker_count] = drop_table;
    for (enum drop_reason reason = 0; reason < DROP_REASON_COUNT; reason++) {
        struct drop_record *merged = all[worker_count].records[reason];

        for (unsigned worker = 0; worker < worker_count; worker++)
            for (unsigned i = 0; i < DROP_RECORD_MAX && all[worker].records[reason][i].count > 0; i++)
                drops_merge(merged, &all[worker].records[reason][i]);
        for (unsigned i = 0; i < DROP_RECORD_MAX && merged[i].count > 0; i++)
            describe_drop(&list, reason, &merged[i]);
    }
    sd_json_buildo(&call->reply, JSON_LIST("drops", list));
}
