/* The main thread's event loop: the control socket, the twins, and what the workers hand over. */
#pragma once

/* Returns when asked to by Exit, or by SIGTERM or SIGINT, which must be blocked in every thread. */
int server_run(const char *socket_path);
