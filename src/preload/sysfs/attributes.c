#include "preload/sysfs/attributes.h"

#include "host/host.h"
#include "host/ports.h"
#include "preload/rds/rds.h"

#include <net/if.h>
#include <stdio.h>
#include <sys/sysinfo.h>

static const struct port *port_of(struct node node)
{
	return &process_ports()[node.device];
}

static struct ibv_port_attr query_port(struct node node)
{
	struct ibv_port_attr attr;

	device_query_port(node.device, &attr);
	return attr;
}

/* As fe80:0000:0000:0000. */
static int show_groups(int fd, const uint8_t *bytes, size_t length)
{
	int result = 0;

	for (size_t i = 0; i < length && result >= 0; i += 2)
		result = dprintf(fd, "%02x%02x%c", bytes[i], bytes[i + 1],
				 i + 2 < length ? ':' : '\n');
	return result;
}

int show_device_name(int fd, struct node node)
{
	return dprintf(fd, "%s\n", device_name(node.device));
}

int show_node_description(int fd, struct node node)
{
	return dprintf(fd, "verbatim %s\n", device_name(node.device));
}

int show_guid(int fd, struct node node)
{
	__be64 guid = device_guid(node.device);

	return show_groups(fd, (const uint8_t *)&guid, sizeof(guid));
}

int show_uverbs_number(int fd, struct node node)
{
	return dprintf(fd, "%d:%d\n", UVERBS_MAJOR, UVERBS_FIRST_MINOR + node.device);
}

/* Every CPU is as near as any other. The mask is in words of 32 bits, the highest first. */
int show_local_cpus(int fd, struct node node)
{
	int cpus = get_nprocs_conf(), full_words = (cpus - 1) / 32;
	int result = dprintf(fd, "%x", UINT32_MAX >> (32 * (full_words + 1) - cpus));

	while (full_words-- && result >= 0)
		result = dprintf(fd, ",ffffffff");
	return result < 0 ? result : dprintf(fd, "\n");
}

int show_local_cpu_list(int fd, struct node node)
{
	return dprintf(fd, "0-%d\n", get_nprocs_conf() - 1);
}

int show_vendor(int fd, struct node node)
{
	return dprintf(fd, "0x%04x\n", DEVICE_VENDOR_ID & UINT16_MAX);
}

int show_part(int fd, struct node node)
{
	return dprintf(fd, "0x%04x\n", DEVICE_PART_ID);
}

int show_state(int fd, struct node node)
{
	static const char *const names[] = {
		"NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER",
	};
	enum ibv_port_state state = query_port(node).state;

	return dprintf(fd, "%d: %s\n", state, names[state]);
}

int show_physical_state(int fd, struct node node)
{
	static const char *const names[] = {
		"<unknown>",
		"Sleep",
		"Polling",
		"Disabled",
		"PortConfigurationTraining",
		"LinkUp",
		"LinkErrorRecovery",
		"Phy Test",
	};
	uint8_t state = query_port(node).phys_state;

	return dprintf(fd, "%d: %s\n", state, names[state]);
}

int show_link_layer(int fd, struct node node)
{
	return dprintf(fd, "%s\n", port_of(node)->is_roce ? "Ethernet" : "InfiniBand");
}

int show_lid(int fd, struct node node)
{
	return dprintf(fd, "0x%x\n", query_port(node).lid);
}

int show_sm_lid(int fd, struct node node)
{
	return dprintf(fd, "0x%x\n", query_port(node).sm_lid);
}

int show_capabilities(int fd, struct node node)
{
	return dprintf(fd, "0x%08x\n", query_port(node).port_cap_flags);
}

int show_gid(int fd, struct node node)
{
	const union ibv_gid *gid = &port_gid(port_of(node), node.index)->gid;

	return show_groups(fd, gid->raw, sizeof(gid->raw));
}

/* For an unused entry these two are empty, where the kernel's would fail to be read. */
int show_gid_type(int fd, struct node node)
{
	const struct port *port = port_of(node);

	if (gid_is_empty(&port_gid(port, node.index)->gid))
		return 0;
	return dprintf(fd, "%s\n",
		       port->gids[node.index].type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" :
									     "IB/RoCE v1");
}

int show_gid_interface(int fd, struct node node)
{
	char name[IF_NAMESIZE];

	if (!if_indextoname(port_gid(port_of(node), node.index)->ifindex, name))
		return 0;
	return dprintf(fd, "%s\n", name);
}

/* The engine counts under its lock; a reader needs no more than a whole value. */
static int show_counter(int fd, const uint64_t *counter, unsigned unit)
{
	host_collect_counters();
	return dprintf(fd, "%ju\n", (uintmax_t)__atomic_load_n(counter, __ATOMIC_RELAXED) / unit);
}

int show_sent_packets(int fd, struct node node)
{
	return show_counter(fd, &port_of(node)->counters.sent_packets, 1);
}

int show_sent_words(int fd, struct node node)
{
	return show_counter(fd, &port_of(node)->counters.sent_bytes, sizeof(uint32_t));
}

int show_received_packets(int fd, struct node node)
{
	return show_counter(fd, &port_of(node)->counters.received_packets, 1);
}

int show_received_words(int fd, struct node node)
{
	return show_counter(fd, &port_of(node)->counters.received_bytes, sizeof(uint32_t));
}

int show_events(int fd, struct node node, unsigned kind)
{
	return show_counter(fd, &port_of(node)->counters.events[kind], 1);
}

int show_rds_config(int fd, struct node node)
{
	return rds_file_show(fd, REPORT_CONFIG);
}

int show_rds_info(int fd, struct node node)
{
	return rds_file_show(fd, REPORT_INFO);
}

int show_rds_stats(int fd, struct node node)
{
	return rds_file_show(fd, REPORT_STATS);
}
