/*
 * An RC connection to each other worker, made by rdma_cm, with SENDs, WRITEs that are read back,
 * and atomics both ways. A connection fails only if its peer is killed, and then it does.
 */
#include "chaos/chaos.h"

#include "base/list.h"

#include <errno.h>
#include <fcntl.h>
#include <rdma/rdma_verbs.h>
#include <sys/mman.h>

#define FIRST_PORT 5000
#define DEPTH 4
#define LONGEST_BITS 17
#define LONGEST (1 << LONGEST_BITS)
/* Eight tries of 2 s each outlast a stop. */
#define ACK_TIMEOUT 19
#define RNR_TIMER 14
#define RECEIVE_ID DEPTH

struct memory {
	uint64_t counter, fetched[DEPTH];
	uint8_t source[DEPTH][LONGEST], target[DEPTH][LONGEST], read_back[DEPTH][LONGEST];
	uint8_t inbox[DEPTH][LONGEST];
};

/* The private data. */
struct hello {
	struct identity from;
	uint32_t to_life, rkey;
	uint64_t address;
};

struct connection {
	struct list link;
	struct hello peer;
	struct rdma_cm_id *id;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct memory *memory;
	bool is_established, is_broken;
	uint64_t posted, completed, received, sent, additions, doomed_since;
	struct request {
		uint32_t length, pattern;
		uint64_t beat;
	} requests[DEPTH];
};

static struct list connections;
static struct rdma_event_channel *events;
static struct ibv_comp_channel *completions;
static struct ibv_pd *pd;
static uint32_t dialled_life[WORKERS];

/* The others poll, once a round. */
static bool waits_for_completions(void)
{
	return (self.worker + self.life) % 2;
}

static union name name_of_worker(unsigned worker)
{
	return name_of(AF_INET, host_of(worker), FIRST_PORT + worker);
}

static struct connection *add_connection(struct rdma_cm_id *id, struct hello peer)
{
	struct connection *connection = malloc(sizeof(*connection));

	must(connection);
	*connection = (struct connection){ .peer = peer, .id = id };
	id->context = connection;
	list_append(&connections, &connection->link);
	board->workers[self.worker].connections++;
	return connection;
}

static void remove_connection(struct connection *connection)
{
	if (connection->id->qp)
		rdma_destroy_qp(connection->id);
	if (connection->memory) {
		must(!ibv_destroy_cq(connection->cq));
		must(!ibv_dereg_mr(connection->mr));
		munmap(connection->memory, sizeof(struct memory));
	}
	must(!rdma_destroy_id(connection->id));
	list_remove(&connection->link);
	free(connection);
	board->workers[self.worker].connections--;
}

static void break_off(struct connection *connection, const char *cause)
{
	require(is_doomed(connection->peer.from) || board->should_end,
		"%s from worker %u, which lives", cause, connection->peer.from.worker);
	connection->is_broken = true;
}

static void post_receive(struct connection *connection, unsigned place)
{
	must(!rdma_post_recv(connection->id, (void *)RECEIVE_ID, connection->memory->inbox[place],
			     LONGEST, connection->mr));
}

