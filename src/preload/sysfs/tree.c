#include "preload/sysfs/tree.h"

#include "host/ports.h"
#include "preload/sysfs/attributes.h"

#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#define RDMA_CM_MAJOR 10
#define RDMA_CM_MINOR 121
/* The kernel numbers no file system 0:0, so our inodes are nobody else's. */
#define FILE_SYSTEM 0
#define ATTRIBUTE_SIZE 4096

/* How many nodes a row stands for, and what they are called. */
enum family {
	SINGLE,
	EACH_DEVICE,
	EACH_UVERBS,
	EACH_GID,
	EACH_INTERFACE, /* that of the first GID, if it has one */
};

/* An outline: a row belongs to the nearest one above it that is less deep. */
static const struct row {
	size_t depth;
	const char *name;
	enum node_type type;
	enum family family;
	/* A file has fixed text, or a function, or else counts an event. */
	const char *text;
	show_function *show;
	enum event_kind event;
} rows[] = {
	/* clang-format off */
	{ 0, "", NODE_HOST_DIRECTORY },
	{ 1,  "dev", NODE_HOST_DIRECTORY },
	{ 2,    "infiniband", NODE_DIRECTORY },
	{ 3,      "rdma_cm", NODE_RDMA_CM },
	{ 3,      "uverbsN", NODE_UVERBS, EACH_UVERBS },
	{ 1,  "proc", NODE_HOST_DIRECTORY },
	{ 2,    "driver", NODE_HOST_DIRECTORY },
	{ 3,      "rds", NODE_DIRECTORY },
	{ 4,        "config", NODE_RDS_CONFIG, .show = show_rds_config },
	{ 4,        "info", .show = show_rds_info },
	{ 4,        "stats", .show = show_rds_stats },
	{ 1,  "sys", NODE_HOST_DIRECTORY },
	{ 2,    "class", NODE_HOST_DIRECTORY },
	{ 3,      "infiniband", NODE_DIRECTORY },
	{ 4,        "DEVICE", NODE_DIRECTORY, EACH_DEVICE },
	{ 5,          "board_id", .text = "verbatim" },
	{ 5,          "fw_ver", .text = DEVICE_FIRMWARE },
	{ 5,          "hca_type", .text = "verbatim" },
	{ 5,          "hw_rev", .text = "0x0" },
	{ 5,          "node_desc", .show = show_node_description },
	{ 5,          "node_guid", .show = show_guid },
	{ 5,          "node_type", .text = "1: CA" },
	{ 5,          "sys_image_guid", .show = show_guid },
	{ 5,          "device", NODE_DIRECTORY },
	{ 6,            "device", .show = show_part },
	{ 6,            "vendor", .show = show_vendor },
	{ 6,            "local_cpulist", .show = show_local_cpu_list },
	{ 6,            "local_cpus", .show = show_local_cpus },
	{ 6,            "numa_node", .text = "-1" },
	{ 6,            "net", NODE_DIRECTORY },
	{ 7,              "INTERFACE", NODE_DIRECTORY, EACH_INTERFACE },
	{ 8,                "dev_id", .text = "0x0" },
	{ 8,                "dev_port", .text = "0" },
	{ 5,          "ports", NODE_DIRECTORY },
	{ 6,            "1", NODE_DIRECTORY },
	{ 7,              "cap_mask", .show = show_capabilities },
	{ 7,              "lid", .show = show_lid },
	{ 7,              "lid_mask_count", .text = "0" },
	{ 7,              "link_layer", .show = show_link_layer },
	{ 7,              "phys_state", .show = show_physical_state },
	{ 7,              "rate", .text = "100 Gb/sec (4X EDR)" },
	{ 7,              "sm_lid", .show = show_sm_lid },
	{ 7,              "sm_sl", .text = "0" },
	{ 7,              "state", .show = show_state },
	{ 7,              "pkeys", NODE_DIRECTORY },
	{ 8,                "0", .text = "0xffff" },
	{ 7,              "gids", NODE_DIRECTORY },
	{ 8,                "N", NODE_FILE, EACH_GID, .show = show_gid },
	{ 7,              "gid_attrs", NODE_DIRECTORY },
	{ 8,                "ndevs", NODE_DIRECTORY },
	{ 9,                  "N", NODE_FILE, EACH_GID, .show = show_gid_interface },
	{ 8,                "types", NODE_DIRECTORY },
	{ 9,                  "N", NODE_FILE, EACH_GID, .show = show_gid_type },
	{ 7,              "counters", NODE_DIRECTORY },
	{ 8,                "port_rcv_data", .show = show_received_words },
	{ 8,                "port_rcv_packets", .show = show_received_packets },
	{ 8,                "port_xmit_data", .show = show_sent_words },
	{ 8,                "port_xmit_packets", .show = show_sent_packets },
	/* Monitors expect these, which count faults of a cable. */
	{ 8,                "link_downed", .text = "0" },
	{ 8,                "link_error_recovery", .text = "0" },
	{ 8,                "port_rcv_errors", .text = "0" },
	{ 8,                "port_xmit_discards", .text = "0" },
	{ 8,                "port_xmit_wait", .text = "0" },
	{ 8,                "symbol_error", .text = "0" },
	{ 7,              "hw_counters", NODE_DIRECTORY },
	{ 8,                "rules_fired", .event = EVENT_RULE_FIRED },
	/* Under ConnectX's names. */
	{ 8,                "duplicate_request", .event = EVENT_DUPLICATE_REQUEST },
	{ 8,                "implied_nak_seq_err", .event = EVENT_RESPONSE_LOST },
	{ 8,                "local_ack_timeout_err", .event = EVENT_TIMEOUT },
	{ 8,                "np_cnp_sent", .event = EVENT_CNP_SENT },
	{ 8,                "np_ecn_marked_roce_packets", .event = EVENT_ECN_MARKED },
	{ 8,                "out_of_buffer", .event = EVENT_RNR_NAK_SENT },
	{ 8,                "out_of_sequence", .event = EVENT_SEQUENCE_NAK_SENT },
	{ 8,                "packet_seq_err", .event = EVENT_SEQUENCE_NAK_RECEIVED },
	{ 8,                "req_cqe_error", .event = EVENT_SEND_FAILED },
	{ 8,                "resp_cqe_error", .event = EVENT_RECEIVE_FAILED },
	{ 8,                "rnr_nak_retry_err", .event = EVENT_RNR_NAK_RECEIVED },
	{ 8,                "roce_adp_retrans", .event = EVENT_PROBE },
	{ 8,                "rp_cnp_handled", .event = EVENT_CNP_RECEIVED },
	{ 8,                "rx_icrc_encapsulated", .event = EVENT_BAD_ICRC },
	/* Under our own. */
	{ 8,                "cqe_flush_error", .event = EVENT_FLUSHED },
	{ 8,                "direct_copies", .event = EVENT_DIRECT_COPY },
	{ 8,                "dropped_packets", .event = EVENT_DROPPED },
	{ 8,                "forwarded_packets", .event = EVENT_FORWARDED },
	{ 8,                "link_replays", .event = EVENT_FRAME_RESENT },
	{ 8,                "page_faults", .event = EVENT_PAGE_FAULT },
	{ 8,                "qp_error", .event = EVENT_QP_FAILED },
	{ 8,                "stale_held_back", .event = EVENT_HELD_BACK },
	{ 8,                "stale_refused", .event = EVENT_STALE_REFUSED },
	{ 3,      "infiniband_cm", NODE_HIDDEN },
	{ 3,      "infiniband_mad", NODE_HIDDEN },
	{ 3,      "infiniband_verbs", NODE_DIRECTORY },
	{ 4,        "abi_version", .text = "6" },
	{ 4,        "uverbsN", NODE_DIRECTORY, EACH_UVERBS },
	{ 5,          "abi_version", .text = "1" },
	{ 5,          "dev", .show = show_uverbs_number },
	{ 5,          "ibdev", .show = show_device_name },
	{ 3,      "misc", NODE_HOST_DIRECTORY },
	{ 4,        "rdma_cm", NODE_DIRECTORY },
	{ 5,          "abi_version", .text = "4" },
	{ 5,          "dev", .text = "10:121" },
	/* clang-format on */
};

