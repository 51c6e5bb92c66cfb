/* These records pass over the InfiniBand wire's socket. They must match those in ../wires.py. */
#pragma once

#include <stdint.h>

enum kind { MESSAGE, FREEZE, THAW, FAIL, PORT_EVENT, CENSUS, STEP, PAIR_EVENT, DESCRIBE, REFUSE };

/* One message from the test holds any number of records, each followed by its bytes. They arrive together. */
struct record {
    uint32_t kind, qpn, remote_qpn, qkey;
    uint16_t lid, service_level;
    uint32_t is_global, is_inline, length;
    uint8_t source_gid[16], destination_gid[16];
};
