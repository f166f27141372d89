#include "config/settings.h"

#include "config/checks.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define AT(member) offsetof(struct settings, member)
#define TEXT_AT(member) AT(member), .max = sizeof(default_settings.member) - 1

const struct settings default_settings = {
	.fabric = "default",
	.local_link = true,
	.sort_packets = true,
	.socket_buffer = 2 << 20,
	.cross_memory = true,
	.devices = 1,
	.device_name = "verbatim0",
	.link_layer = LINK_LAYER_ETHERNET,
	.gid_layout = GID_LAYOUT_PLAIN,
	.timeouts = true,
	.stale_guard = true,
	.packet_lifetime_ms = 500,
	.limits = NIC_LIMITS,
};

const struct field run_options[] = {
	{ "net", "speak RoCEv2 on this interface, or `auto`; one device each", FIELD_INTERFACES,
	  AT(net) },
	{ "set", "change a device setting; `verbatim settings` lists them", FIELD_LIST,
	  .members = device_settings },
	{ "fabric", "meet only programs on this fabric; `private` makes a fresh one", FIELD_NAME,
	  TEXT_AT(fabric) },
	{ "fault", "inject a fault, such as 'drop op=ack nth=3'; repeatable", FIELD_RULES,
	  AT(fault) },
	{ "faults", "read rules from FILE, one a line", FIELD_FILE, TEXT_AT(faults) },
	{ "seed", "seed for everything random in rules", FIELD_NUMBER, AT(seed), 0, UINT32_MAX },
	{ "check", "also report misuse of verbs that hardware lets pass", FIELD_SWITCH, AT(check) },
	{ "skip", "leave out these checks; `verbatim checks` lists them", FIELD_SET,
	  AT(skipped_checks), .members = checks },
	{ "pcap", "record the packets in FILE, for Wireshark; %p is the pid", FIELD_FILE,
	  TEXT_AT(pcap) },
	{ "trace", "record all events in FILE, for `verbatim view`; %p is the pid", FIELD_FILE,
	  TEXT_AT(trace) },
	{ "log", "append messages to FILE, not standard error; %p is the pid", FIELD_FILE,
	  TEXT_AT(log) },
	{ "quiet", "do not explain failures", FIELD_SWITCH, AT(quiet) },
	{ NULL },
};

static const char *const link_layers[] = {
	[LINK_LAYER_ETHERNET] = "ethernet",
	[LINK_LAYER_INFINIBAND] = "infiniband",
	NULL,
};

static const char *const gid_layouts[] = {
	[GID_LAYOUT_PLAIN] = "plain",
	[GID_LAYOUT_CONNECTX] = "connectx",
	NULL,
};

static const char *const page_fault_answers[] = {
	[PAGE_FAULT_PAUSE] = "pause",
	[PAGE_FAULT_RNR] = "rnr",
	NULL,
};

static const char *const break_occasions[] = {
	[BREAK_ON_NOTHING] = "nothing",
	[BREAK_ON_ERROR] = "error",
	[BREAK_ON_ANY] = "any",
	NULL,
};

static const char *const policies[] = {
	[POLICY_ROUND_ROBIN] = "round-robin",
	[POLICY_WEIGHTED] = "weighted",
	[POLICY_PRIORITY] = "priority",
	NULL,
};

