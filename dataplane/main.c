/* appliance-dataplane: moves packets between Ethernet and IPoIB, as applianced directs. */
#include <getopt.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>

#include <rte_eal.h>
#include <rte_errno.h>

#include "base/failure.h"
#include "base/handover.h"
#include "base/log.h"
#include "control/links.h"
#include "control/server.h"
#include "tables/groups.h"
#include "tables/neighbours.h"
#include "tables/rcu.h"
#include "tables/routes.h"
#include "worker/worker.h"

enum { WORKER_LCORE = 1, DPDK_ARGUMENT_MAX = 64, EXIT_USAGE = 2, BUFFERS_MIN = 4096, BUFFERS_MAX = 1 << 22 };

static const char usage[] =
    "Usage: appliance-dataplane [--socket PATH] [--buffers COUNT] [-- DPDK OPTION...]\n"
    "\n"
    "  --socket PATH    where applianced connects (/run/appliance/dataplane.sock)\n"
    "  --buffers COUNT  packet buffers of 9 kB, from 4096 to 4194304 (16384)\n";

struct options {
    const char *socket;
    unsigned long buffers;
};

static struct options read_options(int argc, char **argv)
{
    static const struct option known[] = {{"socket", required_argument, NULL, 's'},
                                          {"buffers", required_argument, NULL, 'b'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    struct options options = {"/run/appliance/dataplane.sock", 16384};
    char *rest = "";

    for (int option; (option = getopt_long(argc, argv, "+", known, NULL)) != -1;) {
        if (option == 's')
            options.socket = optarg;
        if (option == 'b')
            options.buffers = strtoul(optarg, &rest, 10);
        if (option == 'h' || option == '?' || *rest || options.buffers < BUFFERS_MIN ||
            options.buffers > BUFFERS_MAX) {
            fputs(usage, option == 'h' ? stdout : stderr);
            exit(option == 'h' ? EXIT_SUCCESS : EXIT_USAGE);
        }
    }
    return options;
}

/* The worker gets the last CPU that we may use, and the other threads the first. */
static void choose_cpus(char *option, size_t size)
{
    int first = -1, last = 0;
    cpu_set_t allowed;

    sched_getaffinity(0, sizeof(allowed), &allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed)) {
            first = first < 0 ? cpu : first;
            last = cpu;
        }
    }
    snprintf(option, size, "--lcores=0@%d,%d@%d", first, WORKER_LCORE, last);
}

static bool has_option(int count, char **options, const char *name)
{
    for (int i = 0; i < count; i++)
        if (strcmp(options[i], name) == 0)
            return true;
    return false;
}

static int start_dpdk(int extra_count, char **extra)
{
    char lcores[64];
    char *arguments[DPDK_ARGUMENT_MAX] = {"appliance-dataplane", lcores, "--no-telemetry", "--no-shconf"};
    int count = 4;

    choose_cpus(lcores, sizeof(lcores));
    if (!has_option(extra_count, extra, "--no-huge"))
        arguments[count++] = "--in-memory";
    /* An allow-list of one address that no NIC has: ports are probed one by one, as links are added. */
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
               ?: vrf_init(&default_vrf, "default")
               ?: neighbours_init()
               ?: peers_init()
               ?: groups_init();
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
    int error = start_dpdk(argc - optind, argv + optind)
                    ?: pools_create(options.buffers)
                    ?: create_tables()
                    ?: handover_init()
                    ?: worker_start(WORKER_LCORE)
                    ?: server_run(options.socket);
    if (error) {
        LOG_LINE(SD_ERR, "%s", failure_text());
        return EXIT_FAILURE;
    }
    worker_stop();
    links_shut_down();
    return EXIT_SUCCESS;
}