_Static_assert(ARRAY_SIZE(rows) <= UINT8_MAX && PORT_GID_TABLE_SIZE <= UINT8_MAX + 1,
	       "struct node has a byte for each");

static bool is_per_device(enum family family)
{
	return family == EACH_DEVICE || family == EACH_UVERBS;
}

static uint32_t first_interface(struct node node)
{
	const struct port *port = &process_ports()[node.device];

	return port->ifindex ?: port->gids[0].ifindex;
}

static unsigned family_size(struct node directory, enum family family)
{
	struct ibv_port_attr attr;

	switch (family) {
	case EACH_DEVICE:
	case EACH_UVERBS:
		return process_settings()->devices;
	case EACH_GID:
		device_query_port(directory.device, &attr);
		return attr.gid_tbl_len;
	case EACH_INTERFACE:
		return first_interface(directory) != 0;
	default:
		return 1;
	}
}

enum node_type node_type(struct node node)
{
	return rows[node.row].type;
}

void node_name(struct node node, char name[NODE_NAME_SIZE])
{
	switch (rows[node.row].family) {
	case EACH_DEVICE:
		snprintf(name, NODE_NAME_SIZE, "%s", device_name(node.device));
		break;
	case EACH_UVERBS:
		snprintf(name, NODE_NAME_SIZE, "uverbs%u", node.device);
		break;
	case EACH_GID:
		snprintf(name, NODE_NAME_SIZE, "%u", node.index);
		break;
	case EACH_INTERFACE:
		if (!if_indextoname(first_interface(node), name))
			snprintf(name, NODE_NAME_SIZE, "if%u", first_interface(node));
		break;
	default:
		snprintf(name, NODE_NAME_SIZE, "%s", rows[node.row].name);
	}
}

