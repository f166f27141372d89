#include "host/udp/network.h"

#include "host/engine.h"
#include "host/insist.h"
#include "host/ports.h"
#include "host/system.h"
#include "host/udp/forward.h"
#include "host/udp/sockets.h"

#include <linux/rtnetlink.h>
#include <stdlib.h>

/* Returns the errno of a shortage that has kept it from looking at one, or 0. */
static int follow_interfaces(struct host *host)
{
	int shortage = 0;

	for (unsigned device = 0; device < host->network->device_count; device++) {
		if (!host->network->is_served[device])
			continue;

		struct port *port = &process_ports()[device];
		struct port_change change = port_follow_interface(port);

		if (change.has_new_state)
			host_port_event(host, device,
					port->state == IBV_PORT_ACTIVE ? IBV_EVENT_PORT_ACTIVE :
									 IBV_EVENT_PORT_ERR);
		if (change.has_new_gids)
			host_port_event(host, device, IBV_EVENT_GID_CHANGE);
		shortage = change.shortage ?: shortage;
	}
	return shortage;
}

/* The messages only say when to look, so it does not matter if some were lost. */
static void changes_ready(struct host_watch *watch)
{
	struct host *host = container_of(watch, struct network, changes)->host;
	struct nlmsghdr reminder = { sizeof(reminder), NLMSG_NOOP, NLM_F_ACK };

	while (recv(watch->fd, NULL, 0, 0) >= 0 || errno == ENOBUFS)
		;
	if (!follow_interfaces(host))
		return;
	/* The kernel's answer to this brings us back. */
	INSIST(send(watch->fd, &reminder, sizeof(reminder), 0));
	host->link.is_out_of_descriptors = true;
}

static int watch_changes(struct network *network, struct refusal *why)
{
	struct sockaddr_nl groups = {
		.nl_family = AF_NETLINK,
		.nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR,
	};
	struct host_watch *watch = &network->changes;
	int error;

	watch->fd = above_stdio(
		socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
	watch->ready = changes_ready;
	error = host_watch_new(network->host, watch, "open a netlink socket", why);
	if (!error && bind(watch->fd, (struct sockaddr *)&groups, sizeof(groups))) {
		error = refuse_errno(why, "listen for changes of the interfaces");
		host_unwatch(network->host, watch);
	}
	return error;
}

/* The roll call needs the port's addresses. */
static int serve(struct network *network, unsigned device, struct refusal *why)
{
	int error;

	network->is_served[device] = true;
	errno = follow_interfaces(network->host);
	error = errno ? refuse_errno(why, "read the state of an interface") :
			steering_open(&network->devices[device], network, device, why);
	network->is_served[device] = !error;
	return error;
}

int network_open(struct host *host, struct refusal *why)
{
	unsigned device_count = process_settings()->net.count;
	struct network *network;
	int error;

	if (!device_count)
		return 0;
	network = calloc(1, sizeof(*network));
	if (!network)
		return refuse_out_of_memory(why);
	network->owner = (struct udp_owner){ reception_receive, forward_packet };
	network->host = host;
	error = watch_changes(network, why);
	if (error)
		goto free_network;
	error = reception_open(&network->reception, host, why);
	if (error)
		goto unwatch;
	host->network = network;
	host->link.receive_parcel = parcel_receive;
	network->device_count = device_count;
	error = udp_open(&host->udp, host, &network->owner, why);
	/* The RDS node asks for each, so that one that is taken does not cost it the others. */
	for (unsigned device = 0; !error && !host->has_no_thread && device < device_count; device++)
		error = serve(network, device, why);
	if (error)
		network_close(host);
	return error;
unwatch:
	host_unwatch(host, &network->changes);
free_network:
	free(network);
	return error;
}

void network_close(struct host *host)
{
	struct network *network = host->network;

	if (!network)
		return;
	branches_close_links(host);
	udp_close(&host->udp);
	for (unsigned device = 0; device < network->device_count; device++) {
		if (network->is_served[device])
			steering_close(&network->devices[device]);
	}
	host_unwatch(host, &network->changes);
	reception_close(&network->reception);
	free(network);
	host->network = NULL;
	host->link.receive_parcel = NULL;
}

int host_serve_device(struct host *host, unsigned device, struct refusal *why)
{
	struct network *network = host->network;
	int error;

	if (network->is_served[device])
		return 0;
	network->device_count = host->nic.config.port_count = process_settings()->devices;
	port_join_interface(device);
	memset(&network->devices[device], 0, sizeof(network->devices[device]));
	error = serve(network, device, why);
	if (error)
		port_leave_interface(device);
	return error;
}

void host_leave_device(struct host *host, unsigned device)
{
	struct steering *steering = &host->network->devices[device];

	udp_detach(&host->udp, steering->fd);
	steering_close(steering);
	host->network->is_served[device] = false;
	port_leave_interface(device);
}

/* The engine keeps one list of groups for all its ports. */
int network_change_group(struct nic *nic, const union ibv_gid *group, bool is_member,
			 struct refusal *why)
{
	UNDISTURBED_SCOPE;
	const struct network *network = host_of(nic)->network;

	for (unsigned i = 0; network && i < network->device_count; i++) {
		int error;

		if (socket_set_membership(network->devices[i].fd, process_ports()[i].ifindex, group,
					  is_member) ||
		    !is_member)
			continue;
		error = errno == ENOBUFS ?
				refuse(why, ENOMEM,
				       "the kernel allows a socket no more groups: see "
				       "net.ipv4.igmp_max_memberships and net.core.optmem_max") :
				refuse_errno(why, "join the IP multicast group");
		while (i--)
			socket_set_membership(network->devices[i].fd, process_ports()[i].ifindex,
					      group, false);
		return error;
	}
	return 0;
}
