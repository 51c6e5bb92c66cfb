/*
 * Opens the in-memory adapter as one of several cards, each with the limits and the missing verbs of its
 * driver in rdma-core. A variable in the environment chooses the card.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "verbs.h"

static const struct card connectx5 = {.ring_max = 32768,
                                      .vectors = 8,
                                      .rate_max = IBV_RATE_1200_GBPS,
                                      .thread_domain_max = 1024,
                                      .takes_opcodes = true};
/* mlx4 hands any rate code to the card, which knows only the old ones. */
static const struct card connectx3 = {.ring_max = 16351, .vectors = 8, .rate_max = IBV_RATE_120_GBPS};
/* A virtual function gets only the interrupts and doorbells that its host has set aside for it. */
static const struct card virtual_function = {.ring_max = 32768,
                                             .vectors = 1,
                                             .rate_max = IBV_RATE_1200_GBPS,
                                             .thread_domain_max = 1,
                                             .takes_opcodes = true,
                                             .needs_grh = true};

struct opened {
    int event_writer;
    unsigned thread_domain_count;
    struct verbs_context verbs;
};

static struct ibv_device devices[DEVICE_COUNT];
static struct opened *newest[DEVICE_COUNT];
static unsigned open_count;

static struct opened *opened_of(struct ibv_context *context)
{
    return (struct opened *)((char *)context - offsetof(struct opened, verbs.context));
}

struct ibv_device **ibv_get_device_list(int *count)
{
    static struct ibv_device *list[DEVICE_COUNT + 1];

    for (unsigned number = 0; number < DEVICE_COUNT; number++) {
        snprintf(devices[number].name, sizeof(devices->name), "memory%u", number);
        list[number] = &devices[number];
    }
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
}

const char *ibv_get_device_name(struct ibv_device *which)
{
    return which->name;
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *wanted)
{
    if (opened_of(context)->thread_domain_count == memory_adapter.card.thread_domain_max) {
        errno = ENOMEM;
        return NULL;
    }
    opened_of(context)->thread_domain_count++;
    return NEW(struct ibv_td, .context = context);
}

static int dealloc_td(struct ibv_td *domain)
{
    opened_of(domain->context)->thread_domain_count--;
    free(domain);
    return 0;
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
                                          struct ibv_parent_domain_init_attr *wanted)
{
    return NEW(struct domain, .verbs.context = context, .has_thread_domain = wanted->td);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *wanted)
{
    if (!memory_adapter.card.takes_opcodes) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    assert(wanted->comp_mask == (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS));
    assert(wanted->send_ops_flags == IBV_QP_EX_WITH_SEND);

    struct ibv_qp *pair = ibv_create_qp(wanted->pd, (struct ibv_qp_init_attr *)wanted);
    if (pair)
        ((struct queue_pair *)pair)->only_sends = true;
    return pair;
}

struct ibv_context *ibv_open_device(struct ibv_device *which)
{
    struct opened *own = newest[which - devices] = calloc(1, sizeof(*own));
    struct verbs_context *opened = &own->verbs;

    if (open_count == 0)
        memory_adapter.card = getenv("ADAPTER_IS_CONNECTX3") ? connectx3
                              : getenv("ADAPTER_IS_VIRTUAL") ? virtual_function
                                                             : connectx5;
    open_count++;
    verbs_wire_open();
    opened->sz = sizeof(*opened);
    opened->create_qp_ex = create_qp_ex;
    if (memory_adapter.card.thread_domain_max > 0) {
        opened->alloc_td = alloc_td;
        opened->dealloc_td = dealloc_td;
        opened->alloc_parent_domain = alloc_parent_domain;
    }
    opened->context = (struct ibv_context){.device = which,
                                           .ops = queue_operations,
                                           .async_fd = open_pipe(&own->event_writer),
                                           .num_comp_vectors = memory_adapter.card.vectors,
                                           .abi_compat = __VERBS_ABI_IS_EXTENDED};
    return &opened->context;
}

int ibv_close_device(struct ibv_context *context)
{
    for (unsigned key = 0; key < REGION_MAX; key++)
        assert(!memory_adapter.regions[key] || memory_adapter.regions[key]->context != context);
    assert(--open_count > 0 || (!memory_adapter.queue_pair_count && !memory_adapter.handle_count));
    assert(opened_of(context)->thread_domain_count == 0);
    close(context->async_fd);
    close(opened_of(context)->event_writer);
    free(opened_of(context));
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *limits)
{
    *limits = (struct ibv_device_attr){.max_qp_wr = memory_adapter.card.ring_max,
                                       .max_srq_wr = memory_adapter.card.ring_max};
    return 0;
}

static void raise_on(const struct opened *opened, struct ibv_async_event event)
{
    ssize_t written = write(opened->event_writer, &event, sizeof(event));

    assert(written > 0);
}

void raise_event(unsigned device, struct ibv_async_event event)
{
    raise_on(newest[device], event);
}

void raise_pair_event(struct queue_pair *pair, enum ibv_event_type type)
{
    raise_on(opened_of(pair->verbs.context),
             (struct ibv_async_event){.element.qp = &pair->verbs, .event_type = type});
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    /* Like the kernel, this discards the unread events of a queue pair that has been destroyed. */
    while (read(context->async_fd, event, sizeof(*event)) > 0) {
        bool is_current = event->event_type != IBV_EVENT_QP_LAST_WQE_REACHED;

        verbs_wire_lock();
        for (unsigned i = 0; i < memory_adapter.next_queue_pair && !is_current; i++)
            is_current = (void *)memory_adapter.queue_pairs[i] == event->element.qp;
        verbs_wire_unlock();
        if (is_current)
            return 0;
    }
    return -1;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
}
