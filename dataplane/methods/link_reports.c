#include "methods/link_reports.h"

#include "methods/links.h"

void get_link(struct call *call)
{
    const struct link *link = link_find(parameter_string(call->parameters, "name"));
    AUTO_JSON description = link ? link_describe(link) : NULL;

    if (link)
        sd_json_buildo(&call->reply, SD_JSON_BUILD_PAIR_VARIANT("link", description));
}
