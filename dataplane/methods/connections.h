/* Methods for connections, and their life from creation to the last buffer's return. */
#pragma once

#include <systemd/sd-event.h>

#include "control/method.h"
#include "ipoib/connection.h"

method create_connection, start_connection, use_connection, close_connection;

int connections_init(sd_event *loop);
sd_json_variant *connections_describe(void);
unsigned connections_count(const struct link *link); /* NULL: on all links */

/* Reports the connections that a worker has marked as failed. */
void connections_report_failures(void);

/* The adapter's asynchronous events. */
void connection_on_error(struct connection *connection, const char *reason);
void connection_on_last_receive(struct connection *connection);
