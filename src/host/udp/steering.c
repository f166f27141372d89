#include "host/udp/steering.h"

#include "host/engine.h"
#include "host/process.h"
#include "host/system.h"
#include "host/udp/forward.h"
#include "host/udp/network.h"
#include "host/udp/sockets.h"

#include <linux/filter.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define CALL_INTERVAL (250 * MILLISECOND)
#define SHORTEST_CALL_INTERVAL (50 * MILLISECOND)
/* Steering away from a member that is only slow would reorder its packets. */
#define ANSWER_TIME (100 * MILLISECOND)

struct name {
	char text[sizeof(((struct holder *)NULL)->name)];
};

static const struct port *port_of(const struct steering *steering)
{
	return &process_ports()[steering->device];
}

/* Each member holds this in the registry, followed by its number. */
static struct name name_prefix(const struct steering *steering)
{
	struct name name;

	snprintf(name.text, sizeof(name.text), "net/%u/", port_of(steering)->ifindex);
	return name;
}

static void list_members(struct steering *steering)
{
	struct holder *holders;
	struct refusal why;
	size_t count;

	if (registry_list(name_prefix(steering).text, &holders, &count, &why))
		return;
	steering->member_count = MIN(count, ARRAY_SIZE(steering->members));
	for (unsigned i = 0; i < steering->member_count; i++)
		steering->members[i] = holders[i].member;
	free(holders);
}

static bool was_listed(const struct steering *steering, uint32_t member)
{
	for (unsigned i = 0; i < steering->member_count; i++) {
		if (steering->members[i] == member)
			return true;
	}
	return false;
}

bool steering_has_member(struct steering *steering, uint32_t member)
{
	if (!was_listed(steering, member))
		list_members(steering);
	return was_listed(steering, member);
}

static void set_deadline(struct steering *steering, uint64_t deadline)
{
	struct itimerspec when = { 0 };

	if (deadline != NEVER)
		when.it_value = (struct timespec){ deadline / SECOND, deadline % SECOND };
	steering->deadline = deadline;
	timerfd_settime(steering->timer.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

/* What has no route, such as a MAD, goes to the first of the members that have answered. */
static void attach_filter(const struct steering *steering)
{
	static const struct sock_filter opening[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct control_header, kind)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, CONTROL_ROLL_CALL, 0, 2),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct control_header, number)),
		BPF_STMT(BPF_RET | BPF_A, 0),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct control_header, qpn)),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, QPN_MASK),
		BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, QPN_BLOCK_SHIFT),
	};
	struct sock_filter code[ARRAY_SIZE(opening) + 2 * ARRAY_SIZE(steering->routes) + 1];
	struct sock_fprog program;
	uint32_t first = steering->route_count ? UINT32_MAX : 0;

	/* With its padding, for valgrind. */
	memset(&program, 0, sizeof(program));
	program.len = ARRAY_SIZE(opening);
	program.filter = code;
	memcpy(code, opening, sizeof(opening));
	for (unsigned i = 0; i < steering->route_count; i++) {
		struct route route = steering->routes[i];

		code[program.len++] =
			(struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, route.block, 0, 1);
		code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, route.place);
		first = MIN(first, route.place);
	}
	code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, first);
	if (setsockopt(steering->fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program,
		       sizeof(program)))
		log_line("cannot steer packets (%m); the processes will pass them on, which is "
			 "slower");
}

/* IPv4 if there is any: an IPv6 address is of no use while it is tentative. */
static const union ibv_gid *own_address(const struct port *port)
{
	const union ibv_gid *found = NULL;

	for (unsigned i = 0; i < port->gid_count; i++) {
		const union ibv_gid *gid = &port->gids[i].gid;

		if (gid_is_ipv4(gid))
			return gid;
		if (!found && !gid_is_empty(gid))
			found = gid;
	}
	return found;
}

static void call_roll(struct steering *steering)
{
	struct host *host = steering->network->host;
	const union ibv_gid *address = own_address(port_of(steering));
	struct roll_call call = {
		.header.kind = htobe32(CONTROL_ROLL_CALL),
		.caller = host_member(host),
		.serial = host_random(host),
	};

	list_members(steering);
	steering->serial = call.serial;
	steering->route_count = 0;
	steering->answers_due = steering->member_count;
	steering->called_at = host_now();
	steering->is_calling = steering->member_count > 1;
	if (!steering->is_calling) {
		attach_filter(steering);
		set_deadline(steering, NEVER);
		return;
	}
	for (unsigned place = 0; address && place < steering->member_count; place++) {
		struct socket_route route = { *address, *address, port_of(steering)->ifindex,
					      ROCE_UDP_PORT };

		call.header.number = htobe32(place);
		socket_send(steering->fd, &route, &call, sizeof(call));
	}
	set_deadline(steering, steering->called_at + ANSWER_TIME);
}

static void finish_call(struct steering *steering)
{
	attach_filter(steering);
	steering->is_calling = false;
	set_deadline(steering, steering->called_at + CALL_INTERVAL);
}

