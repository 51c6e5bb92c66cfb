#include "methods/capture.h"

#include <stdlib.h>

#include "base/clock.h"
#include "capture/capture.h"
#include "capture/hints.h"
#include "worker/worker.h"

/* The workers fill one buffer while the other is being sent. */
static struct session {
    const sd_varlink *client;
    struct tap tap;
    uint8_t buffers[2][TAP_BUFFER_SIZE];
} *sessions[TAP_MAX];

/* With NULL, a free place. */
static struct session **place_of(const sd_varlink *client)
{
    for (unsigned i = 0; i < TAP_MAX; i++)
        if ((sessions[i] ? sessions[i]->client : NULL) == client)
            return &sessions[i];
    return NULL;
}

static void read_filter(struct tap *tap, sd_json_variant *parameters)
{
    sd_json_variant *list = parameter_list(parameters, "filter");
    size_t count = list ? sd_json_variant_elements(list) : 0;

    for (size_t i = 0; i < count && i < TAP_FILTER_MAX; i++) {
        sd_json_variant *each = sd_json_variant_by_index(list, i);

        tap->filter[i] = (struct bpf_insn){
            parameter_number(each, "code", 0, UINT16_MAX), parameter_number(each, "jt", 0, UINT8_MAX),
            parameter_number(each, "jf", 0, UINT8_MAX), parameter_number(each, "k", 0, UINT32_MAX)};
        /* libpcap lets a jump go backward, and a worker could then be kept for ever. */
        if (BPF_CLASS(tap->filter[i].code) == BPF_JMP && BPF_OP(tap->filter[i].code) == BPF_JA &&
            tap->filter[i].k >= count)
            failure_set("the filter has a loop, as protochain makes");
    }
    if (count > TAP_FILTER_MAX || !bpf_validate(tap->filter, (int)count))
        failure_set("the filter is too long, or is not a sound program");
}

static void read_settings(struct tap *tap, sd_json_variant *parameters)
{
    const struct link *link =
        parameter_is_given(parameters, "link") ? parameter_link(parameters, "link") : NULL;

    if (link)
        memcpy(tap->link, link->name, sizeof(tap->link));
    tap->is_trace = parameter_boolean(parameters, "trace");
    tap->snap_length = parameter_number(parameters, "snap_length", RTE_ETHER_HDR_LEN, TAP_BUFFER_SIZE / 2);
    tap->packets_left = parameter_is_given(parameters, "count")
                            ? parameter_number(parameters, "count", 1, INT32_MAX)
                            : UINT32_MAX;
    read_filter(tap, parameters);
    for (unsigned i = 0; i < TAP_MAX; i++)
        if (tap->is_trace && sessions[i] && sessions[i]->tap.is_trace)
            failure_set("another trace is running");
}

void start_tap(struct call *call)
{
    struct session **place = place_of(NULL);

    if (!place || place_of(call->client)) {
        failure_set(place ? "this client has a tap already" : "too many traces and captures are running");
        return;
    }

    struct session *session = calloc(1, sizeof(*session));
    if (session)
        read_settings(&session->tap, call->parameters);
    if (!session || failure_pending()) {
        failure_set("there is no memory for a tap");
        free(session);
        return;
    }
    session->client = call->client;
    session->tap.buffer = session->buffers[0];
    pthread_mutex_init(&session->tap.lock, NULL);
    *place = session;
    workers_change(tap_add, &session->tap);
}

void read_tap(struct call *call)
{
    struct session **place = place_of(call->client);

    if (!place) {
        failure_set("this client has no tap");
        return;
    }

    struct tap *tap = &(*place)->tap;
    pthread_mutex_lock(&tap->lock);
    const uint8_t *full = tap->buffer;
    uint32_t used = tap->used, lost = tap->lost;
    tap->buffer = (*place)->buffers[full == (*place)->buffers[0]];
    tap->used = tap->lost = 0;
    pthread_mutex_unlock(&tap->lock);
    sd_json_buildo(&call->reply, SD_JSON_BUILD_PAIR("records", SD_JSON_BUILD_BASE64(full, used)),
                   JSON_NUMBER("lost", lost));
}

void taps_forget_client(const sd_varlink *client)
{
    struct session **place = place_of(client);

    if (!place)
        return;
    workers_change(tap_remove, &(*place)->tap);
    pthread_mutex_destroy(&(*place)->tap.lock);
    free(*place);
    *place = NULL;
}

static void copy_suspects(void *all)
{
    memcpy((struct suspect *)all + this_worker * SUSPECT_MAX, suspects, sizeof(suspects));
}

static void describe_suspect(sd_json_variant **list, const struct suspect *suspect)
{
    static const char *const names[] = {[SUSPECT_LARGE_MSS] = "large_mss",
                                        [SUSPECT_LARGE_PACKET] = "large_packet",
                                        [SUSPECT_TOO_BIG] = "too_big",
                                        [SUSPECT_REVERSE_PATH] = "reverse_path"};
    AUTO_JSON ages = NULL;

    for (unsigned i = 0; i < SUSPECT_TIMES && suspect->times[i]; i++)
        sd_json_variant_append_arrayb(
            &ages, SD_JSON_BUILD_UNSIGNED((rte_rdtsc() - suspect->times[i]) / milliseconds(1)));
    sd_json_variant_append_arraybo(
        list, JSON_STRING("type", names[suspect->suspicion]), JSON_STRING("link", suspect->link),
        JSON_STRING("source", address_format(suspect->source).text),
        SD_JSON_BUILD_PAIR_CONDITION(suspect->suspicion == SUSPECT_TOO_BIG, "destination",
                                     SD_JSON_BUILD_STRING(address_format(suspect->destination).text)),
        JSON_NUMBER("size", suspect->size), JSON_LIST("ages_ms", ages));
}

void get_suspects(struct call *call)
{
    static struct suspect all[WORKER_MAX * SUSPECT_MAX];
    AUTO_JSON list = NULL;

    workers_inspect(copy_suspects, all);
    for (unsigned i = 0; i < worker_count * SUSPECT_MAX; i++)
        if (all[i].times[0])
            describe_suspect(&list, &all[i]);
    sd_json_buildo(&call->reply, JSON_LIST("suspects", list));
}
