/*
 * What keeps processes from copying to each other, as chosen by $CONFINEMENT:
 *
 *	EPERM, ENOSYS	a seccomp filter gives process_vm_*() that answer
 *	pid_namespaces	each fork() makes the first process of a new PID namespace
 *	rings_only	nothing here: the test was started with cross-memory=off
 */
#pragma once

#include <stdbool.h>

void confine(void);
bool is_confined(void);
