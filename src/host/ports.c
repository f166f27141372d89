/* docs/compatibility.md gives the order of the GID table, which programs come to rely on. */
#include "host/ports.h"

#include <ctype.h>
#include <endian.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>

#define LINK_LOCAL_PREFIX UINT64_C(0xfe80000000000000)
#define LOOPBACK_IFINDEX 1
#define PHYSICAL_STATE_DISABLED 3
#define PHYSICAL_STATE_LINK_UP 5

static struct port ports[MAX_DEVICES];
static char names[MAX_DEVICES][IBV_SYSFS_NAME_MAX];
/* The host's addresses outside 127.0.0.0/8, in table order. */
static struct gid_entry addresses[PORT_GID_TABLE_SIZE];
static unsigned address_count;

union ibv_gid gid_of_ipv4(__be32 address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	memcpy(&gid.raw[12], &address, sizeof(address));
	return gid;
}

static bool gid_is_ipv4_loopback(const union ibv_gid *gid)
{
	return gid_is_ipv4(gid) && gid->raw[12] == IN_LOOPBACKNET;
}

static bool gid_of_interface(const struct ifaddrs *interface, union ibv_gid *gid)
{
	const struct sockaddr *address = interface->ifa_addr;

	if (!address)
		return false;
	if (address->sa_family == AF_INET)
		*gid = gid_of_ipv4(((const struct sockaddr_in *)address)->sin_addr.s_addr);
	else if (address->sa_family == AF_INET6)
		memcpy(gid, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof(*gid));
	else
		return false;
	return true;
}

static int compare_addresses(const void *left, const void *right)
{
	const struct gid_entry *a = left, *b = right;

	if (gid_is_ipv4(&a->gid) != gid_is_ipv4(&b->gid))
		return gid_is_ipv4(&a->gid) ? -1 : 1;
	if (a->ifindex != b->ifindex)
		return a->ifindex < b->ifindex ? -1 : 1;
	return memcmp(&a->gid, &b->gid, sizeof(a->gid));
}

static void list_addresses(void)
{
	struct ifaddrs *interfaces;

	if (getifaddrs(&interfaces)) {
		log_line("cannot list this host's addresses (%m): only 127.0.0.1 has a GID");
		return;
	}
	for (const struct ifaddrs *interface = interfaces;
	     interface && address_count < ARRAY_SIZE(addresses); interface = interface->ifa_next) {
		struct gid_entry *entry = &addresses[address_count];

		if (!gid_of_interface(interface, &entry->gid) || gid_is_ipv4_loopback(&entry->gid))
			continue;
		entry->ifindex = if_nametoindex(interface->ifa_name);
		address_count++;
	}
	freeifaddrs(interfaces);
	qsort(addresses, address_count, sizeof(addresses[0]), compare_addresses);
}

static void add_gid(struct port *port, struct gid_entry entry, enum ibv_gid_type type)
{
	entry.type = type;
	if (port->gid_count < PORT_GID_TABLE_SIZE)
		port->gids[port->gid_count++] = entry;
}

/* A ConnectX lists each address twice. */
static void add_roce_gid(struct port *port, struct gid_entry entry)
{
	if (process_settings()->gid_layout == GID_LAYOUT_CONNECTX)
		add_gid(port, entry, IBV_GID_TYPE_ROCE_V1);
	add_gid(port, entry, IBV_GID_TYPE_ROCE_V2);
}

static void fill_port(struct port *port, unsigned device)
{
	const struct settings *settings = process_settings();
	struct gid_entry link_local = {
		.gid.global = { htobe64(LINK_LOCAL_PREFIX), device_guid(device) },
	};
	struct gid_entry loopback = {
		.gid = gid_of_ipv4(htobe32(INADDR_LOOPBACK + device)),
		.ifindex = LOOPBACK_IFINDEX,
	};

	port->is_roce = settings->link_layer == LINK_LAYER_ETHERNET;
	port->state = IBV_PORT_ACTIVE;
	port->mtu = IBV_MTU_4096;
	if (!port->is_roce) {
		port->lid = device + 1;
		add_gid(port, link_local, IBV_GID_TYPE_IB);
		return;
	}
	if (settings->gid_layout == GID_LAYOUT_CONNECTX) {
		link_local.ifindex = LOOPBACK_IFINDEX;
		add_roce_gid(port, link_local);
	}
	add_roce_gid(port, loopback);
	for (unsigned i = 0; i < address_count; i++)
		add_roce_gid(port, addresses[i]);
}