/* False if the request has been withdrawn meanwhile. */
static bool equip(struct connection *connection)
{
	struct ibv_qp_init_attr attr = { .cap = { 2 * DEPTH, DEPTH, 1, 1 }, .qp_type = IBV_QPT_RC };

	connection->memory = mmap(NULL, sizeof(struct memory), PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	must(connection->mr =
		     ibv_reg_mr(pd, connection->memory, sizeof(struct memory), ACCESS_ALL));
	must(connection->cq = ibv_create_cq(pd->context, 3 * DEPTH, connection, completions, 0));
	if (waits_for_completions())
		must(!ibv_req_notify_cq(connection->cq, 0));
	attr.send_cq = attr.recv_cq = connection->cq;
	must(!rdma_set_option(connection->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
			      &(uint8_t){ ACK_TIMEOUT }, 1));
	if (rdma_create_qp(connection->id, pd, &attr))
		return false;
	for (unsigned place = 0; place < DEPTH; place++)
		post_receive(connection, place);
	return true;
}

/* @step is rdma_connect() or rdma_accept(). */
static void greet(struct connection *connection,
		  int (*step)(struct rdma_cm_id *, struct rdma_conn_param *))
{
	if (!equip(connection))
		return break_off(connection, strerror(errno));

	struct hello hello = { self, connection->peer.from.life, connection->mr->rkey,
			       (uintptr_t)connection->memory };

	if (step(connection->id,
		 &(struct rdma_conn_param){ &hello, sizeof(hello), DEPTH, DEPTH, .retry_count = 7,
					    .rnr_retry_count = 7 }))
		break_off(connection, strerror(errno));
}

/* Who calls whom changes with each life. */
static void dial_newcomers(void)
{
	for (uint32_t worker = 0; worker < WORKERS; worker++) {
		uint32_t life = board->workers[worker].reachable_life[STREAM_VERBS];
		union name name = name_of_worker(worker);
		struct rdma_cm_id *id;

		if (worker == self.worker || life == dialled_life[worker] ||
		    (life + self.life) % 2 == (worker < self.worker))
			continue;
		dialled_life[worker] = life;
		must(!rdma_create_id(events, &id, NULL, RDMA_PS_TCP));
		add_connection(id, (struct hello){ { worker, life } });
		must(!rdma_resolve_addr(id, NULL, &name.any, PATIENCE_SECONDS * 1000));
	}
}

static void answer(struct rdma_cm_id *id, struct hello hello)
{
	struct connection *connection = add_connection(id, hello);

	if (hello.to_life == self.life)
		greet(connection, rdma_accept);
	else
		connection->is_broken = true;
}

static void hear(const struct rdma_cm_event *event)
{
	struct connection *connection = event->id->context;
	const struct hello *hello = event->param.conn.private_data;

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		must(!rdma_resolve_route(event->id, PATIENCE_SECONDS * 1000));
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		greet(connection, rdma_connect);
		break;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		answer(event->id, *hello);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		if (!connection->peer.address)
			connection->peer = *hello;
		connection->is_established = true;
		/* rdma_cm's 655 ms would be most of the run. This fails if the QP has. */
		ibv_modify_qp(event->id->qp, &(struct ibv_qp_attr){ .min_rnr_timer = RNR_TIMER },
			      IBV_QP_MIN_RNR_TIMER);
		break;
	default:
		break_off(connection, rdma_event_str(event->event));
	}
}

static void post(struct connection *connection, struct ibv_send_wr wr, void *bytes, uint32_t length)
{
	struct ibv_send_wr *bad;

	wr.wr_id = connection->posted % DEPTH;
	wr.sg_list = &(struct ibv_sge){ (uintptr_t)bytes, length, connection->mr->lkey };
	wr.num_sge = 1;
	wr.send_flags = wr.opcode == IBV_WR_RDMA_WRITE ? 0 : IBV_SEND_SIGNALED;
	errno = ibv_post_send(connection->id->qp, &wr, &bad);
	require(!errno, "ibv_post_send: %m");
}

/* Both ends can tell what the nth SEND holds. */
static struct request nth_send(uint64_t n, struct identity from, struct identity to)
{
	struct dice dice = { { n, from.life * WORKERS + from.worker,
			       to.life * WORKERS + to.worker } };
	uint32_t pattern = roll(&dice, INT32_MAX);

	return (struct request){ roll_size(&dice, LONGEST_BITS), pattern };
}

static void post_request(struct connection *connection, struct dice *dice)
{
	unsigned place = connection->posted % DEPTH, kind = roll(dice, 5);
	struct request *request = &connection->requests[place];
	struct memory *ours = connection->memory, *theirs = (void *)connection->peer.address;
	struct ibv_send_wr wr = { .wr.rdma = { (uintptr_t)theirs->target[place],
					       connection->peer.rkey } };

	if (kind == 0) {
		wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
		wr.wr.atomic = (typeof(wr.wr.atomic)){ (uintptr_t)&theirs->counter, 1, 0,
						       connection->peer.rkey };
		post(connection, wr, &ours->fetched[place], sizeof(uint64_t));
	} else if (kind <= 2) {
		*request = nth_send(connection->sent++, self, connection->peer.from);
		fill_pattern(ours->source[place], request->length, request->pattern);
		wr.opcode = IBV_WR_SEND;
		post(connection, wr, ours->source[place], request->length);
	} else {
		request->length = roll_size(dice, LONGEST_BITS);
		request->pattern = roll(dice, INT32_MAX);
		fill_pattern(ours->source[place], request->length, request->pattern);
		wr.opcode = IBV_WR_RDMA_WRITE;
		post(connection, wr, ours->source[place], request->length);
		wr.opcode = IBV_WR_RDMA_READ;
		post(connection, wr, ours->read_back[place], request->length);
	}
	request->beat = board->beat;
	connection->posted++;
}

