/*
 * A background thread for verbs calls that take milliseconds on hardware, so that the main thread can go on
 * serving the twins.
 */
#pragma once

#include <sys/queue.h>
#include <systemd/sd-event.h>

#include "base/failure.h"

struct job {
    void (*work)(struct job *job); /* This runs on the background thread. */
    /* This then runs on the main thread, with any failure of `work` pending. */
    void (*done)(struct job *job);
    STAILQ_ENTRY(job) in_queue;
    char failure[FAILURE_TEXT_MAX];
};

int background_start(sd_event *loop);

/* Jobs run in order. Each connection has at most one at a time, which bounds the queue. */
void background_run(struct job *job);
