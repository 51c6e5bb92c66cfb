#include "control/background.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/eventfd.h>

STAILQ_HEAD(job_queue, job);

static struct job_queue waiting = STAILQ_HEAD_INITIALIZER(waiting),
                        finished = STAILQ_HEAD_INITIALIZER(finished);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int waiting_count, finished_count; /* These eventfds serve as semaphores. */

static void put(struct job_queue *queue, int count, struct job *job)
{
    pthread_mutex_lock(&lock);
    STAILQ_INSERT_TAIL(queue, job, in_queue);
    pthread_mutex_unlock(&lock);
    eventfd_write(count, 1);
}

/* This blocks until the queue has a job. */
static struct job *take(struct job_queue *queue, int count)
{
    eventfd_t one;

    while (eventfd_read(count, &one) != 0)
        ;
    pthread_mutex_lock(&lock);
    struct job *job = STAILQ_FIRST(queue);
    STAILQ_REMOVE_HEAD(queue, in_queue);
    pthread_mutex_unlock(&lock);
    return job;
}

static void *work(void *unused)
{
    for (;;) {
        struct job *job = take(&waiting, waiting_count);

        job->work(job);
        snprintf(job->failure, sizeof(job->failure), "%s", failure_text());
        failure_clear();
        put(&finished, finished_count, job);
    }
    return unused;
}

static int on_finished(sd_event_source *source, int descriptor, uint32_t events, void *unused)
{
    struct job *job = take(&finished, descriptor);

    failure_set("%s", job->failure);
    job->done(job);
    failure_clear();
    return 0;
}

int background_start(sd_event *loop)
{
    pthread_t thread;

    waiting_count = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
    finished_count = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
    if (waiting_count < 0 || finished_count < 0 ||
        sd_event_add_io(loop, NULL, finished_count, EPOLLIN, on_finished, NULL) < 0 ||
        pthread_create(&thread, NULL, work, NULL) != 0)
        return FAIL("cannot start the background thread");
    pthread_setname_np(thread, "queue-pairs");
    return 0;
}

void background_run(struct job *job)
{
    put(&waiting, waiting_count, job);
}
