/* The settings of this process. */
#include "host/process.h"

#include "base/shortage.h"
#include "config/interfaces.h"
#include "config/rules.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct settings settings;
static struct refusal settings_refusal;
static _Atomic int settings_error;
static char *rules;

/* At load, not at first use: a shell that starts a server and a client uses no device itself. */
__attribute__((constructor)) static void name_fabric_for_children(void)
{
	settings_name_private_fabric();
}

/* The part that needs descriptors and memory. */
static void complete_settings(void)
{
	int saved_errno = errno;
	char *collected = NULL;
	int error = interfaces_resolve(&settings.net, &settings_refusal) ?:
			    settings_collect_rules(&settings, &collected, &settings_refusal);

	if (error)
		free(collected);
	else
		rules = collected;
	settings_error = error;
	errno = saved_errno;
}

static void read_settings(void)
{
	int saved_errno = errno;

	settings_error = settings_from_environment(&settings, &settings_refusal);
	if (!settings_error)
		complete_settings();
	errno = saved_errno;
}

const struct settings *process_settings(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_settings);
	return &settings;
}

int process_check_settings(struct refusal *why)
{
	static atomic_flag is_retrying = ATOMIC_FLAG_INIT;
	int error;

	process_settings();
	if (is_shortage(settings_error) && !atomic_flag_test_and_set(&is_retrying)) {
		if (settings_error)
			complete_settings();
		atomic_flag_clear(&is_retrying);
	}
	error = settings_error;
	if (error)
		*why = settings_refusal;
	return error;
}

const char *process_rules(void)
{
	process_settings();
	return rules ?: "";
}

int process_add_interface(const char *name, unsigned *device, struct refusal *why)
{
	struct interfaces one = { .count = 1 }, *net = &settings.net;
	int error;

	snprintf(one.names[0], sizeof(one.names[0]), "%s", name);
	error = process_check_settings(why) ?: interfaces_resolve(&one, why);
	if (error)
		return error;
	for (*device = 0; *device < net->count; ++*device) {
		if (net->indexes[*device] == one.indexes[0])
			return 0;
	}
	if (net->count == MAX_INTERFACES)
		return refuse(why, ENOSPC, "--net %s: the RDS node has its %d interfaces", name,
			      MAX_INTERFACES);
	memcpy(net->names[*device], one.names[0], sizeof(one.names[0]));
	net->indexes[*device] = one.indexes[0];
	settings.devices = ++net->count;
	return 0;
}
