/*
 * Gives the in-memory port receive interrupts, with the faults of the driver that it imitates. A vector is an
 * epoll descriptor, which watches a queue's socket while that queue's interrupt is unmasked.
 *
 * With ETHERNET_ONE_VECTOR all queues share a vector, as under UIO. With ETHERNET_NO_INTERRUPTS everything is
 * accepted, and no interrupt ever comes.
 */
#include <stdlib.h>
#include <sys/epoll.h>

#include <rte_epoll.h>
#include <rte_interrupts.h>

#include "ethernet_cards.h"

static struct port {
    bool has_vectors, is_configured;
    int vectors[QUEUE_MAX];
    struct rte_epoll_event events[QUEUE_MAX];
    bool is_unmasked[QUEUE_MAX];
} ports[RTE_MAX_ETHPORTS];

static unsigned vector_of(uint16_t queue)
{
    return getenv("ETHERNET_ONE_VECTOR") ? 0 : queue;
}

int rte_eth_dev_configure(uint16_t id, uint16_t receive_queues, uint16_t send_queues,
                          const struct rte_eth_conf *config)
{
    struct port *port = &ports[id];

    for (unsigned i = 0; i < QUEUE_MAX && !port->has_vectors; i++)
        port->vectors[i] = epoll_create1(EPOLL_CLOEXEC);
    port->has_vectors = true;
    port->is_configured = config->intr_conf.rxq && !ethernet_is_real(id);
    return card_check_queues(receive_queues)
               ?: REAL(rte_eth_dev_configure)(id, receive_queues, send_queues, config);
}

int rte_eth_dev_rx_intr_ctl_q_get_fd(uint16_t id, uint16_t queue)
{
    return ports[id].is_configured ? ports[id].vectors[vector_of(queue)] : -1;
}

/* Like DPDK, this reports success to a second worker that asks for a vector, and does nothing for it. */
int rte_eth_dev_rx_intr_ctl_q(uint16_t id, uint16_t queue, int epoll, int operation, void *data)
{
    struct rte_epoll_event *event = &ports[id].events[vector_of(queue)];
    int vector = rte_eth_dev_rx_intr_ctl_q_get_fd(id, queue);

    if (vector < 0)
        return -ENOTSUP;
    if (operation == RTE_INTR_EVENT_DEL)
        return event->status == RTE_EPOLL_INVALID ? -EPERM
                                                  : rte_epoll_ctl(event->epfd, EPOLL_CTL_DEL, vector, event);
    if (event->status != RTE_EPOLL_INVALID)
        return 0;
    event->epdata = (struct rte_epoll_data){.event = EPOLLIN | EPOLLET, .data = data};
    return rte_epoll_ctl(epoll, EPOLL_CTL_ADD, vector, event);
}

static int set_unmasked(uint16_t id, uint16_t queue, bool is_unmasked)
{
    if (rte_eth_dev_rx_intr_ctl_q_get_fd(id, queue) < 0)
        return -ENOTSUP;
    ports[id].is_unmasked[queue] = is_unmasked;
    /* ixgbe switches the vector before the queue's own. The one before the first is the link's. */
    if (getenv("ETHERNET_NO_INTERRUPTS") || (card_has_driver("net_ixgbe") && queue-- == 0))
        return 0;
    epoll_ctl(ports[id].vectors[vector_of(queue)], is_unmasked ? EPOLL_CTL_ADD : EPOLL_CTL_DEL,
              wire_socket(id, queue), &(struct epoll_event){.events = EPOLLIN});
    return 0;
}

int rte_eth_dev_rx_intr_enable(uint16_t id, uint16_t queue)
{
    return set_unmasked(id, queue, true);
}

int rte_eth_dev_rx_intr_disable(uint16_t id, uint16_t queue)
{
    return set_unmasked(id, queue, false);
}

bool interrupts_hold_frames(uint16_t id, uint16_t queue)
{
    return ports[id].is_configured && !ports[id].is_unmasked[queue] && card_has_driver("net_i40e");
}
