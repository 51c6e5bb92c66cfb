#include "methods/ports.h"

#include "base/counters.h"
#include "base/log.h"
#include "ethernet/device.h"
#include "ethernet/port.h"

static const char *report(const struct link *link, const char *failure)
{
    if (failure) {
        LOG_LINE(SD_ERR, "%s: a port of %s was %s", link->name, link->device, failure);
        count(EVENT_port_failures);
    }
    return failure;
}

static const char *check_members(const struct link *link)
{
    struct ethernet_port *port = link->ethernet;
    struct bond *bond = &port->bond;
    const char *failure = NULL;
    bool has_carrier = false;

    for (unsigned member = 0; member < bond->member_count; member++) {
        if (!bond->failures[member]) {
            const char *found = report(link, device_failure(bond->members[member]));

            if (found)
                bond_give_up_member(bond, port->id, member, found);
            else
                has_carrier |= bond_member_state(bond, port->id, member) != MEMBER_DOWN;
        }
        failure = failure ?: bond->failures[member];
    }
    return has_carrier ? NULL : failure;
}

void port_check_devices(const struct link *link)
{
    struct ethernet_port *port = link->ethernet;

    if (port->failure)
        return;
    if (port->bond.member_count > 0)
        port->failure = check_members(link);
    else if (packet_socket_exists(&port->socket))
        port->failure = report(link, packet_socket_is_orphaned(&port->socket) ? "removed" : NULL);
    else
        port->failure = report(link, device_failure(port->id));
}
