#include "fast_path/versions.h"

const struct version plain_version = {check_plainly, match_plainly, walk_plainly};

const struct version *widest_version;

void version_choose(void)
{
    /* Before VBMI, Intel's CPUs lower their clock for 512-bit instructions, and lose more than they gain. */
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vbmi"))
        widest_version = &avx512_version;
    else
        widest_version = __builtin_cpu_supports("avx2") ? &avx2_version : &plain_version;
}
