/*
 * Records why a control operation failed, in words for the administrator. Each thread has its own text. The
 * packet path never uses this.
 */
#pragma once

#include <stdbool.h>

enum { FAILURE_TEXT_MAX = 256 };

/* Only the first reason since failure_clear() is kept, because later ones usually follow from it. */
__attribute__((format(printf, 1, 2))) void failure_set(const char *format, ...);
bool failure_pending(void);
const char *failure_text(void);
void failure_clear(void);

/* Functions that return 0 or -1 fail with `return FAIL(...)`. */
#define FAIL(...) (failure_set(__VA_ARGS__), -1)
