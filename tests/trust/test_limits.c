/* The limits of docs/limits.md that no setting can lower, and that no other suite reaches. */
#include "cm/ids.h"
#include "nic/aperture.h"
#include "trust/names.h"

#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#define PORT_RANGES 441
#define PORTS_IN_RANGE 64

static int error_of(int result)
{
	errno = result;
	return result ? -1 : 0;
}

static int attach(struct ibv_qp *qp, uint16_t group)
{
	union ibv_gid gid = { .raw = { 0xff, 0x0e, [14] = group >> 8, group & 0xff } };

	return error_of(ibv_attach_mcast(qp, &gid, 0));
}

static struct ibv_qp *create_datagram_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp *qp = ibv_create_qp(
		pd, &(struct ibv_qp_init_attr){ NULL, cq, cq, .qp_type = IBV_QPT_UD });

	assert_non_null(qp);
	return qp;
}

static void multicast_ends_where_the_device_says(void **state)
{
	struct ibv_context *context = open_device(0);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	struct ibv_qp *qp = create_datagram_qp(pd, cq);
	struct ibv_device_attr device;

	assert_ok(ibv_query_device(context, &device));
	for (int i = 0; i < device.max_mcast_grp; i++)
		assert_ok(attach(qp, i));
	assert_refused(attach(qp, device.max_mcast_grp), ENOMEM, "max_mcast_grp");
	for (int i = 1; i < device.max_mcast_qp_attach; i++)
		assert_ok(attach(create_datagram_qp(pd, cq), 0));
	assert_refused(attach(create_datagram_qp(pd, cq), 0), ENOMEM, "max_mcast_qp_attach");
	assert_ok(ibv_close_device(context));
}

/* As so many other processes would. */
static void hold_names(int *fds, unsigned count, const char *prefix, bool is_block)
{
	char name[32];

	for (unsigned i = 0; i < count; i++) {
		snprintf(name, sizeof(name), is_block ? "%s%03x" : "%s%u", prefix, i);
		fds[i] = name_listen(name_make(name, 0), SOMAXCONN);
	}
}

static void let_go(const int *fds, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		close(fds[i]);
}

static void a_fabric_runs_out_of_qp_numbers(void **state)
{
	static int fds[QPN_BLOCKS - 1];
	struct ibv_device **devices = ibv_get_device_list(NULL);

	hold_names(fds, ARRAY_SIZE(fds), "qp/", true);
	assert_refused(ibv_open_device(*devices) ? 0 : -1, ENOMEM, "run out of QP numbers");
	let_go(fds, ARRAY_SIZE(fds));
	assert_ok(ibv_close_device(open_device(0)));
	ibv_free_device_list(devices);
}

static void a_fabric_runs_out_of_ephemeral_ports(void **state)
{
	struct rdma_cm_id *id = id_open(client_channel, RDMA_PS_TCP);
	int fds[PORT_RANGES];

	/* The process has one range by now, and this uses that up. */
	for (int i = 0; i < PORTS_IN_RANGE; i++)
		assert_ok(rdma_bind_addr(id_open(client_channel, RDMA_PS_TCP),
					 address("0.0.0.0", 0)));
	hold_names(fds, PORT_RANGES, "cm.range", false);
	assert_refused(rdma_bind_addr(id, address("0.0.0.0", 0)), EADDRNOTAVAIL,
		       "no ephemeral port left");
	let_go(fds, PORT_RANGES);
	assert_ok(rdma_bind_addr(id, address("0.0.0.0", 0)));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(multicast_ends_where_the_device_says),
		cmocka_unit_test(a_fabric_runs_out_of_qp_numbers),
		scenario(a_fabric_runs_out_of_ephemeral_ports),
	};
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	return cmocka_run_group_tests(tests, NULL, NULL);
}
