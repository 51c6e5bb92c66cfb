#include "base/workers.h"

#include <sys/eventfd.h>

#include <rte_common.h>

#include "base/failure.h"

unsigned worker_count;
_Thread_local unsigned this_worker;
_Thread_local uint64_t worker_now;

static struct __rte_cache_aligned {
    atomic_bool is_sleepy;
    int wakeup_fd;
} sleepers[WORKER_MAX];

int workers_init(unsigned count)
{
    worker_count = count;
    for (unsigned worker = 0; worker < count; worker++) {
        sleepers[worker].wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (sleepers[worker].wakeup_fd < 0)
            return FAIL("cannot make an eventfd: %m");
    }
    return 0;
}

int worker_wakeup_fd(unsigned worker)
{
    return sleepers[worker].wakeup_fd;
}

void worker_set_sleepy(bool is_sleepy)
{
    sleepers[this_worker].is_sleepy = is_sleepy;
    atomic_thread_fence(memory_order_seq_cst);
}

void worker_wake(unsigned worker)
{
    atomic_thread_fence(memory_order_seq_cst);
    if (sleepers[worker].is_sleepy && atomic_exchange(&sleepers[worker].is_sleepy, false))
        eventfd_write(sleepers[worker].wakeup_fd, 1);
}
