#include "fast_path/syns.h"

#include "capture/hints.h"
#include "fit/mss.h"

/* SYNs often come in a row from one host, which is then looked up once. */
struct source {
    const struct link *link;
    union address address;
    struct endpoint endpoint;
};

static bool clamp(const struct pipeline *pipeline, size_t place, struct source *last)
{
    const struct adjacency *adjacency = pipeline->adjacencies[place];
    const struct link *link = pipeline_link(pipeline, place);
    struct headers headers;

    headers_parse(&headers, pipeline->ips[place], pipeline->lengths[place]);
    if (!headers.tcp)
        return false;
    hint_check_size(pipeline_packet(pipeline, place), &headers);
    if (link != last->link || !address_equal(headers.source, last->address))
        *last = (struct source){link, headers.source, endpoint_at(link, headers.source)};
    return mss_clamp(&headers, &last->endpoint, adjacency->endpoint_mtu, adjacency->mss);
}

__attribute__((flatten, noinline)) void clamp_syns(struct pipeline *pipeline, packet_set syns)
{
    struct source last = {0};

    PACKET_FOREACH (place, syns) {
        /* A SYN that is handed off is clamped by the worker that sends it. */
        if (pipeline->outputs[place] == OUTPUT_NONE || output_kind(pipeline->outputs[place]) == OUTPUT_WORKER)
            continue;
        pipeline->syns &= ~packet_bit(place);
        if (!clamp(pipeline, place, &last)) {
            pipeline->eligible &= ~packet_bit(place);
            pipeline->outputs[place] = OUTPUT_NONE;
        }
    }
}
