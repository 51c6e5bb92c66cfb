/* Why a control operation failed, in words for the administrator. Never used on the packet path. */
#pragma once

#include <stdbool.h>

enum { FAILURE_TEXT_MAX = 256 };

/* Keeps the first reason since failure_clear(), for this thread. */
__attribute__((format(printf, 1, 2))) void failure_set(const char *format, ...);
bool failure_pending(void);
const char *failure_text(void);
void failure_clear(void);

/* For `return FAIL(...)` in functions that return 0 or -1. */
#define FAIL(...) (failure_set(__VA_ARGS__), -1)
