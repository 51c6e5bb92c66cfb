#include "load.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

struct load *load;

void load_open(void)
{
    if (!load)
        load = mmap(NULL, sizeof(*load), PROT_READ | PROT_WRITE, MAP_SHARED, atoi(getenv("LOAD_PAGE")), 0);
    assert(load != MAP_FAILED);
}
