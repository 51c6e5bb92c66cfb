#include "control/aside.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/failure.h"
#include "control/watchdog.h"

struct task {
    void (*work)(void *);
    void *argument;
    int finished; /* The thread writes to this eventfd as its last act. */
    char failure[FAILURE_TEXT_MAX];
};

static sd_event *event_loop;
static sd_event_source *calls_waiting;

void aside_init(sd_event *loop, sd_event_source *calls)
{
    event_loop = loop;
    calls_waiting = calls;
}

static void *run(void *argument)
{
    struct task *task = argument;

    pthread_setname_np(pthread_self(), "port");
    task->work(task->argument);
    snprintf(task->failure, sizeof(task->failure), "%s", failure_text());
    eventfd_write(task->finished, 1);
    return NULL;
}

static int on_finished(sd_event_source *source, int descriptor, uint32_t events, void *is_finished)
{
    *(bool *)is_finished = true;
    return 0;
}

bool aside_is_running(void)
{
    return calls_waiting && sd_event_source_get_enabled(calls_waiting, NULL) == 0;
}

void aside_run(void (*work)(void *), void *argument)
{
    struct task task = {work, argument, eventfd(0, EFD_CLOEXEC), ""};
    char earlier_failure[FAILURE_TEXT_MAX];
    sd_event_source *source = NULL;
    bool is_finished = false;
    pthread_t thread;

    watchdog_allow_time();
    if (task.finished < 0 ||
        sd_event_add_io(event_loop, &source, task.finished, EPOLLIN, on_finished, &is_finished) < 0 ||
        pthread_create(&thread, NULL, run, &task) != 0) {
        work(argument); /* It is better to keep the twins waiting than to leave a port open. */
    } else {
        /* The handlers of events use this thread's failure too. */
        snprintf(earlier_failure, sizeof(earlier_failure), "%s", failure_text());
        failure_clear();
        sd_event_source_set_enabled(calls_waiting, SD_EVENT_OFF);
        while (!is_finished && sd_event_run(event_loop, UINT64_MAX) >= 0)
            ;
        sd_event_source_set_enabled(calls_waiting, SD_EVENT_ON);
        pthread_join(thread, NULL);
        failure_clear();
        failure_set("%s", earlier_failure[0] ? earlier_failure : task.failure);
    }
    sd_event_source_disable_unref(source);
    if (task.finished >= 0)
        close(task.finished);
}
