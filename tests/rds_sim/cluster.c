#include "rds_sim/ledger.h"

#include "nic/qp.h"

#include <stdlib.h>

#define NETWORK_BYTE 12
#define HOST_BYTE 15

const struct rds_config usual_config = {
	.mtu = 8192,
	.credits = 8,
	.receive_ring = 32,
	.path_timeout_ms = 400,
	.idle_disconnect_ms = 60000,
	.orphan_timeout_ms = 60000,
};

struct rds_handshake {
	struct node *node;
	struct cm_connection *connection;
	struct rds_session *session;
};

struct datagram {
	struct path path;
	uint8_t mad[MAD_SIZE];
};

union ibv_gid node_address(const struct node *node, unsigned network)
{
	static const union ibv_gid prefixes[NETWORKS] = { { { [10] = 0xff, 0xff, 192, 0, 2 } },
							  { { [10] = 0xff, 0xff, 198, 51, 100 } } };
	union ibv_gid address = prefixes[network];

	address.raw[HOST_BYTE] = node->index + 1;
	return address;
}

static unsigned network_of(const union ibv_gid *address)
{
	return address->raw[NETWORK_BYTE] != 192;
}

static unsigned host_of(const union ibv_gid *address)
{
	return address->raw[HOST_BYTE] - 1;
}

static bool is_plugged_in(const struct cluster *cluster, const union ibv_gid *address)
{
	const struct node *node = &cluster->nodes[host_of(address)];
	unsigned network = network_of(address);

	return node->is_running && !node->is_cut[network] &&
	       node->ports[network].state == IBV_PORT_ACTIVE;
}

static bool carries(const struct cluster *cluster, const struct path *path)
{
	return network_of(&path->source) == network_of(&path->destination) &&
	       is_plugged_in(cluster, &path->source) && is_plugged_in(cluster, &path->destination);
}

static enum sim_fate judge_packet(struct sim *sim, const struct qp *qp,
				  const struct packet_header *header, const void *payload)
{
	struct cluster *cluster = container_of(sim, struct cluster, sim);

	if (cluster->tamper && header->operation == OP_SEND &&
	    (header->flags & PACKET_ONLY) == PACKET_ONLY)
		cluster->tamper(cluster, qp, (uint8_t *)payload, header->length);
	return carries(cluster, &qp->path) ? SIM_PASS : SIM_DROP;
}

static struct node *node_of_cm(struct cm *cm)
{
	return container_of(cm, struct node, cm);
}

static uint64_t read_clock(struct cm *cm)
{
	return cluster_now(node_of_cm(cm)->cluster);
}

static uint32_t draw_random(struct cm *cm)
{
	return random_next(&node_of_cm(cm)->cluster->sim.random);
}

static void send_mad(struct cm *cm, const struct cm_peer *peer, const uint8_t mad[MAD_SIZE])
{
	struct cluster *cluster = node_of_cm(cm)->cluster;
	struct datagram datagram = { peer->path };

	memcpy(datagram.mad, mad, MAD_SIZE);
	if (carries(cluster, &peer->path))
		network_send(&cluster->management, host_of(&peer->path.destination), &datagram,
			     sizeof(datagram));
}

static struct cm_peer peer_along(struct path path)
{
	return (struct cm_peer){ path, CM_REMOTE_MEMBER | network_of(&path.destination) << 8 |
					       host_of(&path.destination) };
}

static void release(struct rds_handshake *handshake)
{
	cm_release(handshake->connection);
	free(handshake);
}

static struct rds_handshake *add_handshake(struct node *node)
{
	struct rds_handshake *handshake = sim_allocate(sizeof(*handshake));

	handshake->node = node;
	return handshake;
}

static int take_request(struct cm_connection *connection, const struct cm_message *request)
{
	struct node *node = node_of_cm(connection->cm);
	const struct path *path = &connection->peer.path;
	struct rds_route route = { &node->ports[network_of(&path->source)], path->source,
				   path->destination };
	struct rds_handshake *handshake = add_handshake(node);

	handshake->connection = connection;
	connection->owner = handshake;
	handshake->session = rds_take_request(&node->rds, handshake, &route, request->private_data);
	if (!handshake->session)
		release(handshake);
	return CM_REQUEST_TAKEN;
}

