#include "cli/stat/sample.h"

#include "base/words.h"
#include "cli/cli.h"
#include "host/tap/protocol.h"
#include "wire/psn.h"

#include <json-c/json.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *health_name(enum health health)
{
	static const char *const names[] = {
		[HEALTH_RUNNING] = "running",
		[HEALTH_STOPPED] = "stopped",
		[HEALTH_SILENT] = "no answer",
		[HEALTH_FOREIGN] = "other version",
	};

	return names[health];
}

const char *fabric_of(const struct process_sample *process)
{
	return process->holder.name + strlen(CONTROL_NAME);
}

const struct process_sample *sample_find(const struct sample *sample, const struct holder *holder)
{
	for (size_t i = 0; i < sample->count; i++) {
		const struct holder *other = &sample->processes[i].holder;

		if (other->nonce == holder->nonce && other->member == holder->member)
			return &sample->processes[i];
	}
	return NULL;
}

static int by_pid(const void *a, const void *b)
{
	return ((const struct process_sample *)a)->pid - ((const struct process_sample *)b)->pid;
}

static int by_number(const void *a, const void *b)
{
	return (int)((const struct qp_sample *)a)->status.qpn -
	       (int)((const struct qp_sample *)b)->status.qpn;
}

static const struct qp_sample *find_qp(const struct process_sample *process, uint32_t qpn)
{
	struct qp_sample key = { .status.qpn = qpn };

	if (!process || !process->qp_count)
		return NULL;
	return bsearch(&key, process->qps, process->qp_count, sizeof(key), by_number);
}

static void rate_device(struct device_sample *device, const struct device_status *before,
			uint64_t time)
{
	const struct device_status *after = device->status;

	device->sent_byte_rate = sample_rate(after->sent_bytes - before->sent_bytes, time);
	device->received_byte_rate =
		sample_rate(after->received_bytes - before->received_bytes, time);
	device->sent_packet_rate = sample_rate(after->sent_packets - before->sent_packets, time);
	device->received_packet_rate =
		sample_rate(after->received_packets - before->received_packets, time);
}

/* Counts begin again at a reset. */
static void rate_qp(struct qp_sample *qp, const struct qp_sample *earlier)
{
	const struct qp_status *after = &qp->status, *before = earlier ? &earlier->status : NULL;

	qp->sent_rate = qp->received_rate = NAN;
	if (!before || before->serial != after->serial || before->incarnation != after->incarnation)
		return;
	qp->sent_rate =
		sample_rate(after->sends_done - before->sends_done, qp->time - earlier->time);
	qp->received_rate =
		sample_rate(MAX(after->receives_taken - before->receives_taken,
				(after->requests_served - before->requests_served) & PSN_MASK),
			    qp->time - earlier->time);
}

static void work_out_rates(struct process_sample *process, const struct process_sample *earlier)
{
	const struct program_status *status = &process->status;

	for (unsigned i = 0; i < MAX(status->device_count, 1); i++) {
		struct device_sample *device = &process->devices[i];

		*device = (struct device_sample){ NULL, process, NAN, NAN, NAN, NAN };
		if (i < status->device_count)
			device->status = &status->devices[i];
		if (device->status && earlier && i < earlier->status.device_count)
			rate_device(device, &earlier->status.devices[i],
				    status->time - earlier->status.time);
	}
	for (size_t i = 0; i < process->qp_count; i++) {
		process->qps[i].process = process;
		rate_qp(&process->qps[i], find_qp(earlier, process->qps[i].status.qpn));
	}
}

/* Neighbours mostly have the same peer. */
static void find_peers(const struct sample *sample, struct process_sample *process)
{
	size_t likely_peer = 0;

	for (size_t i = 0; i < process->qp_count; i++) {
		struct qp_sample *qp = &process->qps[i];

		for (size_t tried = 0; qp->status.is_peer_local && tried < sample->count; tried++) {
			const struct process_sample *other = &sample->processes[likely_peer];

			if (!strcmp(fabric_of(other), fabric_of(process)) &&
			    find_qp(other, qp->status.peer_qpn)) {
				qp->peer = other;
				break;
			}
			likely_peer = (likely_peer + 1) % sample->count;
		}
	}
}

/* Of one that did not answer to the end, the kernel's name for it is all that we show. */
static void tidy(struct process_sample *process)
{
	char *name = process->status.name, line[STATUS_LINE_SIZE];

	if (process->health != HEALTH_RUNNING) {
		const char *known = process_status(process->pid, "Name:\t", line);

		process->status = (struct program_status){ 0 };
		process->qp_count = 0;
		snprintf(name, sizeof(process->status.name), "%.*s", (int)strcspn(known, "\n"),
			 known);
	}
	for (size_t length; *name; name += length ?: 1) {
		length = utf8_length(name);
		*name = length ? *name : '?';
	}
	if (process->qp_count)
		qsort(process->qps, process->qp_count, sizeof(*process->qps), by_number);
}

static void leave_out_the_gone(struct sample *sample)
{
	for (size_t i = sample->count; i--;) {
		if (sample->processes[i].health == HEALTH_GONE) {
			struct qp_sample *qps = sample->processes[i].qps;

			sample->processes[i] = sample->processes[--sample->count];
			free(qps);
		}
	}
}

int sample_take(struct sample *sample, const struct sample *earlier,
		const struct selection *selection, struct refusal *why)
{
	struct holder *holders;
	size_t count;
	int error = registry_list(CONTROL_NAME, &holders, &count, why);

	if (error)
		return error;
	*sample = (struct sample){ must(calloc(count + 1, sizeof(*sample->processes))) };
	for (size_t i = 0; i < count; i++) {
		struct process_sample *process = &sample->processes[sample->count];

		process->holder = holders[i];
		sample->count +=
			!selection->fabric || !strcmp(fabric_of(process), selection->fabric);
	}
	free(holders);
	sample_ask(sample, earlier, selection->pid);
	leave_out_the_gone(sample);
	qsort(sample->processes, sample->count, sizeof(*sample->processes), by_pid);
	for (size_t i = 0; i < sample->count; i++)
		tidy(&sample->processes[i]);
	for (size_t i = 0; i < sample->count; i++) {
		struct process_sample *process = &sample->processes[i];

		work_out_rates(process, sample_find(earlier, &process->holder));
		find_peers(sample, process);
	}
	sample_node(sample, earlier, selection->pid);
	if (selection->fabric ||
	    !registry_find_other_fabric(NODE_REGISTRY_NAME "/", sample->other_rds_fabric))
		*sample->other_rds_fabric = '\0';
	return 0;
}

void sample_free(struct sample *sample)
{
	for (size_t i = 0; i < sample->count; i++)
		free(sample->processes[i].qps);
	free(sample->processes);
	json_object_put(sample->rds);
	*sample = (struct sample){ 0 };
}
