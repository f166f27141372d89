/* docs/compatibility.md gives the order of the GID table, which programs come to rely on. */
#include "host/ports.h"

#include "base/shortage.h"
#include "host/interface.h"
#include "host/system.h"
#include "wire/codec.h"

#include <ctype.h>
#include <endian.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define LINK_LOCAL_PREFIX UINT64_C(0xfe80000000000000)
#define LOOPBACK_IFINDEX 1
#define PHYSICAL_STATE_DISABLED 3
#define PHYSICAL_STATE_LINK_UP 5

static struct port ports[MAX_DEVICES];
static char names[MAX_DEVICES][IBV_SYSFS_NAME_MAX];
static __be64 guids[MAX_DEVICES];
static bool was_up[MAX_DEVICES];
static struct address_list host_addresses; /* without --net */
static _Atomic int ports_shortage;

/* Any other failure, such as a sandbox's, is there to stay, and we do without. */
static int shortage_in_errno(void)
{
	return is_shortage(errno) ? errno : 0;
}

static bool gid_is_loopback(const union ibv_gid *gid)
{
	return gid_is_ipv4_loopback(gid) || gid_equal(gid, &(union ibv_gid){ .raw[15] = 1 });
}

static bool is_connectx(void)
{
	return process_settings()->gid_layout == GID_LAYOUT_CONNECTX;
}

/* Into the first empty entry from @start on. */
static void add_gid(struct port *port, struct gid_entry entry, enum ibv_gid_type type,
		    unsigned start)
{
	entry.type = type;
	for (unsigned i = start; i < PORT_GID_TABLE_SIZE; i++) {
		if (gid_is_empty(&port->gids[i].gid)) {
			port->gids[i] = entry;
			port->gid_count = MAX(port->gid_count, i + 1);
			return;
		}
	}
}

/* A ConnectX lists each address twice, and keeps the first pair for a link-local one. */
static void add_roce_gid(struct port *port, struct gid_entry entry)
{
	unsigned start = is_connectx() && !gid_is_link_local(&entry.gid) ? 2 : 0;

	if (is_connectx())
		add_gid(port, entry, IBV_GID_TYPE_ROCE_V1, start);
	add_gid(port, entry, IBV_GID_TYPE_ROCE_V2, start);
}

static __be64 guid_from_number(unsigned device)
{
	return htobe64((uint64_t)DEVICE_VENDOR_ID << 40 | UINT64_C(0xfffe) << 24 | (device + 1));
}

static void fill_local_port(struct port *port, unsigned device,
			    const struct address_list *addresses)
{
	struct gid_entry link_local = {
		.gid.global = { htobe64(LINK_LOCAL_PREFIX), guids[device] },
	};
	struct gid_entry loopback = {
		.gid = gid_of_ipv4(htobe32(INADDR_LOOPBACK + device)),
		.ifindex = LOOPBACK_IFINDEX,
	};

	port->state = IBV_PORT_ACTIVE;
	port->mtu = IBV_MTU_4096;
	if (!port->is_roce) {
		port->lid = device + 1;
		add_gid(port, link_local, IBV_GID_TYPE_IB, 0);
		return;
	}
	if (is_connectx()) {
		link_local.ifindex = LOOPBACK_IFINDEX;
		add_roce_gid(port, link_local);
	}
	add_roce_gid(port, loopback);
	for (unsigned i = 0; i < addresses->count; i++) {
		if (!gid_is_ipv4_loopback(&addresses->at[i].gid))
			add_roce_gid(port, addresses->at[i]);
	}
}

static bool is_among(const struct gid_entry *entries, unsigned count, const union ibv_gid *gid)
{
	for (unsigned i = 0; i < count; i++) {
		if (gid_equal(&entries[i].gid, gid))
			return true;
	}
	return false;
}

/* An address keeps its index for as long as it stays. True if any came or went. */
static bool follow_addresses(struct port *port, const struct address_list *addresses)
{
	bool has_changed = false;

	for (unsigned i = 0; i < port->gid_count; i++) {
		const union ibv_gid *gid = &port->gids[i].gid;

		if (!gid_is_empty(gid) && !is_among(addresses->at, addresses->count, gid)) {
			port->gids[i] = (struct gid_entry){ 0 };
			has_changed = true;
		}
	}
	for (unsigned i = 0; i < addresses->count; i++) {
		if (!is_among(port->gids, port->gid_count, &addresses->at[i].gid)) {
			add_roce_gid(port, addresses->at[i]);
			has_changed = true;
		}
	}
	return has_changed;
}

enum ibv_mtu mtu_within(unsigned ip_mtu)
{
	enum ibv_mtu mtu = IBV_MTU_4096;

	while (mtu > IBV_MTU_256 && (1U << mtu_shift_of(mtu)) + ROCE_OVERHEAD > ip_mtu)
		mtu--;
	return mtu;
}

struct port_change port_follow_interface(struct port *port)
{
	struct port_change change = { 0 };
	struct address_list addresses;
	struct interface_state state;

