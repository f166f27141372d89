/*
 * A test must not pass by accident: a run with rules or --check has a parent, to see that each rule
 * has fired, and that no process has reported misuse.
 */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/*
 * @rules are one a line. Returns 0 in the process that is to become the program, or an exit status
 * if there can be none. The parent never returns.
 */
int supervise(const char *rules, bool is_checked);

/* For the files of FIRED_VARIABLE and FINDINGS_VARIABLE. */
bool file_has_line(FILE *file, const char *text);
