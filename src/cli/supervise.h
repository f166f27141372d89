/* A test must not pass by accident: a run with rules has a parent, to see that each has fired. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/*
 * @rules are one a line. Returns 0 in the process that is to become the program, or an exit status
 * if there can be none. The parent never returns.
 */
int supervise(const char *rules);

/* For the file of FIRED_VARIABLE. */
bool file_has_line(FILE *file, const char *text);
