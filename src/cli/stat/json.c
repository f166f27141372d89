/* `verbatim stat --json`. docs/stat.md has the keys. */
#include "cli/cli.h"
#include "cli/stat/stat.h"
#include "wire/ip_address.h"

#include <json-c/json.h>
#include <math.h>
#include <stdio.h>

#define JSON_VERSION 1

static void put(json_object *object, const char *key, json_object *value)
{
	json_object_object_add_ex(object, key, value, JSON_C_OBJECT_ADD_CONSTANT_KEY);
}

static void put_number(json_object *object, const char *key, uint64_t number)
{
	put(object, key, json_object_new_uint64(number));
}

/* These three put null for what there is not. */

static void put_id(json_object *object, const char *key, uint32_t id)
{
	put(object, key, id ? json_object_new_uint64(id) : NULL);
}

static void put_text(json_object *object, const char *key, const char *text)
{
	put(object, key, *text ? json_object_new_string(text) : NULL);
}

static void put_rate(json_object *object, const char *key, double rate)
{
	put(object, key, isnan(rate) ? NULL : json_object_new_uint64((uint64_t)(rate + 0.5)));
}

static json_object *put_object(json_object *object, const char *key, json_object *value)
{
	put(object, key, must(value));
	return value;
}

static const char *const trouble_keys[TROUBLES] = {
	[TROUBLE_RETRIES] = "retries", [TROUBLE_RNR_WAITS] = "rnr_waits",
	[TROUBLE_STALLS] = "stalls",   [TROUBLE_DROPS] = "drops",
	[TROUBLE_ERRORS] = "errors",
};

static json_object *put_queue(json_object *object, const char *key, struct queue_status status)
{
	json_object *queue = put_object(object, key, json_object_new_object());

	put_number(queue, "used", status.used);
	put_number(queue, "size", status.size);
	return queue;
}

static json_object *describe_peer(const struct qp_sample *qp)
{
	const struct qp_status *status = &qp->status;
	json_object *peer = must(json_object_new_object());

	put_number(peer, "qpn", status->peer_qpn);
	put_id(peer, "pid", qp->peer ? qp->peer->pid : 0);
	put_text(peer, "gid",
		 gid_is_empty(&status->peer_gid) ? "" : gid_text(&status->peer_gid).text);
	put_id(peer, "lid", status->peer_lid);
	return peer;
}

static json_object *describe_qp(const struct qp_sample *sample)
{
	const struct qp_status *status = &sample->status;
	json_object *qp = must(json_object_new_object());

	put_number(qp, "qpn", status->qpn);
	put_text(qp, "device", sample->process->status.devices[status->device].name);
	put_text(qp, "type", status->type);
	put_text(qp, "state", status->state);
	put(qp, "peer", status->peer_qpn ? describe_peer(sample) : NULL);
	put_queue(qp, "send_queue", status->sends);
	put(put_queue(qp, "receive_queue", status->receives), "shared",
	    json_object_new_boolean(status->has_srq));
	put_queue(qp, "send_cq", status->send_cq);
	put_queue(qp, "receive_cq", status->receive_cq);
	put_rate(qp, "sent_per_second", sample->sent_rate);
	put_rate(qp, "received_per_second", sample->received_rate);
	put_text(qp, "waits_for", status->waits_for);
	for (int i = 0; i < TROUBLES; i++)
		put_number(qp, trouble_keys[i], status->troubles[i]);
	return qp;
}

/* One at a time and one a line: as a tree, 65,536 QPs would take half a gigabyte. */
static int serialise_qps(json_object *list, struct printbuf *out, int level, int flags)
{
	const struct process_sample *process = json_object_get_userdata(list);
	int length = sprintbuf(out, "[");

	for (size_t i = 0; i < process->qp_count && length >= 0; i++) {
		json_object *qp = describe_qp(&process->qps[i]);

		length = sprintbuf(out, "%s\n%*s%s", i ? "," : "", 2 * level + 2, "",
				   json_object_to_json_string(qp));
		json_object_put(qp);
	}
	return length < 0 ? length : sprintbuf(out, "\n%*s]", 2 * level, "");
}

static json_object *describe_device(const struct device_sample *sample)
{
	const struct device_status *status = sample->status;
	json_object *device = must(json_object_new_object());

	put_text(device, "name", status->name);
	put_text(device, "port", status->is_up ? "up" : "down");
	put_number(device, "sent_bytes", status->sent_bytes);
	put_number(device, "received_bytes", status->received_bytes);
	put_number(device, "sent_packets", status->sent_packets);
	put_number(device, "received_packets", status->received_packets);
	put_rate(device, "sent_bytes_per_second", sample->sent_byte_rate);
	put_rate(device, "received_bytes_per_second", sample->received_byte_rate);
	put_rate(device, "sent_packets_per_second", sample->sent_packet_rate);
	put_rate(device, "received_packets_per_second", sample->received_packet_rate);
	for (int i = 0; i < TROUBLES; i++)
		put_number(device, trouble_keys[i], status->troubles[i]);
	return device;
}

static json_object *describe_process(const struct process_sample *sample)
{
	const struct program_status *status = &sample->status;
	json_object *process = must(json_object_new_object()), *devices;

	put_id(process, "pid", sample->pid);
	put_text(process, "name", status->name);
	put_text(process, "fabric", fabric_of(sample));
	put_text(process, "state", health_name(sample->health));
	if (sample->health == HEALTH_RUNNING) {
		put_number(process, "cq_count", status->cq_count);
		put_number(process, "srq_count", status->srq_count);
		put_number(process, "mr_count", status->key_count);
		put_number(process, "rule_count", status->rule_count);
	}
	devices = put_object(process, "devices", json_object_new_array());
	for (unsigned i = 0; i < status->device_count; i++)
		json_object_array_add(devices, describe_device(&sample->devices[i]));
	json_object_set_serializer(put_object(process, "qps", json_object_new_array()),
				   serialise_qps, (void *)sample, NULL);
	return process;
}

void stat_print_json(const struct sample *sample)
{
	json_object *all = must(json_object_new_object()), *processes;

	put_number(all, "version", JSON_VERSION);
	processes = put_object(all, "processes", json_object_new_array());
	for (size_t i = 0; i < sample->count; i++)
		json_object_array_add(processes, describe_process(&sample->processes[i]));
	put(all, "rds", json_object_get(sample->rds));
	put_text(all, "other_rds_fabric", sample->other_rds_fabric);
	puts(must((char *)json_object_to_json_string_ext(
		all, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
			     JSON_C_TO_STRING_NOSLASHESCAPE)));
	json_object_put(all);
}
