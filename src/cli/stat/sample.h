/* What all the running programs said at one moment, and their rates since the moment before. */
#pragma once

#include "host/registry.h"
#include "host/status/report.h"

struct selection {
	pid_t pid;	    /* with its descendants; or 0 */
	const char *fabric; /* or NULL */
};

/* Rates are per second, and NAN without an earlier sample. */
struct qp_sample {
	struct qp_status status;
	uint64_t time;
	const struct process_sample *process;
	const struct process_sample *peer; /* if it is in the sample */
	double sent_rate, received_rate;   /* of messages */
};

struct device_sample {
	const struct device_status
		*status; /* NULL in the one row of a process that did not answer */
	const struct process_sample *process;
	double sent_byte_rate, received_byte_rate, sent_packet_rate, received_packet_rate;
};

enum health {
	HEALTH_RUNNING,
	HEALTH_STOPPED,
	HEALTH_SILENT,
	HEALTH_FOREIGN,
	HEALTH_GONE, /* and left out of the sample */
};

struct process_sample {
	struct holder holder;
	pid_t pid; /* 0 in a PID namespace that we cannot see into */
	enum health health;
	struct program_status status; /* only the name, unless it is running */
	struct device_sample devices[MAX_DEVICES];
	struct qp_sample *qps; /* by number */
	size_t qp_count;
};

struct sample {
	struct process_sample *processes; /* by pid */
	size_t count;
	struct json_object *rds; /* the node of process_settings()->fabric, or NULL */
	uint64_t rds_time;
	char other_rds_fabric[FABRIC_NAME_MAX + 1]; /* one whose node is not shown, or empty */
};

const char *health_name(enum health health);
const char *fabric_of(const struct process_sample *process);

/* Takes a bounded time whatever the programs do. @earlier may be empty. */
int sample_take(struct sample *sample, const struct sample *earlier,
		const struct selection *selection, struct refusal *why);
void sample_free(struct sample *sample);

/* The parts of sample_take(). The first fills in what each process says, and its health. */
void sample_ask(struct sample *sample, const struct sample *earlier, pid_t ancestor);
void sample_node(struct sample *sample, const struct sample *earlier, pid_t ancestor);
const struct process_sample *sample_find(const struct sample *sample, const struct holder *holder);

static inline double sample_rate(uint64_t count, uint64_t nanoseconds)
{
	return (double)count * SECOND / (double)nanoseconds;
}
