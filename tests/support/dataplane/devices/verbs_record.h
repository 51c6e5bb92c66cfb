/* What passes over the InfiniBand wire's socket. ../wires.py has the same. */
#pragma once

#include <stdint.h>

enum kind { MESSAGE, FREEZE, THAW, FAIL, PORT_EVENT, CENSUS, STEP };

/* What the test sends at once arrives at once: any number of these, each followed by its bytes. */
struct record {
    uint32_t kind, qpn, remote_qpn, qkey, lid, is_global, is_inline, length;
    uint8_t source_gid[16], destination_gid[16];
};