static void take_event(struct cm_connection *connection, enum cm_event event,
		       const struct cm_message *message)
{
	struct rds_session *session = ((struct rds_handshake *)connection->owner)->session;

	if (event == CM_EVENT_REPLIED)
		rds_take_reply(session, message->private_data);
	else if (event == CM_EVENT_ESTABLISHED)
		rds_take_confirmation(session);
	else if (event == CM_EVENT_DISCONNECTED)
		rds_take_ending(session, RDS_DISCONNECTED);
	else
		rds_take_ending(session,
				event == CM_EVENT_REJECTED ? RDS_REJECTED : RDS_UNREACHABLE);
}

static struct cm_message message_of(const struct node *node, const struct rds_terms *terms)
{
	struct cm_message message = {
		.kind = CM_REQ,
		.guid = node->index + 1,
		.qpn = terms->qpn,
		.mtu = IBV_MTU_1024,
		.responder_resources = 4,
		.initiator_depth = 4,
		.retry_count = 7,
		.rnr_retry = 7,
	};
	struct rds_connect_data data;

	memcpy(message.private_data, terms->data, terms->length);
	assert_true(rds_connect_data_decode(terms->data, true, &data));
	data.is_verbatim &= !node->cluster->hides_marks;
	rds_connect_data_encode(&data, message.private_data);
	return message;
}

static struct rds_handshake *connect_to(struct rds *rds, const struct rds_route *route,
					const struct rds_terms *terms, struct rds_session *session)
{
	struct node *node = container_of(rds, struct node, rds);
	struct rds_handshake *handshake = add_handshake(node);
	struct cm_message request = message_of(node, terms);
	struct cm_peer peer = peer_along(
		(struct path){ route->local, route->remote, .has_grh = true, .is_roce = true });

	handshake->session = session;
	handshake->connection = cm_connect(&node->cm, &peer, &request, handshake);
	return handshake;
}

static bool accept_with(struct rds_handshake *handshake, const struct rds_terms *terms)
{
	struct cm_message reply = message_of(handshake->node, terms);

	return cm_accept(handshake->connection, &reply);
}

/* The protocol has no more use for the event that the passive side's call would raise. */
static void confirm(struct rds_handshake *handshake)
{
	struct cm_connection *connection = handshake->connection;

	connection->owner = NULL;
	if (!cm_confirm(connection))
		cm_notify_established(connection);
	connection->owner = handshake;
}

static int qp_attributes(struct rds_handshake *handshake, enum ibv_qp_state state,
			 struct ibv_qp_attr *attributes)
{
	int mask = cm_qp_attributes(handshake->connection, state, attributes);

	attributes->port_num = PORT_NUMBER;
	attributes->ah_attr = (struct ibv_ah_attr){
		.grh = { .dgid = handshake->connection->peer.path.destination, .hop_limit = 64 },
		.is_global = true,
		.port_num = PORT_NUMBER,
	};
	return mask;
}

static const uint64_t *stalled_ports(struct rds *rds, const union ibv_gid *address)
{
	return container_of(rds, struct node, rds)->stalled;
}

static void set_bit(uint64_t *map, uint16_t port, bool is_set)
{
	map[port / 64] = (map[port / 64] & ~(UINT64_C(1) << port % 64)) | (uint64_t)is_set
										  << port % 64;
}

static void set_peer_port(struct rds *rds, const union ibv_gid *address, uint16_t port,
			  bool is_stalled)
{
	set_bit(container_of(rds, struct node, rds)->peer_stalled[host_of(address)], port,
		is_stalled);
}

void node_stall(struct node *node, uint16_t port, bool is_stalled)
{
	union ibv_gid address = node_address(node, 0);

	set_bit(node->stalled, port, is_stalled);
	rds_stalls_changed(&node->rds, &address);
}

bool node_sees_stall(const struct node *node, const struct node *peer, uint16_t port)
{
	return node->peer_stalled[peer->index][port / 64] >> port % 64 & 1;
}

void node_start(struct node *node)
{
	static const struct cm_ops cm_ops = { read_clock, draw_random, send_mad, take_request,
					      take_event };
	static const struct rds_ops ops = {
		connect_to,    accept_with,    confirm,	      qp_attributes, release,
		ledger_finish, ledger_deliver, stalled_ports, set_peer_port, ledger_serve_transfer,
	};
	struct cluster *cluster = node->cluster;
	struct refusal why;

	assert_true(cm_init(&node->cm, &cm_ops));
	assert_int_equal(rds_init(&node->rds, &cluster->sim.devices[node->index].nic, &ops,
				  &cluster->config, &why),
			 0);
	node->is_running = true;
}

