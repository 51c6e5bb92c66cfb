#include "base/failure.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char text[FAILURE_TEXT_MAX];

void failure_set(const char *format, ...)
{
    va_list arguments;

    if (failure_pending())
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
}

bool failure_pending(void)
{
    return text[0] != '\0';
}

const char *failure_text(void)
{
    return text;
}

void failure_clear(void)
{
    text[0] = '\0';
}