static void fill_ports(void)
{
	int saved_errno = errno;

	list_addresses();
	for (unsigned device = 0; device < process_settings()->devices; device++)
		fill_port(&ports[device], device);
	errno = saved_errno;
}

struct port *process_ports(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, fill_ports);
	return ports;
}

/* After mlx5_3 comes mlx5_4; after rnic, rnic1. */
static void fill_names(void)
{
	const char *first = process_settings()->device_name;
	int stem = (int)strlen(first), most_digits = 9;
	unsigned long number;

	while (stem && most_digits-- && isdigit((unsigned char)first[stem - 1]))
		stem--;
	number = strtoul(first + stem, NULL, 10);
	snprintf(names[0], sizeof(names[0]), "%s", first);
	for (unsigned device = 1; device < MAX_DEVICES; device++)
		snprintf(names[device], sizeof(names[device]), "%.*s%u", stem, first,
			 (unsigned)number + device);
}

const char *device_name(unsigned device)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, fill_names);
	return names[device];
}

__be64 device_guid(unsigned device)
{
	return htobe64((uint64_t)DEVICE_VENDOR_ID << 40 | UINT64_C(0xfffe) << 24 | (device + 1));
}

void device_query_port(unsigned device, struct ibv_port_attr *attr)
{
	const struct port *port = &process_ports()[device];

	*attr = (struct ibv_port_attr){
		.state = port->state,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = port->mtu,
		.gid_tbl_len = port->is_roce ? PORT_GID_TABLE_SIZE : 1,
		.port_cap_flags = IBV_PORT_CM_SUP | (port->is_roce ? IBV_PORT_IP_BASED_GIDS : 0),
		.max_msg_sz = process_settings()->limits.max_message,
		.pkey_tbl_len = 1,
		.lid = port->lid,
		.sm_lid = port->is_roce ? 0 : 1,
		.max_vl_num = 1,
		.subnet_timeout = port->is_roce ? 0 : 18,
		.active_width = PORT_WIDTH_4X,
		.active_speed = PORT_SPEED_EDR,
		.phys_state = port->state == IBV_PORT_DOWN ? PHYSICAL_STATE_DISABLED :
							     PHYSICAL_STATE_LINK_UP,
		.link_layer = port->is_roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
		.flags = port->is_roce ? IBV_QPF_GRH_REQUIRED : 0,
	};
}

static bool is_listed(const union ibv_gid *address)
{
	for (unsigned i = 0; i < address_count; i++)
		if (!memcmp(&addresses[i].gid, address, sizeof(*address)))
			return true;
	return false;
}

bool device_find_address(const union ibv_gid *address, unsigned *device, unsigned *gid_index)
{
	const struct port *port = process_ports();
	union ibv_gid gid = *address;

	*device = 0;
	if (gid_is_ipv4_loopback(address)) {
		uint32_t nth = (uint32_t)be64toh(address->global.interface_id) - INADDR_LOOPBACK;

		if (nth < process_settings()->devices)
			*device = nth;
		gid = gid_of_ipv4(htobe32(INADDR_LOOPBACK + *device));
	} else if (!is_listed(address)) {
		return false;
	}
	port += *device;
	for (*gid_index = 0; *gid_index < port->gid_count; ++*gid_index) {
		const struct gid_entry *entry = &port->gids[*gid_index];

		if (!port->is_roce || (entry->type == IBV_GID_TYPE_ROCE_V2 &&
				       !memcmp(&entry->gid, &gid, sizeof(gid))))
			return true;
	}
	return false;
}