const struct field device_settings[] = {
	{ "devices", "number of devices, each with one port", FIELD_NUMBER, AT(devices), 1,
	  MAX_DEVICES },
	{ "device-name", "name of the first device; the others count up from it", FIELD_NAME,
	  TEXT_AT(device_name) },
	{ "link-layer", "ethernet is RoCE; infiniband gives each port a LID", FIELD_CHOICE,
	  AT(link_layer), .choices = link_layers },
	{ "gid-layout", "connectx has RoCE v2 over IPv4 at GID index 3", FIELD_CHOICE,
	  AT(gid_layout), .choices = gid_layouts },
	{ "local-link", "off sends to this host's own addresses by UDP; needs --net", FIELD_SWITCH,
	  AT(local_link) },
	{ "link-replay", "resend lost packets below the transport, if the peer agrees",
	  FIELD_SWITCH, AT(link_replay) },
	{ "sort-packets", "send packets grouped by size, to a peer that restores their order",
	  FIELD_SWITCH, AT(sort_packets) },
	{ "socket-buffer", "bytes for each UDP socket, as far as net.core.rmem_max allows",
	  FIELD_NUMBER, AT(socket_buffer), 1 << 16, 1 << 28 },
	{ "cross-memory", "copy straight between processes where the kernel allows it",
	  FIELD_SWITCH, AT(cross_memory) },
	{ "distinct-keys", "make each region's rkey differ from its lkey", FIELD_SWITCH,
	  AT(distinct_keys) },
	{ "page-fault", "at an absent page a responder pauses, or sends an RNR NAK", FIELD_CHOICE,
	  AT(page_fault), .choices = page_fault_answers },
	{ "break-on", "raise SIGTRAP when a QP fails, or at any explanation", FIELD_CHOICE,
	  AT(break_on), .choices = break_occasions },
	{ "timeouts", "off waits for ever for a peer that is stopped in a debugger", FIELD_SWITCH,
	  AT(timeouts) },
	{ "stale-guard", "no answer from before a QP's reset completes new work", FIELD_SWITCH,
	  AT(stale_guard) },
	{ "packet-lifetime", "milliseconds for which the stale guard waits on the wire",
	  FIELD_NUMBER, AT(packet_lifetime_ms), 1, 600000 },
	{ "tx-policy", "which queue pair sends next", FIELD_CHOICE,
	  AT(arbitration.policies[GATE_TX]), .choices = policies },
	{ "flush-policy", "which of the queue pairs that fail together flushes next", FIELD_CHOICE,
	  AT(arbitration.policies[GATE_FLUSH]), .choices = policies },
	{ "vector-policy", "which completion queue on a vector has the next event", FIELD_CHOICE,
	  AT(arbitration.policies[GATE_VECTOR]), .choices = policies },
	{ "qp-weights", "of queue pairs, in order of creation; the rest have 1", FIELD_WEIGHTS,
	  AT(arbitration.qp_weights) },
	{ "cq-weights", "of completion queues, in order of creation; the rest have 1",
	  FIELD_WEIGHTS, AT(arbitration.cq_weights) },
	{ "max-qp", "queue pairs", FIELD_NUMBER, AT(limits.max_qp), 1 },
	{ "max-qp-wr", "work requests in a send or receive queue", FIELD_NUMBER,
	  AT(limits.max_qp_wr), 1 },
	{ "max-sge", "scatter/gather entries in a work request", FIELD_NUMBER, AT(limits.max_sge),
	  1 },
	{ "max-inline", "bytes of inline data in a work request", FIELD_NUMBER,
	  AT(limits.max_inline), 0 },
	{ "max-rd-atomic", "READs and atomics in flight on a queue pair", FIELD_NUMBER,
	  AT(limits.max_rd_atomic), 1 },
	{ "max-cq", "completion queues", FIELD_NUMBER, AT(limits.max_cq), 1 },
	{ "max-cqe", "entries in a completion queue", FIELD_NUMBER, AT(limits.max_cqe), 1 },
	{ "max-mr", "memory regions and windows together", FIELD_NUMBER, AT(limits.max_mr), 1 },
	{ "max-pd", "protection domains", FIELD_NUMBER, AT(limits.max_pd), 1 },
	{ "max-srq", "shared receive queues", FIELD_NUMBER, AT(limits.max_srq), 1 },
	{ "max-srq-wr", "work requests in a shared receive queue", FIELD_NUMBER,
	  AT(limits.max_srq_wr), 1 },
	{ "max-message", "bytes in a message", FIELD_NUMBER, AT(limits.max_message), 4096 },
	{ NULL },
};

const char *option_variable(const struct field *option, char buffer[FIELD_TEXT_SIZE])
{
	snprintf(buffer, FIELD_TEXT_SIZE, "VERBATIM_%s", option->name);
	for (char *c = buffer; *c; c++) {
		if (*c >= 'a' && *c <= 'z')
			*c += 'A' - 'a';
	}
	return buffer;
}

/*
 * Edits environ in place. This runs before main(), where setenv() will not do: bash has one of its
 * own that does not work yet.
 */
void settings_name_private_fabric(void)
{
	static const char prefix[] = "VERBATIM_FABRIC=";
	static char named[sizeof(prefix) + FABRIC_NAME_MAX];

	for (char **entry = environ; entry && *entry; entry++) {
		uint64_t id;

		if (strncmp(*entry, prefix, strlen(prefix)) != 0 ||
		    strcasecmp(*entry + strlen(prefix), "private") != 0)
			continue;
		if (getrandom(&id, sizeof(id), 0) < 0)
			id = (uint64_t)getpid();
		snprintf(named, sizeof(named), "%sprivate-%016" PRIx64, prefix, id);
		*entry = named;
	}
}

static int reconcile_with_net(struct settings *settings, struct refusal *why)
{
	if (!settings->net.count)
		return settings->local_link ? 0 : refuse(why, EINVAL, "local-link=off needs --net");
	if (settings->link_layer != LINK_LAYER_ETHERNET)
		return refuse(why, EINVAL, "--net speaks RoCE, so link-layer must be ethernet");
	if (settings->devices != default_settings.devices &&
	    settings->devices != settings->net.count)
		return refuse(why, EINVAL,
			      "devices is %u, but --net makes one for each of %u interfaces",
			      settings->devices, settings->net.count);
	settings->devices = settings->net.count;
	return 0;
}

static int read_variables(struct settings *settings, struct refusal *why)
{
	for (const struct field *option = run_options; option->name; option++) {
		char variable[FIELD_TEXT_SIZE];
		const char *text = secure_getenv(option_variable(option, variable));
		int error;

		if (!text || !*text)
			continue;
		error = field_parse(option, variable, text, settings, &default_settings, why);
		if (error)
			return error;
	}
	return 0;
}

int settings_from_environment(struct settings *settings, struct refusal *why)
{
	int error;

	settings_name_private_fabric();
	*settings = default_settings;
	error = read_variables(settings, why) ?: reconcile_with_net(settings, why);
	if (error)
		*settings = default_settings;
	if (settings->check && !(settings->skipped_checks & 1U << CHECK_KEY_MIXUP))
		settings->distinct_keys = true;
	return error;
}

bool settings_file_path(const char *pattern, int pid, char path[PATH_MAX])
{
	size_t length = 0;

	for (const char *c = pattern; *c && length < PATH_MAX; c++) {
		if (c[0] == '%' && c[1] == 'p') {
			length += snprintf(path + length, PATH_MAX - length, "%d", pid);
			c++;
		} else {
			path[length++] = *c;
		}
	}
	if (!length || length >= PATH_MAX)
		return false;
	path[length] = '\0';
	return true;
}
