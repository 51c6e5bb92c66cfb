/* A thread for verbs calls that take milliseconds on hardware, so that the twins need not wait for them. */
#pragma once

#include <sys/queue.h>
#include <systemd/sd-event.h>

#include "base/failure.h"

struct job {
    void (*work)(struct job *job); /* on the background thread */
    void (*done)(struct job *job); /* on the main thread, with any failure of `work` pending */
    STAILQ_ENTRY(job) in_queue;
    char failure[FAILURE_TEXT_MAX];
};

int background_start(sd_event *loop);

/* Jobs run in order. There is at most one per connection, which bounds the queue. */
void background_run(struct job *job);
