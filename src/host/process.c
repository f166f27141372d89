/* The settings of this process. */
#include "host/process.h"

#include "config/interfaces.h"
#include "config/rules.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static struct settings settings;
static struct refusal settings_refusal;
static int settings_error;
static char *rules;

/* At load, not at first use: a shell that starts a server and a client uses no device itself. */
__attribute__((constructor)) static void name_fabric_for_children(void)
{
	settings_name_private_fabric();
}

static void read_settings(void)
{
	int saved_errno = errno;

	settings_error = settings_from_environment(&settings, &settings_refusal)      ?:
				 interfaces_resolve(&settings.net, &settings_refusal) ?:
				 settings_collect_rules(&settings, &rules, &settings_refusal);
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
	process_settings();
	if (settings_error)
		*why = settings_refusal;
	return settings_error;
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
