/*
 * Who the devices are: names, GUIDs and addresses. Devices are numbered from 0 up to
 * process_settings()->devices, as process_ports() is. Every process in a network namespace that has
 * the same settings gets the same answers. Nothing here needs the engine or its lock.
 */
#pragma once

#include "host/process.h"
#include "wire/ip_address.h"

/* A locally administered OUI, so that no program takes us for hardware whose quirks it knows. */
#define DEVICE_VENDOR_ID 0x027662
#define DEVICE_PART_ID 1
#define DEVICE_FIRMWARE VERBATIM_VERSION

/* Four lanes of 25 Gb/s, as ibv_port_attr encodes them. */
#define PORT_WIDTH_4X 2
#define PORT_SPEED_EDR 32

/* Refuses for as long as a shortage keeps the addresses from being read, and tries again. */
int ports_check(struct refusal *why);

const char *device_name(unsigned device);
/* Of the node, its port and its system image alike. */
__be64 device_guid(unsigned device);

/* What ibv_query_port() answers. */
void device_query_port(unsigned device, struct ibv_port_attr *attr);

/* The largest path MTU whose packets fit in IP datagrams of @ip_mtu bytes. */
enum ibv_mtu mtu_within(unsigned ip_mtu);

struct port_change {
	bool has_new_state, has_new_gids;
	int shortage; /* the errno of one that has kept it from looking */
};

/* Under --net: brings the port's state, MTU and GIDs up to date. This one needs the lock. */
struct port_change port_follow_interface(struct port *port);
/* Likewise, for host_serve_device() and host_leave_device(). */
void port_join_interface(unsigned device);
void port_leave_interface(unsigned device);

/*
 * The device and the GID that stand for an IP address, which is IPv4-mapped if it is IPv4. False if
 * the address is not this host's. The GID is the address itself, with two exceptions: on
 * InfiniBand, and for a loopback address that is in no table, for which 127.0.0.1 stands in or,
 * under --net, the interface's first address.
 */
bool device_find_address(const union ibv_gid *address, unsigned *device, unsigned *gid_index);
