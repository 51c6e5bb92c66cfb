/* The main thread's event loop. It serves the control socket, the twins and the punt queue. */
#pragma once

/* Returns after the Exit method, SIGTERM or SIGINT. Every thread must have blocked those signals. */
int server_run(const char *socket_path);
