/*
 * Fuzzes the control socket, which must answer every call. Each line of an input is a method's name and its
 * parameters, in which @ stands for the ID of the latest connection.
 */
#include <stdio.h>
#include <systemd/sd-json.h>

#include "hosted.h"

enum { CALLS_MAX = 8, MESSAGE_MAX = 1 << 16 };

static long latest_id;

/*
 * These calls are skipped because they end the process, never finish, or remove the only peer, which only a
 * packet could bring back.
 */
static bool is_left_out(const char *method, const char *parameters)
{
    return strcmp(method, "Exit") == 0 || strcmp(method, "Watch") == 0 || strcmp(method, "RemovePeer") == 0 ||
           (strcmp(method, "RemoveLink") == 0 && strstr(parameters, "ib0"));
}

static void call(const char *method, char *parameters)
{
    char message[MESSAGE_MAX], id[24] = "", *rest = strchr(parameters, '@');
    sd_json_variant *parsed = NULL;

    if (rest) {
        *rest++ = '\0';
        snprintf(id, sizeof(id), "%ld", latest_id);
    }
    snprintf(message, sizeof(message), "%s%s%s", parameters, id, rest ?: "");
    /* Text that is not JSON is skipped, because libsystemd refuses it before the dataplane sees it. */
    if (sd_json_parse(message, SD_JSON_PARSE_SENSITIVE, &parsed, NULL, NULL) < 0)
        return;

    bool is_object = sd_json_variant_is_object(parsed);
    sd_json_variant_unref(parsed);
    if (!is_object)
        return;
    snprintf(message, sizeof(message), "{\"method\":\"appliance.dataplane.%s\",\"parameters\":%s%s%s}",
             method, parameters, id, rest ?: "");

    const char *reply = hosted_call(message);
    assert(reply);
    if (strcmp(method, "CreateConnection") != 0 || strstr(reply, "\"error\""))
        return;

    /* The previous connection is closed, or connections would soon fill the table. */
    long id_before = latest_id;
    latest_id = reply_number(reply, "\"id\"");
    snprintf(
        message, sizeof(message),
        "{\"method\":\"appliance.dataplane.CloseConnection\",\"parameters\":{\"id\":%ld,\"drain\":false}}",
        id_before);
    hosted_call(message);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size), *left = text, *line, method[32];
    int length;

    for (unsigned count = 0; count < CALLS_MAX && (line = strsep(&left, "\n")); count++)
        if (sscanf(line, "%31[A-Za-z]%n", method, &length) == 1 && !is_left_out(method, line + length))
            call(method, line + length);
    free(text);
    return 0;
}
