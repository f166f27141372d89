/* What is the same for the whole process, and can be had without starting the engine. */
#pragma once

#include "config/settings.h"
#include "nic/port.h"

/* Read once. If the environment is bad these are the defaults, and the check refuses. */
const struct settings *process_settings(void);
int process_check_settings(struct refusal *why);
/* Those of --fault and --faults, one a line. */
const char *process_rules(void);

/*
 * For the RDS node, which has one thread and learns of its interfaces as it runs: gives the device
 * that is on the interface, as if --net had named it. The first comes before any use of the ports.
 */
int process_add_interface(const char *name, unsigned *device, struct refusal *why);

/* One port for each device, filled in from the host's addresses on first use. Never freed. */
struct port *process_ports(void);

/* "verbatim: ", the text and a newline, in one write. Folds repeats; keeps errno. */
void log_line(const char *format, ...) PRINTF_LIKE(1);
/* The same for any number of lines, which are neither folded nor silenced by --quiet. */
void log_block(const char *text);

/* Appends a line to @files, which belong to the `verbatim run` commands around us, one a line. */
void tell_runs(const char *files, const char *text);
