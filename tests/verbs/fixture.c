/* Sides: their objects, their connection and their process. */
#include "verbs/fixture.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_RD_ATOMIC 4

const struct setup default_setup = {
	.type = IBV_QPT_RC,
	.buffer_size = 1 << 20,
	.mr_access = ACCESS_ALL,
	.qp_access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	.cap = { 64, 64, 4, 4, 64 },
	.mtu = IBV_MTU_1024,
	.psn = 0xfffff0, /* so that every test crosses the wrap */
	.timeout = 14,
	.retry_cnt = 7,
	.rnr_retry = 7,
	.min_rnr_timer = 12,
};

struct ibv_context *open_device(unsigned index)
{
	int count;
	struct ibv_device **devices = ibv_get_device_list(&count);
	struct ibv_context *context;

	assert_non_null(devices);
	assert_true(index < (unsigned)count);
	context = ibv_open_device(devices[index]);
	assert_non_null(context);
	ibv_free_device_list(devices);
	return context;
}

static void *map_memory(size_t size, int flags)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}

static void create_cq(struct side *side)
{
	uint32_t size = side->setup.cap.max_send_wr + side->setup.cap.max_recv_wr;
	struct ibv_cq_init_attr_ex attr = {
		.cqe = size,
		.cq_context = side,
		.channel = side->channel,
		.wc_flags = IBV_WC_STANDARD_FLAGS,
	};

	side->cq = side->setup.is_extended ?
			   ibv_cq_ex_to_cq(ibv_create_cq_ex(side->context, &attr)) :
			   ibv_create_cq(side->context, (int)size, side, side->channel, 0);
	assert_non_null(side->cq);
}

static void create_srq(struct side *side)
{
	struct ibv_srq_init_attr_ex attr = {
		.attr = { side->setup.cap.max_recv_wr, side->setup.cap.max_recv_sge },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
		.pd = side->pd,
		.xrcd = side->xrcd,
		.cq = side->cq,
	};

	if (side->xrcd) {
		attr.srq_type = IBV_SRQT_XRC;
		attr.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
	}
	side->srq = ibv_create_srq_ex(side->context, &attr);
	assert_non_null(side->srq);
	if (side->xrcd)
		assert_int_equal(ibv_get_srq_num(side->srq, &side->self.srq_number), 0);
}

static void create_xrc_receiver(struct side *side)
{
	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					     O_CREAT };
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_XRC_RECV,
		.comp_mask = IBV_QP_INIT_ATTR_XRCD,
		.xrcd = ibv_open_xrcd(side->context, &domain),
	};

	assert_non_null(attr.xrcd);
	side->xrcd = attr.xrcd;
	side->receiving_qp = ibv_create_qp_ex(side->context, &attr);
	assert_non_null(side->receiving_qp);
}

static uint64_t operations_of(enum ibv_qp_type type)
{
	uint64_t operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;

	if (type != IBV_QPT_UD)
		operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
			      IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV;
	if (type != IBV_QPT_UD && type != IBV_QPT_UC)
		operations |= IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
			      IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_SEND_WITH_INV;
	return operations;
}

static void create_qp(struct side *side)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = side->cq,
		.recv_cq = side->cq,
		.srq = side->xrcd ? NULL : side->srq,
		.cap = side->setup.cap,
		.qp_type = side->setup.type,
		.comp_mask = IBV_QP_INIT_ATTR_PD |
			     (side->setup.is_extended ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = side->pd,
		.send_ops_flags = operations_of(side->setup.type),
	};

	side->qp = ibv_create_qp_ex(side->context, &attr);
	assert_non_null(side->qp);
	side->setup.cap = attr.cap;
	if (!side->xrcd)
		side->receiving_qp = side->qp;
}

static void move_to_init(const struct side *side, struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.qkey = FIXTURE_QKEY,
		.qp_access_flags = side->setup.qp_access,
	};
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		   (qp->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);

	assert_int_equal(ibv_modify_qp(qp, &attr, mask), 0);
}

