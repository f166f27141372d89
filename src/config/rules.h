/* The rules that a process starts with. */
#pragma once

#include "config/settings.h"

/*
 * Files to which a process appends the text of each such rule, when that first fires. There is one
 * for each `verbatim run` around the process, and newlines separate their names.
 */
#define FIRED_VARIABLE "VERBATIM_FIRED"

/* Checks the rules of @text and adds them, one a line, to *@rules: NULL, or from malloc(). */
int rules_collect(char **rules, const char *source, const char *text, struct refusal *why);
int rules_collect_file(char **rules, const char *path, struct refusal *why);
/* Those of settings->fault, then those in settings->faults. */
int settings_collect_rules(const struct settings *settings, char **rules, struct refusal *why);

/* Whether process=@pattern, which is not a pid, means a process of this name and command line. */
bool pattern_names_process(const char *pattern, const char *name, const char *command_line);
