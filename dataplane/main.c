/*
 * appliance-dataplane moves packets between Ethernet and IPoIB, as applianced directs. This file reads the
 * options, and starts DPDK, the workers and the main thread's loop. docs/architecture.md describes the
 * folders.
 */
#include <getopt.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>

#include <rte_eal.h>
#include <rte_errno.h>

#include "base/failure.h"
#include "base/log.h"
#include "capture/drops.h"
#include "ethernet/device.h"
#include "fast_path/versions.h"
#include "fit/mss_sessions.h"
#include "methods/links.h"
#include "netfilter/offloads.h"
#include "packet/inbox.h"
#include "packet/punt_queue.h"
#include "server.h"
#include "tables/groups.h"
#include "tables/listeners.h"
#include "tables/neighbours.h"
#include "tables/rcu.h"
#include "tables/routes.h"
#include "worker/worker.h"

enum { DPDK_ARGUMENT_MAX = 64, EXIT_USAGE = 2, BUFFERS_MIN = 4096, BUFFERS_MAX = 1 << 22 };

static const char usage[] =
    "Usage: appliance-dataplane [OPTION...] [-- DPDK OPTION...]\n"
    "\n"
    "  --socket PATH    where applianced connects (/run/appliance/dataplane.sock)\n"
    "  --cpus LIST      the main thread's CPU, then one for each of up to 64 workers,\n"
    "                   such as 0,2,3. Each worker's buffers are on its NUMA node\n"
    "                   (the first CPU, and one worker on the last)\n"
    "  --buffers COUNT  packet buffers of 9 kB, from 4096 to 4194304 (16384)\n";

struct options {
    const char *socket;
    unsigned long buffers;
    unsigned cpu_count, cpus[1 + WORKER_MAX];
};

static void choose_cpus(struct options *options)
{
    cpu_set_t allowed;

    sched_getaffinity(0, sizeof(allowed), &allowed);
    options->cpu_count = 2;
    options->cpus[0] = CPU_SETSIZE;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed)) {
            options->cpus[0] = RTE_MIN(options->cpus[0], cpu);
            options->cpus[1] = cpu;
        }
    }
}

static bool read_cpus(const char *text, struct options *options)
{
    char *end;

    options->cpu_count = 0;
    do {
        unsigned long cpu = strtoul(text, &end, 10);

        if (end == text || cpu >= CPU_SETSIZE || options->cpu_count == RTE_DIM(options->cpus))
            return false;
        options->cpus[options->cpu_count++] = cpu;
        text = end + 1;
    } while (*end == ',');
    return *end == '\0' && options->cpu_count >= 2;
}

static bool read_option(int option, struct options *options)
{
    char *end;

    switch (option) {
    case 's':
        options->socket = optarg;
        return true;
    case 'c':
        return read_cpus(optarg, options);
    case 'b':
        options->buffers = strtoul(optarg, &end, 10);
        return *end == '\0' && options->buffers >= BUFFERS_MIN && options->buffers <= BUFFERS_MAX;
    default:
        return false;
    }
}

static struct options read_options(int argc, char **argv)
{
    static const struct option known[] = {{"socket", required_argument, NULL, 's'},
                                          {"cpus", required_argument, NULL, 'c'},
                                          {"buffers", required_argument, NULL, 'b'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    struct options options = {.socket = "/run/appliance/dataplane.sock", .buffers = 16384};

    choose_cpus(&options);
    for (int option; (option = getopt_long(argc, argv, "+", known, NULL)) != -1;) {
        if (!read_option(option, &options)) {
            fputs(usage, option == 'h' ? stdout : stderr);
            exit(option == 'h' ? EXIT_SUCCESS : EXIT_USAGE);
        }
    }
    return options;
}

static bool has_option(int count, char **options, const char *name)
{
    for (int i = 0; i < count; i++)
        if (strcmp(options[i], name) == 0)
            return true;
    return false;
}

static int start_dpdk(const struct options *options, int extra_count, char **extra)
{
    char lcores[16 * (1 + WORKER_MAX)] = "--lcores=";
    char *arguments[DPDK_ARGUMENT_MAX] = {"appliance-dataplane", lcores, "--no-telemetry", "--no-shconf"};
    int count = 4;

    for (unsigned lcore = 0; lcore < options->cpu_count; lcore++)
        snprintf(lcores + strlen(lcores), sizeof(lcores) - strlen(lcores), "%s%u@%u", lcore ? "," : "", lcore,
                 options->cpus[lcore]);
    if (!has_option(extra_count, extra, "--no-huge"))
        arguments[count++] = "--in-memory";
    /*
     * This allows only an address that no NIC has, so DPDK probes nothing now. Each port is probed when its
     * link is added.
     */
    if (!has_option(extra_count, extra, "--no-pci"))
        arguments[count++] = "--allow=ffff:ff:1f.7";
    if (count + extra_count >= DPDK_ARGUMENT_MAX)
        return FAIL("too many options for DPDK");
    memcpy(arguments + count, extra, extra_count * sizeof(*extra));
    if (rte_eal_init(count + extra_count, arguments) < 0)
        return FAIL("DPDK cannot start (%s): are hugepages reserved?", rte_strerror(rte_errno));
    return 0;
}

static int create_tables(void)
{
    return rcu_init()
               ?: next_hops_init()
               ?: routes_init() ?: listeners_init()
               ?: neighbours_init()
               ?: peers_init()
               ?: groups_init() ?: mss_sessions_init() ?: offloads_init();
}

static void block_signals(void)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigprocmask(SIG_BLOCK, &signals, NULL);
}

int main(int argc, char **argv)
{
    struct options options = read_options(argc, argv);

    block_signals();
    version_choose();
    /* Without this, libibverbs could never free the objects of an adapter that has been reset or removed. */
    setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);
    drops_init();

    int error = start_dpdk(&options, argc - optind, argv + optind) ?: workers_init(options.cpu_count - 1)
                    ?: nodes_init() ?: pools_create(options.buffers)
                    ?: create_tables() ?: devices_init()
                    ?: punt_queue_init()
                    ?: inboxes_init() ?: workers_start()
                    ?: server_run(options.socket);
    if (error) {
        LOG_LINE(SD_ERR, "%s", failure_text());
        return EXIT_FAILURE;
    }
    workers_stop();
    links_shut_down();
    return EXIT_SUCCESS;
}
