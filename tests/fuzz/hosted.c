#include "hosted.h"

#include <pthread.h>
#include <sanitizer/lsan_interface.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <rte_memory.h>

int dataplane_main(int count, char **arguments);

struct surroundings surroundings;

static char **options; /* This is the dataplane's argv. It starts one entry before --socket. */
static int option_count, control = -1;

static void *run(void *unused)
{
    _Exit(dataplane_main(option_count, options) ?: EXIT_FAILURE);
}

/* LeakSanitizer must scan DPDK's memory, or it would report objects that only this memory points to. */
static int show_to_leak_checker(const struct rte_memseg_list *list, void *unused)
{
    __lsan_register_root_region(list->base_va, list->len);
    return 0;
}

int LLVMFuzzerInitialize(int *count, char ***arguments)
{
    pthread_t thread;

    for (options = *arguments; strcmp(options[1], "--socket") != 0; options++)
        ;
    option_count = *count - (int)(options - *arguments);
    /* The arguments are copied, because DPDK rearranges them. */
    options = (char **)exact_copy((const uint8_t *)options, (option_count + 1) * sizeof(*options));
    pthread_create(&thread, NULL, run, NULL);
    if (read(STDIN_FILENO, &surroundings, sizeof(surroundings)) != sizeof(surroundings))
        _Exit(EXIT_FAILURE);
    return rte_memseg_list_walk(show_to_leak_checker, NULL);
}

static void connect_to_dataplane(void)
{
    struct sockaddr_un address = {AF_UNIX, ""};

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", options[2]);
    control = socket(AF_UNIX, SOCK_STREAM, 0);

    int error = connect(control, (const struct sockaddr *)&address, sizeof(address));
    assert(!error);
}

const char *hosted_call(const char *message)
{
    static char reply[16 << 20];
    size_t size = 0;

    if (control < 0)
        connect_to_dataplane();
    send(control, message, strlen(message) + 1, MSG_NOSIGNAL);
    do {
        /* The call is retried because libFuzzer's alarm interrupts it every minute. */
        ssize_t part = TEMP_FAILURE_RETRY(recv(control, reply + size, sizeof(reply) - size, 0));

        if (part <= 0) {
            close(control);
            control = -1;
            return NULL;
        }
        size += part;
    } while (reply[size - 1] != '\0');
    return reply;
}

long reply_number(const char *reply, const char *quoted_key)
{
    const char *found = strstr(reply, quoted_key);

    return found ? strtol(found + strlen(quoted_key) + 1, NULL, 10) : -1;
}
