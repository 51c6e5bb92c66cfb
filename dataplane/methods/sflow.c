#include "methods/sflow.h"

#include <stdlib.h>

#include "capture/sflow.h"
#include "worker/worker.h"

static uint32_t rate;

uint32_t sampling_rate(void)
{
    return rate;
}

static void start_worker(void *unused)
{
    sflow_start(rate);
}

void set_sampling(struct call *call)
{
    const uint32_t wanted = parameter_number(call->parameters, "rate", 0, SFLOW_RATE_MAX);

    if (failure_pending())
        return;
    rate = wanted;
    workers_visit(start_worker, NULL);
}

void take_samples(struct call *call)
{
    struct sflow_sample *samples =
        reallocarray(NULL, (size_t)worker_count * sflow_capacity(), sizeof(*samples));
    size_t taken = 0;
    uint64_t lost = 0;

    if (!samples) {
        failure_set("there is no memory for the samples");
        return;
    }
    for (unsigned worker = 0; worker < worker_count; worker++)
        taken += sflow_drain(worker, samples + taken, &lost);
    sd_json_buildo(&call->reply, SD_JSON_BUILD_PAIR_BASE64("samples", samples, taken * sizeof(*samples)),
                   JSON_NUMBER("lost", lost));
    free(samples);
}
