#include "worker/sleep.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <rte_ethdev.h>

#include "base/failure.h"
#include "ethernet/port.h"
#include "ipoib/datagram.h"

static int bell;
static struct rte_epoll_event bell_event;

static void watch(int descriptor, struct rte_epoll_event *event, rte_intr_event_cb_t on_wake, void *argument)
{
    *event = (struct rte_epoll_event){.epdata = {.event = EPOLLIN, .cb_fun = on_wake, .cb_arg = argument}};
    rte_epoll_ctl(RTE_EPOLL_PER_THREAD, EPOLL_CTL_ADD, descriptor, event);
}

static void on_bell(int descriptor, void *unused __rte_unused)
{
    eventfd_t ignored;

    eventfd_read(descriptor, &ignored);
}

int sleep_init(void)
{
    bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (bell < 0)
        return FAIL("cannot make an eventfd: %m");
    watch(bell, &bell_event, on_bell, NULL);
    return 0;
}

void sleep_interrupt(void)
{
    eventfd_write(bell, 1);
}

void sleep_watch_port(struct ethernet_port *port)
{
    port->has_interrupts =
        port->has_interrupts &&
        rte_eth_dev_rx_intr_ctl_q(port->id, 0, RTE_EPOLL_PER_THREAD, RTE_INTR_EVENT_ADD, NULL) == 0;
}

void sleep_forget_port(struct ethernet_port *port)
{
    if (port->has_interrupts)
        rte_eth_dev_rx_intr_ctl_q(port->id, 0, RTE_EPOLL_PER_THREAD, RTE_INTR_EVENT_DEL, NULL);
}

static void on_completion(int descriptor __rte_unused, void *adapter)
{
    adapter_acknowledge_wakeups(adapter);
}

void sleep_watch_adapter(struct adapter *adapter)
{
    watch(adapter->channel->fd, &adapter->wakeup, on_completion, adapter);
}

void sleep_forget_adapter(struct adapter *adapter)
{
    rte_epoll_ctl(RTE_EPOLL_PER_THREAD, EPOLL_CTL_DEL, adapter->channel->fd, &adapter->wakeup);
}

void sleep_arm(const struct sources *sources)
{
    for (unsigned i = 0; i < sources->ethernet_count; i++)
        if (sources->ethernet[i]->ethernet->has_interrupts)
            rte_eth_dev_rx_intr_enable(sources->ethernet[i]->ethernet->id, 0);
    for (unsigned i = 0; i < sources->infiniband_count; i++)
        if (sources->infiniband[i]->datagram->is_ready)
            ibv_req_notify_cq(sources->infiniband[i]->datagram->completions, 0);
    for (unsigned i = 0; i < sources->adapter_count; i++) {
        ibv_req_notify_cq(sources->adapters[i]->connection_completions, 0);
        if (sources->adapters[i]->sends_in_flight > 0)
            ibv_req_notify_cq(sources->adapters[i]->send_completions, 0);
    }
}

void sleep_wait(int limit_ms)
{
    struct rte_epoll_event events[2 * LINK_MAX + 1];

    rte_epoll_wait(RTE_EPOLL_PER_THREAD, events, RTE_DIM(events), limit_ms);
}

/* A completion queue disarms itself when it fires. */
void sleep_disarm(const struct sources *sources)
{
    for (unsigned i = 0; i < sources->ethernet_count; i++)
        if (sources->ethernet[i]->ethernet->has_interrupts)
            rte_eth_dev_rx_intr_disable(sources->ethernet[i]->ethernet->id, 0);
}
