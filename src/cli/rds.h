/* `verbatim rds`. */
#pragma once

#include "socket/request.h"

int command_rds(char **arguments);

/* What --json prints. NULL if this fabric has no node, or it does not answer in @patience. */
struct json_object *rds_report(enum report_kind kind, uint64_t patience);