struct node node_parent(struct node node)
{
	const struct row *row = &rows[node.row];
	struct node parent = { node.row, is_per_device(row->family) ? 0 : node.device };

	while (parent.row && rows[parent.row].depth >= row->depth)
		parent.row--;
	return parent;
}

bool node_child(struct node directory, unsigned nth, struct node *child)
{
	unsigned depth = rows[directory.row].depth + 1;

	for (unsigned row = directory.row + 1; row < ARRAY_SIZE(rows) && rows[row].depth >= depth;
	     row++) {
		enum family family = rows[row].family;
		unsigned count = rows[row].depth == depth ? family_size(directory, family) : 0;

		if (nth < count) {
			*child = is_per_device(family) ?
					 (struct node){ row, nth } :
					 (struct node){ row, directory.device, nth };
			return true;
		}
		nth -= count;
	}
	return false;
}

bool node_find(struct node directory, const char *name, size_t length, struct node *child)
{
	char candidate[NODE_NAME_SIZE];

	for (unsigned nth = 0; node_child(directory, nth, child); nth++) {
		const char *known = rows[child->row].name;

		if (rows[child->row].family != SINGLE) {
			node_name(*child, candidate);
			known = candidate;
		}
		if (!strncmp(known, name, length) && !known[length])
			return true;
	}
	return false;
}

uint32_t node_number(struct node node)
{
	return node.row | node.device << 8 | node.index << 16;
}

bool node_of_number(uint32_t number, struct node *node)
{
	*node = (struct node){ number, number >> 8, number >> 16 };
	return node->row < ARRAY_SIZE(rows) && node->device < process_settings()->devices;
}

void node_stat(struct node node, struct stat *status)
{
	/* One link tells find(1) not to count subdirectories by it. */
	*status = (struct stat){
		.st_dev = FILE_SYSTEM,
		.st_ino = node_number(node),
		.st_nlink = 1,
		.st_blksize = ATTRIBUTE_SIZE,
	};
	switch (node_type(node)) {
	case NODE_FILE:
		status->st_mode = S_IFREG | 0444;
		status->st_size = ATTRIBUTE_SIZE;
		break;
	case NODE_RDS_CONFIG:
		status->st_mode = S_IFREG | 0666;
		break;
	case NODE_UVERBS:
		status->st_mode = S_IFCHR | 0666;
		status->st_rdev = makedev(UVERBS_MAJOR, UVERBS_FIRST_MINOR + node.device);
		break;
	case NODE_RDMA_CM:
		status->st_mode = S_IFCHR | 0666;
		status->st_rdev = makedev(RDMA_CM_MAJOR, RDMA_CM_MINOR);
		break;
	default:
		status->st_mode = S_IFDIR | 0755;
	}
}

int node_write(struct node node, int fd)
{
	const struct row *row = &rows[node.row];

	if (row->text)
		return dprintf(fd, "%s\n", row->text);
	return row->show ? row->show(fd, node) : show_events(fd, node, row->event);
}
