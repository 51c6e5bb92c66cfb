#include "base/clock.h"

_Thread_local uint64_t worker_now;
