/*
 * With SLOW_TWINS set, writing a frame to a twin takes a tenth of a second, as on a starved CPU. Each write
 * is also reported to systemd's socket, where a test sees it in order with the watchdog's messages.
 */
#include <stdlib.h>
#include <sys/uio.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "ethernet.h"

ssize_t writev(int descriptor, const struct iovec *parts, int count)
{
    static _Thread_local __typeof__(&writev) real;

    if (!real)
        real = REAL(writev);
    if (getenv("SLOW_TWINS")) {
        sd_notify(false, "FRAME=1");
        usleep(100000);
    }
    return real(descriptor, parts, count);
}
