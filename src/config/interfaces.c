#include "config/interfaces.h"

#include "base/shortage.h"

#include <net/route.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_COLUMNS 11

/* The kernel's two listings of routes. Only a default route has a mask or prefix length of 0. */
static const struct listing {
	const char *file;
	unsigned name, mask, metric, flags; /* columns */
	int metric_base;
} listings[] = {
	{ "/proc/thread-self/net/route", 0, 7, 6, 3, 10 },
	{ "/proc/thread-self/net/ipv6_route", 9, 1, 5, 8, 16 },
};

int interface_find_index(const char *name, uint32_t *index)
{
	*index = if_nametoindex(name);
	if (*index)
		return 0;
	/* ENOENT is what libc makes of any failure to open a socket. */
	return errno == ENOENT || is_shortage(errno) ? EMFILE : ENODEV;
}

static bool find_default_route(const struct listing *listing, char name[IF_NAMESIZE])
{
	FILE *routes = fopen(listing->file, "re");
	uint64_t least_metric = UINT64_MAX;
	char line[256];

	if (!routes)
		return false;
	while (fgets(line, sizeof(line), routes)) {
		char *columns[MOST_COLUMNS], *rest = line;
		uint64_t metric;

		for (unsigned i = 0; i < MOST_COLUMNS; i++)
			columns[i] = strtok_r(rest, " \t\n", &rest) ?: "";
		metric = strtoul(columns[listing->metric], NULL, listing->metric_base);
		if (strncmp(columns[listing->mask], "00000000", strlen(columns[listing->mask])) !=
			    0 ||
		    strtoul(columns[listing->flags], NULL, 16) & RTF_REJECT ||
		    !if_nametoindex(columns[listing->name]) || metric >= least_metric)
			continue;
		least_metric = metric;
		snprintf(name, IF_NAMESIZE, "%s", columns[listing->name]);
	}
	fclose(routes);
	return least_metric != UINT64_MAX;
}

static int refuse_unknown(const char *name, struct refusal *why)
{
	struct if_nameindex *all = if_nameindex();
	char known[160] = "";
	size_t length = 0;

	for (const struct if_nameindex *one = all; one && one->if_name && length < sizeof(known);
	     one++)
		length += snprintf(known + length, sizeof(known) - length, " %s", one->if_name);
	if (all)
		if_freenameindex(all);
	return refuse(why, ENODEV, "--net: there is no interface '%s'; this host has:%s", name,
		      known);
}

int interfaces_resolve(struct interfaces *interfaces, struct refusal *why)
{
	for (unsigned i = 0; i < interfaces->count; i++) {
		char *name = interfaces->names[i];
		int error = interface_find_index(name, &interfaces->indexes[i]);

		if (error != EMFILE && !strcmp(name, "auto")) {
			if (!find_default_route(&listings[0], name) &&
			    !find_default_route(&listings[1], name))
				return refuse(why, ENODEV,
					      "--net auto: there is no default route; "
					      "name an interface");
			error = interface_find_index(name, &interfaces->indexes[i]);
		}
		if (error == EMFILE)
			return refuse(why, error, "--net %s: %s", name, strerrordesc_np(error));
		if (error)
			return refuse_unknown(name, why);
		for (unsigned earlier = 0; earlier < i; earlier++) {
			if (interfaces->indexes[earlier] == interfaces->indexes[i])
				return refuse(why, EINVAL,
					      "--net: %s is given twice, under two names", name);
		}
	}
	return 0;
}
