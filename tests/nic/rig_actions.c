/* What tests do with the rig's two ends, and what they ask about them. */
#include "rig.h"

void create_pair(enum ibv_qp_type type)
{
	a.qp = make_qp(&a, type);
	if (type == IBV_QPT_XRC_SEND) {
		b.srq = make_srq(&b, (struct srq_attr){ .domain = &b.domain, .cq = b.receive_cq });
		type = IBV_QPT_XRC_RECV;
	}
	b.qp = make_qp(&b, type);
	a.attr.dest_qp_num = b.qp->qpn;
	b.attr.dest_qp_num = a.qp->qpn;
}

void bring_up(struct end *end, enum ibv_qp_state state)
{
	must(sim_bring_up(end->qp, &end->attr, state, &why));
	must(port_resolve_path(&end->device->nic, &end->device->port, "ah_attr", &end->attr.ah_attr,
			       &end->path, &why));
}

void connect_pair(enum ibv_qp_type type)
{
	create_pair(type);
	bring_up(&a, IBV_QPS_RTS);
	bring_up(&b, IBV_QPS_RTS);
}

void move_to(struct end *end, enum ibv_qp_state state)
{
	must(qp_modify(end->qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE, &why));
	sim_settle(&sim);
}

struct ibv_qp_attr query(const struct end *end)
{
	struct ibv_qp_attr attr;

	qp_query(end->qp, &attr);
	return attr;
}

struct ibv_sge piece(const struct end *end, uint32_t offset, uint32_t length)
{
	return (struct ibv_sge){ end->region->key->iova + offset, length, end->region->key->lkey };
}

struct ibv_send_wr *request(struct end *end, enum ibv_wr_opcode opcode, uint32_t length)
{
	static struct ibv_send_wr wr;
	static struct ibv_sge sge;
	const struct key_entry *target = end->peer->region->key;

	sge = piece(end, 0, length);
	wr = (struct ibv_send_wr){ .wr_id = end->next_send_id++,
				   .sg_list = &sge,
				   .num_sge = length > 0,
				   .opcode = opcode,
				   .send_flags = IBV_SEND_SIGNALED,
				   .imm_data = IMMEDIATE };
	if (end->qp->type == IBV_QPT_UD) {
		wr.wr.ud.remote_qpn = end->attr.dest_qp_num;
		wr.wr.ud.remote_qkey = end->peer->attr.qkey;
	} else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.wr.atomic.remote_addr = target->iova;
		wr.wr.atomic.rkey = target->rkey;
		wr.wr.atomic.compare_add = 1;
	} else {
		wr.wr.rdma.remote_addr = target->iova;
		wr.wr.rdma.rkey = target->rkey;
	}
	if (end->qp->type == IBV_QPT_XRC_SEND)
		wr.qp_type.xrc.remote_srqn = end->peer->srq->number;
	return &wr;
}

int try_post(struct end *end, const struct ibv_send_wr *wr)
{
	return qp_post_send(end->qp, wr, end->qp->type == IBV_QPT_UD ? &end->path : NULL, &why);
}

void post(struct end *end, const struct ibv_send_wr *wr)
{
	must(try_post(end, wr));
}

void submit(struct end *end, enum ibv_wr_opcode opcode, uint32_t length)
{
	post(end, request(end, opcode, length));
}

int try_receive(struct end *end, struct ibv_sge *sges, int count)
{
	struct ibv_recv_wr wr = { .wr_id = end->next_receive_id,
				  .sg_list = sges,
				  .num_sge = count };
	int error = end->srq ? srq_post(end->srq, &wr, &why) : qp_post_receive(end->qp, &wr, &why);

	end->next_receive_id += !error;
	return error;
}

void receive(struct end *end, uint32_t length)
{
	struct ibv_sge sge = piece(end, 0, length);

	must(try_receive(end, &sge, length > 0));
}

void run_for(uint64_t duration)
{
	sim_run_for(&sim, duration);
}

void run(void)
{
	run_for(20 * MILLISECOND);
}

void inject(struct end *end, struct packet_header header)
{
	header.transport = end->qp->transport;
	header.dest_qpn = end->qp->qpn;
	assert_true(nic_receive(&end->device->nic, &header, end->peer->memory, &end->peer->path));
	run_for(10 * LATENCY);
}

struct packet_header aimed_at(const struct end *end, struct packet_header header)
{
	header.address += end->region->key->iova;
	header.rkey = end->region->key->rkey;
	return header;
}

struct packet_header acknowledgement(uint8_t syndrome, uint32_t psn)
{
	return (struct packet_header){ OP_ACK, PACKET_ONLY, .syndrome = syndrome, .psn = psn };
}

unsigned count_packets(const struct end *end, enum operation operation)
{
	unsigned count = 0;

	assert_true(end->sent_count <= MAX_LOGGED);
	for (unsigned i = 0; i < end->sent_count; i++)
		count += end->sent[i].header.operation == operation;
	return count;
}

unsigned count_acknowledgements(const struct end *end, uint8_t syndrome)
{
	unsigned count = 0;

	assert_true(end->sent_count <= MAX_LOGGED);
	for (unsigned i = 0; i < end->sent_count; i++)
		count += end->sent[i].header.operation == OP_ACK &&
			 end->sent[i].header.syndrome == syndrome;
	return count;
}

const struct packet_header *last_sent(const struct end *end)
{
	assert_true(end->sent_count);
	return &end->sent[(end->sent_count - 1) % MAX_LOGGED].header;
}

uint64_t count_events(const struct end *end, enum event_kind kind)
{
	return end->device->port.counters.events[kind];
}

uint64_t *word(const struct end *end, uint32_t offset)
{
	return (uint64_t *)(end->memory + offset);
}

struct ibv_wc poll_expecting(struct cq *cq, uint64_t wr_id, enum ibv_wc_status status,
			     const char *file, int line)
{
	struct ibv_wc wc = { 0 };

	_assert_true(cq_poll(cq, 1, &wc), "no completion", file, line);
	_assert_int_equal(wc.status, status, file, line);
	_assert_int_equal(wc.wr_id, wr_id, file, line);
	return wc;
}
