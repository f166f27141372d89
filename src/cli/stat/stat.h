/* What `verbatim stat` and `verbatim top` share. */
#pragma once

#include "cli/stat/sample.h"

#define NOBODY "No program has a verbatim device or an RDS socket open."
#define OTHER_NODE "Another fabric has an RDS node, which --fabric %s shows."

struct stat_options {
	struct selection selection;
	uint64_t interval;
	bool wants_json, wants_help;
};

/* Changes what the arguments name. Complains and returns an exit status if they are bad. */
int stat_parse_options(char **arguments, const char *usage, struct stat_options *options);

void stat_print_json(const struct sample *sample);
