#include "example.h"

#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct ibv_context *device;
struct ibv_pd *pd;

static int steps;

void give_up(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: expected %s\n", file, line, condition);
	exit(EXIT_FAILURE);
}

void step(const char *format, ...)
{
	va_list arguments;

	printf("%2d. ", ++steps);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
}

void chapter(const char *title)
{
	printf("%s%s\n", steps ? "\n" : "", title);
	steps = 0;
}

void open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	/* So that our lines and verbatim's come in the order in which things happen. */
	setlinebuf(stdout);
	check(devices && devices[0]);
	device = ibv_open_device(devices[0]);
	check(device);
	ibv_free_device_list(devices);
	pd = ibv_alloc_pd(device);
	check(pd);
}

struct ibv_mr *make_buffer(size_t length, int extra_access)
{
	void *pages =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, pages, length, ALL_ACCESS | extra_access);

	check(mr);
	return mr;
}

struct ibv_cq *make_cq(int size, struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq = ibv_create_cq(device, size, NULL, channel, 0);

	check(cq);
	return cq;
}

struct ibv_qp *make_qp(struct ibv_cq *cq, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.srq = srq,
		.cap = { .max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &attr);

	check(qp);
	return qp;
}

void bring_up(struct ibv_qp *qp, uint32_t peer, uint8_t timeout)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = ALL_ACCESS,
		.ah_attr = { .is_global = 1, .grh.hop_limit = 64, .port_num = 1 },
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer,
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = 18,
		.timeout = timeout,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	check(!ibv_query_gid(device, 1, 0, &attr.ah_attr.grh.dgid));
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		check(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]));
}

void connect_qps(struct ibv_qp *a, struct ibv_qp *b, uint8_t timeout)
{
	bring_up(a, b->qp_num, timeout);
	bring_up(b, a->qp_num, timeout);
}

void reset_qp(struct ibv_qp *qp)
{
	check(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE));
}

enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	check(!ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

struct pair make_pair(uint8_t timeout)
{
	struct pair pair;

	pair.requester = make_qp(make_cq(8, NULL), NULL);
	pair.responder = make_qp(make_cq(8, NULL), NULL);
	connect_qps(pair.requester, pair.responder, timeout);
	return pair;
}

static struct ibv_sge all_of(const struct ibv_mr *buffer)
{
	return buffer ? (struct ibv_sge){ (uintptr_t)buffer->addr, buffer->length, buffer->lkey } :
			(struct ibv_sge){ 0 };
}

void post_receive(struct ibv_qp *qp, uint64_t wr_id, const struct ibv_mr *buffer)
{
	struct ibv_sge sge = all_of(buffer);
	struct ibv_recv_wr wr = { .wr_id = wr_id, .sg_list = &sge, .num_sge = 1 }, *refused;

	check(!ibv_post_recv(qp, &wr, &refused));
}

static void post(struct ibv_qp *qp, struct ibv_send_wr wr, const struct ibv_mr *buffer)
{
	struct ibv_sge sge = all_of(buffer);
	struct ibv_send_wr *refused;

	wr.sg_list = &sge;
	wr.num_sge = 1;
	wr.send_flags = IBV_SEND_SIGNALED;
	check(!ibv_post_send(qp, &wr, &refused));
}

void post_send(struct ibv_qp *qp, uint64_t wr_id, const struct ibv_mr *buffer)
{
	post(qp, (struct ibv_send_wr){ .wr_id = wr_id, .opcode = IBV_WR_SEND }, buffer);
}

void post_fetch(struct ibv_qp *qp, enum ibv_wr_opcode opcode, const struct ibv_mr *buffer,
		const struct ibv_mr *target)
{
	struct ibv_send_wr wr = { .opcode = opcode };

	if (opcode == IBV_WR_RDMA_READ) {
		wr.wr.rdma.remote_addr = (uintptr_t)target->addr;
		wr.wr.rdma.rkey = target->rkey;
	} else {
		wr.wr.atomic.remote_addr = (uintptr_t)target->addr;
		wr.wr.atomic.rkey = target->rkey;
		wr.wr.atomic.compare_add = 1;
	}
	post(qp, wr, buffer);
}

static void wait_a_moment(int *waited_ms)
{
	check(++*waited_ms < PATIENCE_MS);
	usleep(1000);
}

struct ibv_wc await_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	for (int waited_ms = 0; ibv_poll_cq(cq, 1, &wc) != 1;)
		wait_a_moment(&waited_ms);
	return wc;
}

bool is_empty(struct ibv_cq *cq)
{
	return ibv_poll_cq(cq, 1, &(struct ibv_wc){ 0 }) == 0;
}

void await_counter(const char *name, int64_t value)
{
	for (int waited_ms = 0; verbatim_counter(device, name) < value;)
		wait_a_moment(&waited_ms);
}

int checked_rule(int rule)
{
	check(rule > 0);
	return rule;
}

void await_rule(int rule, uint64_t firings)
{
	check(!verbatim_await_rule(rule, firings, PATIENCE_MS));
}

const char *pages_of(const struct ibv_mr *buffer, const struct ibv_mr *source)
{
	static const char zeros[PAGE];
	static char picture[16];
	size_t pages = buffer->length / PAGE;

	check(pages < sizeof(picture));
	for (size_t i = 0; i < pages; i++) {
		const char *page = (char *)buffer->addr + i * PAGE;

		if (!memcmp(page, (char *)source->addr + i * PAGE, PAGE))
			picture[i] = '#';
		else
			picture[i] = memcmp(page, zeros, PAGE) ? '?' : '.';
	}
	picture[pages] = '\0';
	return picture;
}