static void take_message(struct connection *connection, const struct ibv_wc *wc)
{
	unsigned place = connection->received % DEPTH;
	struct request sent = nth_send(connection->received++, connection->peer.from, self);

	require(wc->byte_len == sent.length, "%u bytes came for %u", wc->byte_len, sent.length);
	check_bytes(STREAM_VERBS, connection->memory->inbox[place], sent.length, sent.pattern);
	post_receive(connection, place);
}

static void take_result(struct connection *connection, const struct ibv_wc *wc)
{
	unsigned place = connection->completed++ % DEPTH;
	const struct request *request = &connection->requests[place];
	const struct memory *memory = connection->memory;

	require(wc->wr_id == place, "completions are out of order");
	if (wc->opcode == IBV_WC_RDMA_READ)
		check_bytes(STREAM_VERBS, memory->read_back[place], request->length,
			    request->pattern);
	if (wc->opcode == IBV_WC_FETCH_ADD)
		require(memory->fetched[place] == connection->additions++, "an atomic is wrong");
	if (!is_doomed(connection->peer.from))
		board->workers[self.worker].beats[STREAM_VERBS][connection->peer.from.worker] =
			request->beat;
}

static void take_completions(struct connection *connection)
{
	struct ibv_wc wc;

	while (connection->cq && !connection->is_broken && ibv_poll_cq(connection->cq, 1, &wc)) {
		if (wc.status)
			break_off(connection, ibv_wc_status_str(wc.status));
		else if (wc.wr_id == RECEIVE_ID)
			take_message(connection, &wc);
		else
			take_result(connection, &wc);
	}
}

static void tend(struct connection *connection, struct dice *dice)
{
	if (connection->is_broken)
		return remove_connection(connection);
	if (is_doomed(connection->peer.from)) {
		connection->doomed_since = connection->doomed_since ?: now();
		require(now() - connection->doomed_since < FIXTURE_PATIENCE_SECONDS * SECOND,
			"never told of the death of worker %u in life %u, with a connection %s",
			connection->peer.from.worker, connection->peer.from.life,
			connection->is_established ? "established" : "half made");
	}
	for (unsigned burst = roll_size(dice, 2); burst && connection->is_established; burst--) {
		if (connection->posted - connection->completed < DEPTH)
			post_request(connection, dice);
	}
	if (!waits_for_completions())
		take_completions(connection);
}

static bool wait_for_events(uint64_t end)
{
	struct pollfd fds[] = { { events->fd, POLLIN }, { completions->fd, POLLIN } };
	bool has_time = wait_in_round(fds, ARRAY_SIZE(fds), end);
	struct rdma_cm_event *event;
	struct ibv_cq *cq;
	void *connection;

	while (fds[0].revents && !rdma_get_cm_event(events, &event)) {
		hear(event);
		rdma_ack_cm_event(event);
	}
	while (fds[1].revents && !ibv_get_cq_event(completions, &cq, &connection)) {
		ibv_ack_cq_events(cq, 1);
		must(!ibv_req_notify_cq(cq, 0));
		take_completions(connection);
	}
	return has_time;
}

static struct rdma_cm_id *start_listening(void)
{
	union name name = name_of_worker(self.worker);
	struct rdma_cm_id *listener;

	must(events = rdma_create_event_channel());
	must(!rdma_create_id(events, &listener, NULL, RDMA_PS_TCP));
	must(!rdma_bind_addr(listener, &name.any));
	must(!rdma_listen(listener, 0));
	must(pd = ibv_alloc_pd(listener->verbs));
	must(completions = ibv_create_comp_channel(listener->verbs));
	must(!fcntl(events->fd, F_SETFL, O_NONBLOCK));
	must(!fcntl(completions->fd, F_SETFL, O_NONBLOCK));
	board->workers[self.worker].reachable_life[STREAM_VERBS] = self.life;
	return listener;
}

void stream_verbs(struct dice *dice)
{
	struct rdma_cm_id *listener = start_listening();

	list_init(&connections);
	while (!board->should_end) {
		uint64_t end = begin_round(STREAM_VERBS);

		dial_newcomers();
		list_for_each(node, &connections)
			tend(container_of(node, struct connection, link), dice);
		while (wait_for_events(end))
			;
	}
	list_for_each(node, &connections)
		remove_connection(container_of(node, struct connection, link));
	must(!ibv_destroy_comp_channel(completions));
	must(!ibv_dealloc_pd(pd));
	must(!rdma_destroy_id(listener));
	rdma_destroy_event_channel(events);
}