void node_kill(struct node *node)
{
	node->is_running = false;
	ledger_note_death(node);
	rds_finish(&node->rds);
	cm_free(&node->cm);
	memset(node->stalled, 0, sizeof(node->stalled));
}

void node_set_link(struct node *node, unsigned network, bool is_up)
{
	node->ports[network].state = is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
	rds_ports_changed(&node->rds);
}

struct active_rule *node_add_rule(struct node *node, const char *text)
{
	struct active_rule *rule;
	struct refusal why;

	if (sim_add_rule(&node->cluster->sim.devices[node->index], text, &rule, &why))
		fail_msg("%s: %s", text, why.text);
	return rule;
}

static void take_only_report(void *context, const struct connection_report *report)
{
	struct connection_report *only = context;

	assert_null(only->state);
	*only = *report;
}

struct connection_report node_connection(const struct node *node)
{
	struct connection_report report = { 0 };

	rds_list_connections(&node->rds, take_only_report, &report);
	assert_non_null(report.state);
	return report;
}

static void add_node(struct cluster *cluster, unsigned index)
{
	struct sim_device *device = &cluster->sim.devices[index];
	struct node *node = &cluster->nodes[index];

	node->cluster = cluster;
	node->index = index;
	for (unsigned network = 0; network < NETWORKS; network++) {
		node->ports[network] = device->port;
		node->ports[network].gid_count = 1;
		node->ports[network].gids[0].gid = node_address(node, network);
	}
	device->nic.config.ports = device->injector.ports = node->ports;
	device->nic.config.port_count = NETWORKS;
	node_start(node);
}

struct cluster *cluster_create(const struct sim_config *sim, const struct rds_config *config)
{
	struct cluster *cluster = sim_allocate(sizeof(*cluster));

	cluster->config = *config;
	sim_init(&cluster->sim, sim, &(struct sim_hooks){ .sent = judge_packet });
	network_init(&cluster->management, sim->seed, &sim->conditions);
	cluster->management.now = cluster->sim.network.now = SECOND;
	for (unsigned index = 0; index < sim->device_count; index++)
		add_node(cluster, index);
	return cluster;
}

void cluster_destroy(struct cluster *cluster)
{
	for (struct node *node = cluster->nodes; node < cluster->nodes + SIM_MAX_DEVICES; node++) {
		if (node->is_running)
			node_kill(node);
	}
	ledger_free(cluster);
	network_finish(&cluster->management);
	sim_finish(&cluster->sim);
	free(cluster);
}

static void deliver_mads(struct cluster *cluster)
{
	struct frame *frame;

	while ((frame = network_advance(&cluster->management, cluster_now(cluster)))) {
		const struct datagram *datagram = (const void *)frame->bytes;
		struct cm_peer from = peer_along(path_reversed(&datagram->path));

		if (cluster->nodes[frame->to].is_running)
			cm_receive(&cluster->nodes[frame->to].cm, &from, datagram->mad, MAD_SIZE);
		free(frame);
	}
}

/* Returns when the nodes next have something to do. */
static uint64_t serve_nodes(struct cluster *cluster)
{
	uint64_t next = NEVER;

	deliver_mads(cluster);
	for (struct node *node = cluster->nodes; node < cluster->nodes + SIM_MAX_DEVICES; node++) {
		if (!node->is_running)
			continue;
		cm_expire(&node->cm);
		rds_poll(&node->rds, cluster_now(cluster));
		sim_settle(&cluster->sim);
		next = MIN(next, MIN(cm_deadline(&node->cm), rds_deadline(&node->rds)));
	}
	return MIN(next, network_next_arrival(&cluster->management));
}

void cluster_run(struct cluster *cluster, uint64_t duration)
{
	uint64_t end = cluster_now(cluster) + duration;
	unsigned turns = 0;

	while (cluster_now(cluster) < end) {
		uint64_t before = cluster_now(cluster), next = serve_nodes(cluster);

		next = MAX(MIN(next, end), before);
		if (!sim_step(&cluster->sim, next))
			cluster->sim.network.now = next;
		turns = cluster_now(cluster) == before ? turns + 1 : 0;
		if (turns > 100000)
			fail_msg("a node is spinning");
	}
	serve_nodes(cluster);
}
