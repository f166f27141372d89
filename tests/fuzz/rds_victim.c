#include "rds_victim.h"

#define MOST_TURNS 40

struct rds_handshake {
	struct rds_victim *victim;
	union ibv_gid remote;
};

static struct rds_victim *victim_of(struct rds *rds)
{
	return container_of(rds, struct rds_victim, rds);
}

static struct rds_handshake *add_handshake(struct rds_victim *victim, const struct rds_route *route)
{
	victim->handshakes++;
	return exact_copy(&(struct rds_handshake){ victim, route->remote },
			  sizeof(struct rds_handshake));
}

static bool accept_with(struct rds_handshake *handshake, const struct rds_terms *terms)
{
	check(terms->length <= RDS_TERMS_SIZE);
	check_initialised(terms->data, terms->length);
	return true;
}

static struct rds_handshake *connect_to(struct rds *rds, const struct rds_route *route,
					const struct rds_terms *terms, struct rds_session *session)
{
	accept_with(NULL, terms);
	return add_handshake(victim_of(rds), route);
}

static void confirm(struct rds_handshake *handshake)
{
	check(handshake->victim->handshakes);
}

static int qp_attributes(struct rds_handshake *handshake, enum ibv_qp_state state,
			 struct ibv_qp_attr *attributes)
{
	*attributes = sim_qp_attr(handshake->victim->sim.devices, PEER_QPN);
	attributes->qp_state = state;
	attributes->path_mtu = IBV_MTU_4096;
	attributes->ah_attr.grh.dgid = handshake->remote;
	attributes->ah_attr.grh.sgid_index =
		gid_is_ipv4(&handshake->remote) ? SIM_GID_IPV4 : SIM_GID_IPV6;
	return sim_required_attributes(IBV_QPT_RC, state);
}

static void release(struct rds_handshake *handshake)
{
	handshake->victim->handshakes--;
	free(handshake);
}

static void finish(struct rds *rds, struct outgoing *outgoing, int error, const char *reason,
		   int transfer_status)
{
	struct message *message = container_of(outgoing, struct message, outgoing);

	check(message->is_held);
	check(!error || error == ECANCELED || reason);
	message->is_held = false;
	free((void *)outgoing->payload);
	free(message->transfer.data);
}

static bool deliver(struct rds *rds, const struct envelope *envelope, const struct iovec *pieces,
		    unsigned count)
{
	size_t length = 0;

	for (unsigned i = 0; i < count; i++) {
		if (pieces[i].iov_len)
			free(exact_copy(pieces[i].iov_base, pieces[i].iov_len));
		check_initialised(pieces[i].iov_base, pieces[i].iov_len);
		length += pieces[i].iov_len;
	}
	check(length == envelope->length && length <= RDS_MESSAGE_MAX);
	check(envelope->destination_port);
	return !victim_of(rds)->is_full;
}

static const uint64_t *stalled_ports(struct rds *rds, const union ibv_gid *address)
{
	return victim_of(rds)->stalled;
}

static void set_peer_port(struct rds *rds, const union ibv_gid *address, uint16_t port,
			  bool is_stalled)
{
}

static int serve_transfer(struct rds *rds, const struct rds_transfer *transfer)
{
	check(transfer->kind >= TRANSFER_WRITE && transfer->kind <= TRANSFER_COMPARE_SWAP);
	check(transfer->length <= RDS_MESSAGE_MAX);
	check(transfer->kind < TRANSFER_FETCH_ADD || transfer->length == sizeof(uint64_t));
	if (transfer->key)
		return RDS_RDMA_REMOTE_ERROR;
	if (transfer->kind == TRANSFER_WRITE)
		check_initialised(transfer->data, transfer->length);
	if (transfer->length)
		memset(transfer->data, 1, transfer->length);
	return RDS_RDMA_SUCCESS;
}

static enum sim_fate check_sent(struct sim *sim, const struct qp *qp,
				const struct packet_header *header, const void *payload)
{
	check_initialised(payload, header->length);
	return SIM_DROP;
}