static void create_objects(struct side *side, void *unused)
{
	const struct setup *setup = &side->setup;
	struct ibv_port_attr port;

	side->context = open_device(setup->device);
	side->pd = ibv_alloc_pd(side->context);
	assert_non_null(side->pd);
	side->buffer = map_memory(setup->buffer_size, MAP_PRIVATE);
	side->mr = ibv_reg_mr(side->pd, side->buffer, setup->buffer_size, setup->mr_access);
	assert_non_null(side->mr);
	side->channel = ibv_create_comp_channel(side->context);
	assert_non_null(side->channel);
	create_cq(side);
	if (setup->type == IBV_QPT_XRC_SEND)
		create_xrc_receiver(side);
	if (setup->has_srq || side->xrcd)
		create_srq(side);
	create_qp(side);
	move_to_init(side, side->qp);

	assert_int_equal(ibv_query_port(side->context, 1, &port), 0);
	assert_int_equal(ibv_query_gid(side->context, 1, setup->gid_index, &side->self.gid), 0);
	side->self.lid = port.lid;
	side->self.qpn = side->qp->qp_num;
	side->self.receiving_qpn = side->receiving_qp->qp_num;
	side->self.psn = setup->psn;
	side->self.rkey = side->mr->rkey;
	side->self.address = (uintptr_t)side->buffer;
}

static void destroy_objects(struct side *side, void *unused)
{
	if (side->ah)
		assert_int_equal(ibv_destroy_ah(side->ah), 0);
	if (side->qp)
		assert_int_equal(ibv_destroy_qp(side->qp), 0);
	if (side->xrcd)
		assert_int_equal(ibv_destroy_qp(side->receiving_qp), 0);
	if (side->srq)
		assert_int_equal(ibv_destroy_srq(side->srq), 0);
	if (side->xrcd)
		assert_int_equal(ibv_close_xrcd(side->xrcd), 0);
	if (side->cq)
		assert_int_equal(ibv_destroy_cq(side->cq), 0);
	assert_int_equal(ibv_destroy_comp_channel(side->channel), 0);
	if (side->mr)
		assert_int_equal(ibv_dereg_mr(side->mr), 0);
	assert_int_equal(ibv_dealloc_pd(side->pd), 0);
	assert_int_equal(ibv_close_device(side->context), 0);
	munmap(side->buffer, side->setup.buffer_size);
}

/* With a LID the packets have no global header, as is usual on InfiniBand. */
static struct ibv_ah_attr route_to_peer(const struct side *side)
{
	return (struct ibv_ah_attr){
		.grh = { .dgid = side->peer.gid,
			 .sgid_index = side->setup.gid_index,
			 .hop_limit = 64 },
		.dlid = side->peer.lid,
		.is_global = !side->peer.lid,
		.port_num = 1,
	};
}

static void connect_qp(const struct side *side, struct ibv_qp *qp, uint32_t peer_qpn)
{
	const struct setup *setup = &side->setup;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.ah_attr = route_to_peer(side),
		.path_mtu = setup->mtu,
		.dest_qp_num = peer_qpn,
		.rq_psn = side->peer.psn,
		.sq_psn = side->self.psn,
		.max_rd_atomic = MAX_RD_ATOMIC,
		.max_dest_rd_atomic = MAX_RD_ATOMIC,
		.timeout = setup->timeout,
		.retry_cnt = setup->retry_cnt,
		.rnr_retry = setup->rnr_retry,
		.min_rnr_timer = setup->min_rnr_timer,
	};
	int to_rtr = IBV_QP_STATE, to_rts = IBV_QP_STATE | IBV_QP_SQ_PSN;

	if (qp->qp_type != IBV_QPT_UD)
		to_rtr |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	if (qp->qp_type == IBV_QPT_RC || qp->qp_type == IBV_QPT_XRC_RECV)
		to_rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	if (qp->qp_type == IBV_QPT_RC || qp->qp_type == IBV_QPT_XRC_SEND)
		to_rts |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			  IBV_QP_MAX_QP_RD_ATOMIC;
	move_to_init(side, qp);
	assert_int_equal(ibv_modify_qp(qp, &attr, to_rtr), 0);
	attr.qp_state = IBV_QPS_RTS;
	if (qp->qp_type != IBV_QPT_XRC_RECV)
		assert_int_equal(ibv_modify_qp(qp, &attr, to_rts), 0);
}

static void connect_to_peer(struct side *side, void *unused)
{
	struct ibv_ah_attr route = route_to_peer(side);

	connect_qp(side, side->qp, side->peer.receiving_qpn);
	if (side->xrcd)
		connect_qp(side, side->receiving_qp, side->peer.qpn);
	if (side->setup.type == IBV_QPT_UD && !side->ah) {
		side->ah = ibv_create_ah(side->pd, &route);
		assert_non_null(side->ah);
	}
}

void side_connect_to(struct side *side, const struct endpoint *peer)
{
	side->peer = *peer;
	side_run(side, connect_to_peer, NULL, 0);
}

