/* The node's network half: the protocol on this process's engine, which the node's loop drives. */
#include "host/process.h"
#include "host/registry.h"
#include "node/network/exports.h"
#include "node/network/handshake.h"
#include "node/seam.h"

#include <net/if.h>
#include <stdio.h>

#define GOODBYE_PATIENCE (100 * MILLISECOND)

struct interface {
	char name[IF_NAMESIZE];
	unsigned users;
	uint64_t leave_at; /* once it has no users, and then NEVER again */
	struct port_listener listener;
};

static struct {
	struct host *host;
	const struct node_config *config;
	struct handshakes handshakes;
	struct rds rds;
	bool is_running, have_ports_changed, has_skipped_engine;
	struct interface interfaces[MAX_DEVICES]; /* by device */
	uint64_t next_leave;
} self = { .next_leave = NEVER };

static struct rds_handshake *op_connect(struct rds *rds, const struct rds_route *route,
					const struct rds_terms *terms, struct rds_session *session)
{
	return handshake_connect(&self.handshakes, route, terms, session);
}

static void op_finish(struct rds *rds, struct outgoing *message, int error, const char *reason,
		      int transfer_status)
{
	sockets_finish(message, error, reason, transfer_status);
}

static bool op_deliver(struct rds *rds, const struct envelope *envelope, const struct iovec *pieces,
		       unsigned count)
{
	return sockets_deliver(envelope, pieces, count);
}

static const uint64_t *op_stalled_ports(struct rds *rds, const union ibv_gid *address)
{
	return sockets_stalled_ports(address);
}

static void op_set_peer_port(struct rds *rds, const union ibv_gid *address, uint16_t port,
			     bool is_stalled)
{
	sockets_set_peer_port(address, port, is_stalled);
}

static int op_serve_transfer(struct rds *rds, const struct rds_transfer *transfer)
{
	return sockets_serve_transfer(transfer);
}

static const struct rds_ops ops = {
	.connect = op_connect,
	.accept = handshake_accept,
	.confirm = handshake_confirm,
	.qp_attributes = handshake_qp_attributes,
	.release = handshake_release,
	.finish = op_finish,
	.deliver = op_deliver,
	.stalled_ports = op_stalled_ports,
	.set_peer_port = op_set_peer_port,
	.serve_transfer = op_serve_transfer,
};

static struct rds_config protocol_config(void)
{
	const struct node_config *config = self.config;

	return (struct rds_config){
		.mtu = config->mtu,
		.credits = config->credits,
		.receive_ring = config->receive_ring,
		.path_timeout_ms = config->path_timeout_ms,
		.idle_disconnect_ms = config->idle_disconnect_ms,
		.orphan_timeout_ms = config->orphan_timeout_ms,
	};
}

static void enter(void)
{
	cm_service_enter(self.handshakes.service);
}

static void leave(void)
{
	cm_service_leave(self.handshakes.service);
}

static int start_engine(struct refusal *why)
{
	int error = host_forgo_thread(why) ?: cm_service_start(&self.handshakes.service, why);

	if (!error)
		self.host = self.handshakes.service->host;
	return error;
}

static int start_protocol(struct refusal *why)
{
	struct rds_config config = protocol_config();
	struct nic *nic = host_enter(self.host);
	int error = rds_init(&self.rds, nic, &ops, &config, why);

	self.handshakes.rds = &self.rds;
	if (!error) {
		error = handshakes_listen(&self.handshakes, why);
		if (error)
			rds_finish(&self.rds);
	}
	self.is_running = !error;
	leave();
	return error;
}

static void hear_port(struct port_listener *listener, enum ibv_event_type type)
{
	self.have_ports_changed = true;
}

static int serve(unsigned device, struct refusal *why)
{
	struct interface *interface = &self.interfaces[device];
	int error;

	enter();
	error = host_serve_device(self.host, device, why);
	if (!error && !interface->listener.hear) {
		interface->listener = (struct port_listener){ .device = device, .hear = hear_port };
		host_add_port_listener(self.host, &interface->listener);
	}
	self.have_ports_changed = true;
	leave();
	return error;
}

int network_use_interface(const char *name, const struct node_config *config, struct refusal *why)
{
	struct interface *interface;
	unsigned device;
	int error = process_add_interface(name, &device, why);

	self.config = config;
	if (!error && !self.host)
		error = start_engine(why);
	if (!error && !self.is_running)
		error = start_protocol(why);
	if (error)
		return error;
	interface = &self.interfaces[device];
	error = interface->users ? 0 : serve(device, why);
	if (error)
		return error;
	snprintf(interface->name, sizeof(interface->name), "%s", name);
	interface->users++;
	interface->leave_at = NEVER;
	return 0;
}