static struct rds_config take_config(struct input *input)
{
	return (struct rds_config){
		.mtu = take_one_of(input, 4096, RDS_MTU_MIN, 1000),
		.credits = take_one_of(input, 8, 1, 32),
		.receive_ring = 4,
		.path_timeout_ms = 400,
		.idle_disconnect_ms = take_one_of(input, 60000, 5),
		.orphan_timeout_ms = 1000,
	};
}

void rds_victim_start(struct rds_victim *victim, struct input *input)
{
	static const struct rds_ops ops = { connect_to,	   accept_with,	  confirm, qp_attributes,
					    release,	   finish,	  deliver, stalled_ports,
					    set_peer_port, serve_transfer };
	struct rds_config config = take_config(input);
	struct sim_device *device = victim->sim.devices;

	memset(victim, 0, sizeof(*victim));
	sim_init(&victim->sim,
		 &(struct sim_config){ .device_count = 1, .window = 256, .max_objects = 256 },
		 &(struct sim_hooks){ .sent = check_sent });
	victim->sim.network.now = SECOND;
	victim->route.port = &device->port;
	victim->route.local = device->port.gids[take_rarely(input)].gid;
	victim->route.remote = victim->route.local;
	victim->route.remote.raw[15] += take_one_of(input, 1, -1);
	must_succeed(rds_init(&victim->rds, &device->nic, &ops, &config, &why));
}

void rds_victim_finish(struct rds_victim *victim)
{
	rds_finish(&victim->rds);
	check(!victim->handshakes && !victim->rds.messages_held);
	for (unsigned i = 0; i < MOST_MESSAGES; i++)
		check(!victim->messages[i].is_held);
	sim_finish(&victim->sim);
}

void rds_victim_run(struct rds_victim *victim, uint64_t duration)
{
	uint64_t *now = &victim->sim.network.now, end = *now + duration;

	for (unsigned turn = 0; turn < MOST_TURNS; turn++) {
		rds_poll(&victim->rds, *now);
		sim_settle(&victim->sim);

		uint64_t next = MAX(rds_deadline(&victim->rds), *now);

		if (sim_step(&victim->sim, MIN(next, end)))
			continue;
		if (next > end)
			break;
		*now = next;
	}
	*now = end;
}

void rds_victim_call(struct rds_victim *victim, const struct rds_route *route, const uint8_t *data)
{
	struct rds_handshake *handshake = add_handshake(victim, route);

	if (!rds_take_request(&victim->rds, handshake, route, data))
		release(handshake);
}

static void send_message(struct rds_victim *victim, struct message *message, struct input *input)
{
	uint32_t length = take_one_of(input, 8, 0, 300, 9000);
	enum transfer_kind kind = take_below(input, 8);

	*message = (struct message){ .is_held = true };
	message->outgoing = (struct outgoing){
		.envelope = { victim->route.local, victim->route.remote, 1, take_below(input, 3),
			      length },
		.payload = sim_allocate(length),
		.is_orphan = take_rarely(input),
	};
	if (kind && kind <= TRANSFER_COMPARE_SWAP) {
		length = kind < TRANSFER_FETCH_ADD ? take_one_of(input, 8, 2000) : sizeof(uint64_t);
		message->transfer = (struct rds_transfer){ kind, .length = length,
							   .is_fenced = take_rarely(input),
							   .is_silent = take_rarely(input),
							   .data = sim_allocate(length) };
		message->outgoing.transfer = &message->transfer;
	}
	rds_send(&victim->rds, &message->outgoing);
}

void rds_victim_act(struct rds_victim *victim, struct input *input)
{
	struct message *message = &victim->messages[take_below(input, MOST_MESSAGES)];
	struct rds_config config;

	switch (take_below(input, 8)) {
	case 0 ... 3:
		if (message->is_held)
			rds_cancel(&message->outgoing);
		else
			send_message(victim, message, input);
		break;
	case 4:
		victim->is_full ^= true;
		break;
	case 5:
		memset(victim->stalled, take_below(input, 2),
		       take_one_of(input, 1, sizeof(victim->stalled)));
		rds_stalls_changed(&victim->rds, &victim->route.local);
		break;
	case 6:
		victim->route.port->state = take_rarely(input) ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
		rds_ports_changed(&victim->rds);
		break;
	default:
		config = take_config(input);
		must_succeed(rds_configure(&victim->rds, &config, &why));
	}
}