void side_connect(struct side *a, struct side *b)
{
	side_connect_to(a, &b->self);
	side_connect_to(b, &a->self);
}

/* In a child, its side. Its pid would not tell, in a PID namespace of its own. */
static const struct side *served;

static void move_to_host(const char *host)
{
	char path[64];
	int fd;

	snprintf(path, sizeof(path), "/run/netns/%s", host);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	assert_int_equal(setns(fd, CLONE_NEWNET), 0);
	close(fd);
}

/* A task's address means the same in both processes, since one is a fork of the other. */
static _Noreturn void serve(struct side *side, int socket)
{
	side_task *task;

	served = side;
	/* A failed assertion must end the child, not run the remaining tests in it. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getenv("FIXTURE_CHILD_HOST"))
		move_to_host(getenv("FIXTURE_CHILD_HOST"));
	while (read(socket, &task, sizeof(task)) == sizeof(task) && task) {
		task(side, side->argument);
		assert_int_equal(write(socket, "", 1), 1);
	}
	_exit(0);
}

static void send_task(const struct side *side, side_task *task)
{
	assert_int_equal(send(side->socket, &task, sizeof(task), MSG_NOSIGNAL), sizeof(task));
}

static bool lives_here(const struct side *side)
{
	return !side->pid || side == served;
}

void side_start(struct side *side, side_task *task, const void *argument, size_t size)
{
	assert_true(size <= sizeof(side->argument));
	if (size)
		memcpy(side->argument, argument, size);
	if (lives_here(side))
		task(side, side->argument);
	else
		send_task(side, task);
}

void side_finish(struct side *side, void *argument, size_t size)
{
	char done;

	if (!lives_here(side) && read(side->socket, &done, 1) != 1)
		fail_msg("the child has failed");
	if (size)
		memcpy(argument, side->argument, size);
}

/* Tasks may call the side_*() functions, and threads may share a side that is here. */
void side_run(struct side *side, side_task *task, void *argument, size_t size)
{
	if (lives_here(side)) {
		task(side, argument);
		return;
	}
	side_start(side, task, argument, size);
	side_finish(side, argument, size);
}

static struct side *new_side(const struct setup *setup)
{
	struct side *side = map_memory(sizeof(*side) + setup->buffer_size, MAP_SHARED);

	side->setup = *setup;
	return side;
}

struct side *side_open(const struct setup *setup)
{
	struct side *side = new_side(setup);

	create_objects(side, NULL);
	return side;
}

struct side *side_fork(const struct setup *setup)
{
	struct side *side = new_side(setup);
	int sockets[2];
	pid_t pid;

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets), 0);
	pid = fork();
	assert_true(pid >= 0);
	close(sockets[!!pid]);
	if (!pid)
		serve(side, sockets[1]);
	side->pid = pid;
	side->socket = sockets[0];
	side_run(side, create_objects, NULL, 0);
	return side;
}

static int reap(struct side *side)
{
	int status;

	assert_int_equal(waitpid(side->pid, &status, 0), side->pid);
	close(side->socket);
	side->socket = -1;
	return status;
}

void side_kill(struct side *side)
{
	assert_true(side->pid > 0);
	assert_int_equal(kill(side->pid, SIGKILL), 0);
	reap(side);
}

void side_wait_until_stopped(const struct side *side)
{
	int status;

	assert_int_equal(waitpid(side->pid, &status, WUNTRACED), side->pid);
	assert_true(WIFSTOPPED(status));
}

void side_stop(const struct side *side)
{
	assert_int_equal(kill(side->pid, SIGSTOP), 0);
	side_wait_until_stopped(side);
}

void side_continue(const struct side *side)
{
	assert_int_equal(kill(side->pid, SIGCONT), 0);
}

void side_close(struct side *side)
{
	if (side->socket >= 0)
		side_run(side, destroy_objects, NULL, 0);
	if (side->pid && side->socket >= 0) {
		send_task(side, NULL);
		assert_int_equal(reap(side), 0);
	}
	munmap(side, sizeof(*side) + side->setup.buffer_size);
}

struct pair pair_open(const struct setup *setup, bool in_two_processes)
{
	struct side *b = in_two_processes ? side_fork(setup) : side_open(setup);
	struct pair pair = { side_open(setup), b };

	side_connect(pair.a, pair.b);
	return pair;
}

void pair_close(struct pair pair)
{
	side_close(pair.a);
	side_close(pair.b);
}