static void timer_ready(struct host_watch *watch)
{
	struct steering *steering = container_of(watch, struct steering, timer);

	if (steering->is_calling)
		finish_call(steering);
	else
		call_roll(steering);
}

void steering_note_stray(struct steering *steering)
{
	uint64_t soonest = steering->called_at + SHORTEST_CALL_INTERVAL;

	if (!steering->is_calling && soonest < steering->deadline)
		set_deadline(steering, soonest);
}

void steering_answer_call(struct steering *steering, const struct udp_origin *origin,
			  const struct roll_call *call)
{
	struct host *host = steering->network->host;
	struct roll_answer answer = {
		.serial = call->serial,
		.place = be32toh(call->header.number),
		.block_count = MAX(host->nic.qpn_block_count, 1),
		/* This one is ours even before the engine asks for it. */
		.blocks = { host_member(host) >> QPN_BLOCK_SHIFT },
	};

	for (unsigned i = 1; i < answer.block_count; i++)
		answer.blocks[i] = host->nic.qpn_blocks[i];
	if (call->caller == host_member(host)) {
		steering_take_answer(steering, &answer);
		return;
	}
	parcel_send(steering->network, call->caller & QPN_MASK, PARCEL_ROLL_ANSWER, origin, &answer,
		    sizeof(answer));
	if (!steering->is_calling)
		set_deadline(steering,
			     host_now() + 2 * CALL_INTERVAL + host_random(host) % CALL_INTERVAL);
}

/* A call to a place past the end goes to any socket, so of two answers the lower is the truth. */
static void add_route(struct steering *steering, struct route route)
{
	unsigned i = 0;

	while (i < steering->route_count && steering->routes[i].block != route.block)
		i++;
	if (i < steering->route_count)
		steering->routes[i].place = MIN(steering->routes[i].place, route.place);
	else if (i < ARRAY_SIZE(steering->routes))
		steering->routes[steering->route_count++] = route;
}

void steering_take_answer(struct steering *steering, const struct roll_answer *answer)
{
	if (answer->serial != steering->serial || !steering->answers_due)
		return;
	for (unsigned i = 0; i < MIN(answer->block_count, ARRAY_SIZE(answer->blocks)); i++)
		add_route(steering, (struct route){ answer->blocks[i], answer->place });
	if (!--steering->answers_due || !steering->is_calling)
		finish_call(steering);
}

static void turn_away_callers(struct host_watch *watch)
{
	int fd = name_accept(container_of(watch, struct steering, name)->network->host, watch);

	if (fd >= 0)
		close(fd);
}

/* The RDS node of a run that has just ended is worth waiting for. */
static bool is_other_fabrics(const struct steering *steering, char fabric[FABRIC_NAME_MAX + 1])
{
	char with_node[FABRIC_NAME_MAX + 1];
	uint64_t deadline = 0;

	while (registry_find_other_fabric(name_prefix(steering).text, fabric)) {
		if (!deadline && registry_find_other_fabric(NODE_REGISTRY_NAME, with_node))
			deadline = host_now() + 2 * NODE_INTERFACE_GRACE;
		if (host_now() > deadline)
			return true;
		sleep_for(20 * MILLISECOND);
	}
	return false;
}

/* A packet does not say which fabric it is for, and two would give out the same QP numbers. */
static int hold_name(struct steering *steering, struct refusal *why)
{
	struct host *host = steering->network->host;
	char name[2 * sizeof(struct name)], fabric[FABRIC_NAME_MAX + 1];
	int error;

	snprintf(name, sizeof(name), "%s%x", name_prefix(steering).text, host_member(host));
	steering->name.ready = turn_away_callers;
	error = name_hold(host, name, &steering->name, why);
	if (error || !is_other_fabrics(steering, fabric))
		return error;
	hang_up(host, &steering->name);
	return refuse(why, EADDRINUSE,
		      "UDP port %d on %s is in use by the fabric '%s', and an interface serves one "
		      "fabric at a time",
		      ROCE_UDP_PORT, process_settings()->net.names[steering->device], fabric);
}

static int join_port(struct steering *steering, struct refusal *why)
{
	int error = socket_open_shared(steering->device, &steering->fd, why);

	if (error)
		return error;
	error = udp_attach(&steering->network->host->udp, steering->fd, why);
	if (error)
		close(steering->fd);
	return error;
}

int steering_open(struct steering *steering, struct network *network, unsigned device,
		  struct refusal *why)
{
	int error;

	steering->network = network;
	steering->device = device;
	steering->timer = (struct host_watch){
		above_stdio(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)),
		timer_ready
	};
	error = host_watch_new(network->host, &steering->timer, "create a timer", why);
	if (error)
		return error;
	error = hold_name(steering, why);
	if (error)
		goto close_timer;
	error = join_port(steering, why);
	if (!error) {
		call_roll(steering);
		return 0;
	}
	hang_up(network->host, &steering->name);
close_timer:
	host_unwatch(network->host, &steering->timer);
	return error;
}

void steering_close(struct steering *steering)
{
	struct host *host = steering->network->host;

	hang_up(host, &steering->name);
	host_unwatch(host, &steering->timer);
}