	if (!interface_get_state(port->ifindex, &state) ||
	    !interface_list_addresses(port->ifindex, &addresses)) {
		change.shortage = shortage_in_errno();
		log_line("cannot read the state of interface %u: %m", port->ifindex);
		return change;
	}
	change.has_new_gids = follow_addresses(port, &addresses);
	change.has_new_state = state.is_up != was_up[port - ports];
	was_up[port - ports] = state.is_up;
	if (change.has_new_state)
		port->state = state.is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
	port->mtu = mtu_within(state.mtu);
	return change;
}

/* The GUID is the EUI-64 of the MAC address, so that hosts differ. Returns any shortage. */
static int fill_net_port(struct port *port, unsigned device)
{
	struct interface_state state;
	const uint8_t *mac = state.mac;

	port->ifindex = process_settings()->net.indexes[device];
	port->shuns_local_link = !process_settings()->local_link;
	port->state = IBV_PORT_DOWN;
	port->mtu = IBV_MTU_256;
	was_up[device] = false;
	if (!interface_get_state(port->ifindex, &state))
		return shortage_in_errno() ?: port_follow_interface(port).shortage;
	if (mac[0] | mac[3] | mac[4] | mac[5])
		memcpy(&guids[device],
		       (uint8_t[]){ mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4],
				    mac[5] },
		       sizeof(guids[device]));
	return port_follow_interface(port).shortage;
}

void port_join_interface(unsigned device)
{
	ports[device].is_roce = true;
	guids[device] = guid_from_number(device);
	fill_net_port(&ports[device], device);
}

void port_leave_interface(unsigned device)
{
	ports[device].state = IBV_PORT_DOWN;
	ports[device].gid_count = 0;
	memset(ports[device].gids, 0, sizeof(ports[device].gids));
}

static void fill_ports(void)
{
	UNDISTURBED_SCOPE;
	const struct settings *settings = process_settings();
	struct refusal why;
	int shortage = process_check_settings(&why);

	shortage = is_shortage(shortage) ? shortage : 0;
	if (!settings->net.count && !interface_list_addresses(0, &host_addresses)) {
		shortage = shortage_in_errno();
		if (!shortage)
			log_line(
				"cannot list this host's addresses (%m): only 127.0.0.1 has a GID");
	}
	for (unsigned device = 0; device < settings->devices; device++) {
		ports[device] =
			(struct port){ .is_roce = settings->link_layer == LINK_LAYER_ETHERNET };
		guids[device] = guid_from_number(device);
		if (settings->net.count)
			shortage = fill_net_port(&ports[device], device) ?: shortage;
		else
			fill_local_port(&ports[device], device, &host_addresses);
	}
	ports_shortage = shortage;
}

struct port *process_ports(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, fill_ports);
	return ports;
}

int ports_check(struct refusal *why)
{
	static atomic_flag is_retrying = ATOMIC_FLAG_INIT;
	int error;

	process_ports();
	if (ports_shortage && !atomic_flag_test_and_set(&is_retrying)) {
		if (ports_shortage)
			fill_ports();
		atomic_flag_clear(&is_retrying);
	}
	error = ports_shortage;
	return error ? refuse(why, error, "cannot list this host's addresses: %s",
			      strerrordesc_np(error)) :
		       0;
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
	process_ports();
	return device < MAX_DEVICES ? guids[device] : 0;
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

/* The RoCE v2 entry of @gid or, if that is NULL, the first of the given version of IP. */
static bool find_entry(const struct port *port, const union ibv_gid *gid, bool is_ipv4,
		       unsigned *index)
{
	for (*index = 0; *index < port->gid_count; ++*index) {
		const struct gid_entry *entry = &port->gids[*index];

		if (entry->type == IBV_GID_TYPE_ROCE_V2 &&
		    (gid ? gid_equal(&entry->gid, gid) : gid_is_ipv4(&entry->gid) == is_ipv4))
			return true;
	}
	return false;
}

static bool find_on_any_device(const union ibv_gid *gid, bool is_ipv4, unsigned *device,
			       unsigned *gid_index)
{
	for (*device = 0; *device < process_settings()->devices; ++*device) {
		if (find_entry(&ports[*device], gid, is_ipv4, gid_index))
			return true;
	}
	return false;
}

bool device_find_address(const union ibv_gid *address, unsigned *device, unsigned *gid_index)
{
	const struct port *port = process_ports();
	bool is_ipv4 = gid_is_ipv4(address);
	union ibv_gid gid = *address;

	if (port->ifindex)
		return find_on_any_device(address, is_ipv4, device, gid_index) ||
		       (gid_is_loopback(address) &&
			(find_on_any_device(NULL, is_ipv4, device, gid_index) ||
			 find_on_any_device(NULL, !is_ipv4, device, gid_index)));
	*device = *gid_index = 0;
	if (gid_is_ipv4_loopback(address)) {
		uint32_t nth = (uint32_t)be64toh(address->global.interface_id) - INADDR_LOOPBACK;

		if (nth < process_settings()->devices)
			*device = nth;
		gid = gid_of_ipv4(htobe32(INADDR_LOOPBACK + *device));
	} else if (!is_among(host_addresses.at, host_addresses.count, address)) {
		return false;
	}
	return !port->is_roce || find_entry(&port[*device], &gid, is_ipv4, gid_index);
}
