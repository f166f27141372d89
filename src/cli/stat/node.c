/* The RDS node's part of a sample: what `verbatim rds info` and `stats` say, and rates. */
#include "cli/cli.h"
#include "cli/rds.h"
#include "cli/stat/sample.h"
#include "host/process.h"
#include "host/system.h"

#include <json-c/json.h>
#include <stdlib.h>
#include <unistd.h>

#define PATIENCE SECOND

static uint64_t number_in(const json_object *object, const char *key)
{
	return json_object_get_uint64(json_object_object_get(object, key));
}

static bool node_exists(void)
{
	struct holder *holders;
	struct refusal why;
	size_t count;
	int fd = -1;

	registry_list(NODE_REGISTRY_NAME "/", &holders, &count, &why);
	for (size_t i = 0; i < count && fd < 0; i++) {
		if (registry_connect(&holders[i], &fd))
			fd = -1;
	}
	free(holders);
	return fd >= 0 && !close(fd);
}

static void add_rates(struct sample *sample, const struct sample *earlier)
{
	static const char *const keys[][2] = {
		{ "sent_per_second", "send_queued" },
		{ "received_per_second", "recv_delivered" },
		{ "sent_bytes_per_second", "send_bytes" },
		{ "received_bytes_per_second", "recv_bytes" },
	};
	const json_object *after = json_object_object_get(sample->rds, "counters");
	const json_object *before = json_object_object_get(earlier->rds, "counters");
	bool is_same =
		after && before && number_in(sample->rds, "pid") == number_in(earlier->rds, "pid");

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		uint64_t total = number_in(after, keys[i][1]);
		uint64_t count = total - MIN(number_in(before, keys[i][1]), total);
		double rate = sample_rate(count, sample->rds_time - earlier->rds_time);

		json_object_object_add(sample->rds, keys[i][0],
				       is_same ? json_object_new_uint64((uint64_t)rate) : NULL);
	}
}

/* Returns how many are left. */
static size_t keep_sockets_of(json_object *rds, pid_t ancestor)
{
	json_object *sockets = json_object_object_get(rds, "sockets");

	if (!sockets)
		return 0;
	for (size_t i = json_object_array_length(sockets); i--;) {
		if (!process_descends_from(
			    (pid_t)number_in(json_object_array_get_idx(sockets, i), "pid"),
			    ancestor))
			json_object_array_del_idx(sockets, i, 1);
	}
	return json_object_array_length(sockets);
}

void sample_node(struct sample *sample, const struct sample *earlier, pid_t ancestor)
{
	json_object *rds = rds_report(REPORT_INFO, PATIENCE);
	enum health health = rds ? HEALTH_RUNNING : HEALTH_SILENT;

	if (ancestor ? !keep_sockets_of(rds, ancestor) : !rds && !node_exists()) {
		json_object_put(rds);
		return;
	}
	sample->rds = rds ?: must(json_object_new_object());
	json_object_object_add(sample->rds, "fabric",
			       json_object_new_string(process_settings()->fabric));
	json_object_object_add(sample->rds, "state", json_object_new_string(health_name(health)));
	json_object_object_add(sample->rds, "counters",
			       rds ? rds_report(REPORT_STATS, PATIENCE) : NULL);
	sample->rds_time = host_now();
	add_rates(sample, earlier);
}
