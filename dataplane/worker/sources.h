/* What a worker polls. */
#pragma once

#include "ipoib/adapter.h"
#include "tables/links.h"

struct sources {
    unsigned ethernet_count, infiniband_count, adapter_count;
    struct link *ethernet[LINK_MAX], *infiniband[LINK_MAX];
    struct adapter *adapters[LINK_MAX];
};