static void leave_later(struct interface *interface, uint64_t now)
{
	interface->leave_at =
		now + MIN(self.config->node_idle_ms * MILLISECOND, NODE_INTERFACE_GRACE);
	self.next_leave = MIN(self.next_leave, interface->leave_at);
}

void network_leave_interface(const char *name)
{
	for (unsigned device = 0; device < MAX_DEVICES; device++) {
		struct interface *interface = &self.interfaces[device];

		if (interface->users && !strcmp(interface->name, name)) {
			if (!--interface->users)
				leave_later(interface, host_now());
			return;
		}
	}
}

/* Not while closed sockets' messages may need it. Its sessions say goodbye before it closes. */
static COLD void leave_unused_interfaces(uint64_t now)
{
	self.next_leave = NEVER;
	for (unsigned device = 0; device < MAX_DEVICES; device++) {
		struct interface *interface = &self.interfaces[device];
		struct port *port = &process_ports()[device];

		if (!interface->listener.hear || now < interface->leave_at) {
			self.next_leave = MIN(self.next_leave, interface->leave_at ?: NEVER);
		} else if (rds_needs_port(&self.rds, port)) {
			leave_later(interface, now);
		} else {
			interface->leave_at = NEVER;
			port->state = IBV_PORT_DOWN;
			rds_ports_changed(&self.rds);
			host_leave_device(self.host, device);
		}
	}
}

void network_send(struct outgoing *message)
{
	rds_send(&self.rds, message);
}

void network_cancel(struct outgoing *message)
{
	enter();
	rds_cancel(message);
	leave();
}

void network_stalls_changed(const union ibv_gid *address)
{
	rds_stalls_changed(&self.rds, address);
}

void network_config_changed(void)
{
	struct rds_config config = protocol_config();
	struct refusal why;

	enter();
	if (rds_configure(&self.rds, &config, &why))
		log_line("rds: the connections keep their old configuration: %s", why.text);
	leave();
}

int network_open_key(uint64_t length, uint32_t *key, struct refusal *why)
{
	int error;

	enter();
	exports_sweep();
	error = export_open(self.rds.pd, length, key, why);
	leave();
	return error;
}

void network_close_key(uint32_t key)
{
	export_close(self.rds.pd, key);
}

static bool poll_engine(uint64_t now)
{
	exports_sweep();
	host_poll(self.host, self.rds.queues.cq);
	host_do_chores(self.host, now);
	if (unlikely(self.have_ports_changed))
		rds_ports_changed(&self.rds);
	self.have_ports_changed = false;
	if (unlikely(now >= self.next_leave))
		leave_unused_interfaces(now);
	return handshakes_report(&self.handshakes);
}

/* What sockets have sent leaves before the engine is polled, so that an RC ACK can ride with it. */
bool network_poll(uint64_t now)
{
	bool has_worked;

	enter();
	has_worked = rds_poll(&self.rds, now);
	self.has_skipped_engine = has_worked && !self.has_skipped_engine;
	if (!self.has_skipped_engine) {
		has_worked |= poll_engine(now);
		has_worked |= rds_poll(&self.rds, now);
	}
	leave();
	return has_worked;
}

uint64_t network_prepare_to_sleep(int *fd)
{
	uint64_t deadline;

	enter();
	deadline = host_prepare_to_sleep(self.host, fd);
	leave();
	if (self.have_ports_changed || !list_is_empty(&self.handshakes.tidings))
		return 0;
	return MIN(MIN(deadline, rds_deadline(&self.rds)), self.next_leave);
}

void network_sweep(void)
{
	enter();
	rds_disown(&self.rds, sockets_are_bound_to);
	leave();
}

bool network_is_idle(void)
{
	return rds_is_idle(&self.rds);
}

void network_stop_listening(void)
{
	if (!self.is_running)
		return;
	enter();
	handshakes_report(&self.handshakes);
	handshakes_stop_listening(&self.handshakes);
	leave();
}

void network_stop(void)
{
	uint64_t now = host_now(), end = now + GOODBYE_PATIENCE;

	for (; now < end && !rds_is_idle(&self.rds); now = host_now())
		network_poll(now);
	enter();
	handshakes_report(&self.handshakes);
	rds_finish(&self.rds);
	leave();
}

void network_list_connections(void (*visit)(void *context, const struct connection_report *report),
			      void *context)
{
	rds_list_connections(&self.rds, visit, context);
}

void network_list_counters(void (*visit)(void *context, const char *name, uint64_t value),
			   void *context)
{
	for (unsigned counter = 0; counter < RDS_COUNTERS; counter++)
		visit(context, rds_counter_names[counter], self.rds.counters[counter]);
}
