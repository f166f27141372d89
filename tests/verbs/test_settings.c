/*
 * What each setting does to the device. Settings are read once, so each test runs in a process of
 * its own: this program again, with the test's variables set and its name as the argument.
 */
#include "verbs/suite.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdlib.h>
#include <sys/wait.h>

static void expect_gid(struct ibv_context *context, uint32_t index, const char *address,
		       enum ibv_gid_type type)
{
	char text[INET6_ADDRSTRLEN];
	struct ibv_gid_entry entry;

	assert_int_equal(ibv_query_gid_ex(context, 1, index, &entry, 0), 0);
	assert_string_equal(inet_ntop(AF_INET6, &entry.gid, text, sizeof(text)), address);
	assert_int_equal(entry.gid_type, type);
}

/* The addresses are those that the script in-namespace sets up. */
static void by_default_every_local_address_has_a_gid(void **state)
{
	static const struct {
		const char *address, *interface;
	} table[] = {
		{ "::ffff:127.0.0.1", "lo" },
		{ "::ffff:198.51.100.1", "far" },
		{ "::ffff:192.0.2.1", "near" },
		{ "::ffff:192.0.2.9", "near" },
		{ "::1", "lo" },
		{ "2001:db8:1::1", "near" },
	};
	struct ibv_context *context = open_device(0);
	struct ibv_gid_entry gids[ARRAY_SIZE(table)];

	assert_string_equal(ibv_get_device_name(context->device), "verbatim0");
	assert_int_equal(ibv_query_gid_table(context, gids, ARRAY_SIZE(gids), 0),
			 ARRAY_SIZE(table));
	for (unsigned i = 0; i < ARRAY_SIZE(table); i++) {
		struct pair p = pair_open(SETUP(setup.gid_index = i), true);

		expect_gid(context, i, table[i].address, IBV_GID_TYPE_ROCE_V2);
		assert_int_equal(gids[i].ndev_ifindex, if_nametoindex(table[i].interface));
		exchange(p.a, p.b, 100);
		pair_close(p);
	}
	assert_int_equal(ibv_query_gid_ex(context, 1, ARRAY_SIZE(table), gids, 0), ENODATA);
}

static void several_devices_reach_one_another(void **state)
{
	static const char *const names[] = { "rail8", "rail9", "rail10", "rail11" };
	struct ibv_device **again = ibv_get_device_list(NULL);
	int count;
	struct ibv_device **devices = ibv_get_device_list(&count);

	assert_int_equal(count, 4);
	assert_null(devices[4]);
	for (unsigned i = 0; i < 4; i++) {
		unsigned next = (i + 1) % 4;
		struct pair p = { side_open(SETUP(setup.device = i)),
				  (i % 2 ? side_fork : side_open)(SETUP(setup.device = next)) };

		assert_ptr_equal(devices[i], again[i]);
		assert_string_equal(ibv_get_device_name(devices[i]), names[i]);
		assert_true(ibv_get_device_guid(devices[i]) != ibv_get_device_guid(devices[next]));
		assert_memory_not_equal(&p.a->self.gid, &p.b->self.gid, sizeof(union ibv_gid));
		side_connect(p.a, p.b);
		exchange(p.a, p.b, 10000);
		exchange(p.b, p.a, 10000);
		pair_close(p);
	}
}

static void each_qp_leaves_a_group_by_the_lid_that_it_joined_with(void **state)
{
	struct pair p = pair_open(SETUP(setup.type = IBV_QPT_UD), false);
	union ibv_gid group = { .raw = { 0xff, 0x12 } };

	assert_int_equal(ibv_attach_mcast(p.a->qp, &group, 0xc001), 0);
	assert_int_equal(ibv_attach_mcast(p.b->qp, &group, 0xc002), 0);
	assert_refused(ibv_detach_mcast(p.b->qp, &group, 0xc001) == EINVAL, EINVAL,
		       "attached with");
	assert_int_equal(ibv_detach_mcast(p.b->qp, &group, 0xc002), 0);
	assert_int_equal(ibv_detach_mcast(p.a->qp, &group, 0xc001), 0);
	pair_close(p);
}

static void infiniband_needs_only_lids(void **state)
{
	struct pair p = { side_open(&default_setup), side_fork(SETUP(setup.device = 1)) };
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(p.a->context, 1, &port), 0);
	assert_int_equal(port.link_layer, IBV_LINK_LAYER_INFINIBAND);
	assert_true(p.a->self.lid == 1 && p.b->self.lid == 2);
	expect_gid(p.a->context, 0, "fe80::276:62ff:fe00:1", IBV_GID_TYPE_IB);
	p.a->self.gid = p.b->self.gid = (union ibv_gid){ 0 };
	side_connect(p.a, p.b);
	exchange(p.a, p.b, 10000);
	pair_close(p);
}

static void the_connectx_layout_has_ipv4_at_index_3(void **state)
{
	struct pair p = pair_open(SETUP(setup.gid_index = 3), true);

	assert_string_equal(ibv_get_device_name(p.a->context->device), "mlx5_0");
	expect_gid(p.a->context, 0, "fe80::276:62ff:fe00:1", IBV_GID_TYPE_ROCE_V1);
	expect_gid(p.a->context, 1, "fe80::276:62ff:fe00:1", IBV_GID_TYPE_ROCE_V2);
	expect_gid(p.a->context, 2, "::ffff:127.0.0.1", IBV_GID_TYPE_ROCE_V1);
	expect_gid(p.a->context, 3, "::ffff:127.0.0.1", IBV_GID_TYPE_ROCE_V2);
	exchange(p.a, p.b, 10000);
	pair_close(p);
}

static void lowered_limits_are_reported_and_enforced(void **state)
{
	struct pair p = pair_open(&default_setup, false);
	struct ibv_qp_init_attr attr = { NULL, p.a->cq, p.a->cq, .qp_type = IBV_QPT_RC };
	struct ibv_device_attr device;
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_device(p.a->context, &device), 0);
	assert_int_equal(ibv_query_port(p.a->context, 1, &port), 0);
	assert_true(device.max_qp == 3 && device.max_qp_wr == 100 && device.max_sge == 4 &&
		    device.max_cqe == 200 && device.max_mr == 2 && port.max_msg_sz == 8192);

	attr.cap = (struct ibv_qp_cap){ .max_send_wr = 101 };
	assert_refused(!ibv_create_qp(p.a->pd, &attr), EINVAL, "max_send_wr");
	attr.cap = (struct ibv_qp_cap){ .max_recv_sge = 5 };
	assert_refused(!ibv_create_qp(p.a->pd, &attr), EINVAL, "max_recv_sge");
	attr.cap = (struct ibv_qp_cap){ .max_inline_data = 97 };
	assert_refused(!ibv_create_qp(p.a->pd, &attr), EINVAL, "max_inline_data");
	attr.cap = (struct ibv_qp_cap){ 100, 100, 4, 4, 96 };
	assert_non_null(ibv_create_qp(p.a->pd, &attr));
	assert_refused(!ibv_create_qp(p.a->pd, &attr), ENOMEM, "max_qp");
	assert_refused(!ibv_create_cq(p.a->context, 201, NULL, NULL, 0), EINVAL, "max_cqe");
	assert_refused(!ibv_reg_mr(p.a->pd, &attr, 1, 0), ENOMEM, "max_mr");
	exchange(p.a, p.b, 8192);
	side_post(p.a, IBV_WR_RDMA_WRITE, 1, SPAN(0, 8193));
	side_expect(p.a, 1, IBV_WC_LOC_LEN_ERR);
}

static void write_through_lkey(enum ibv_wc_status status)
{
	struct pair p = pair_open(&default_setup, true);

	side_post(p.b, IBV_WR_RDMA_WRITE, 1, SPAN(0, 8));
	side_expect(p.b, 1, IBV_WC_SUCCESS);
	side_post(p.b, IBV_WR_RDMA_WRITE, 2, SPAN(0, 8), .rkey = p.a->mr->lkey);
	side_expect(p.b, 2, status);
	pair_close(p);
}

static void by_default_an_lkey_passes_for_an_rkey(void **state)
{
	write_through_lkey(IBV_WC_SUCCESS);
}

static void distinct_keys_catch_an_lkey_that_is_handed_out(void **state)
{
	write_through_lkey(IBV_WC_REM_ACCESS_ERR);
}

static void quiet_silences_refusals_and_error_completions(void **state)
{
	struct pair p = pair_open(&default_setup, false);
	int error;

	capture_begin();
	error = ibv_dealloc_pd(p.a->pd);
	side_post(p.a, IBV_WR_RDMA_WRITE, 1, SPAN(0, 8), .rkey = 0xdeadbeef);
	side_wait(p.a);
	assert_string_equal(capture_end(), "");
	assert_int_equal(error, EBUSY);
}

static void a_bad_setting_leaves_no_device(void **state)
{
	int count = -1;

	assert_refused(!ibv_get_device_list(&count), EINVAL, "max-qp");
	assert_int_equal(count, 0);
}

static const struct scenario {
	struct CMUnitTest test;
	const char *variable;
} scenarios[] = {
	{ cmocka_unit_test(by_default_every_local_address_has_a_gid), "VERBATIM_SET=" },
	{ cmocka_unit_test(several_devices_reach_one_another),
	  "VERBATIM_SET=devices=4,device-name=rail8" },
	{ cmocka_unit_test(each_qp_leaves_a_group_by_the_lid_that_it_joined_with),
	  "VERBATIM_SET=link-layer=infiniband" },
	{ cmocka_unit_test(infiniband_needs_only_lids),
	  "VERBATIM_SET=link-layer=infiniband,devices=2" },
	{ cmocka_unit_test(the_connectx_layout_has_ipv4_at_index_3),
	  "VERBATIM_SET=gid-layout=connectx,device-name=mlx5_0" },
	{ cmocka_unit_test(lowered_limits_are_reported_and_enforced),
	  "VERBATIM_SET=max-qp=3,max-qp-wr=100,max-sge=4,max-inline=96,max-cqe=200,max-mr=2,"
	  "max-message=8192" },
	{ cmocka_unit_test(by_default_an_lkey_passes_for_an_rkey), "VERBATIM_SET=" },
	{ cmocka_unit_test(distinct_keys_catch_an_lkey_that_is_handed_out),
	  "VERBATIM_SET=distinct-keys=on" },
	{ cmocka_unit_test(quiet_silences_refusals_and_error_completions), "VERBATIM_QUIET=on" },
	{ cmocka_unit_test(a_bad_setting_leaves_no_device), "VERBATIM_SET=max-qp=many" },
};

static bool passes_in_own_process(const char *program, const struct scenario *scenario)
{
	int status;

	if (!fork()) {
		putenv((char *)scenario->variable);
		execl("/proc/self/exe", program, scenario->test.name, NULL);
		_exit(127);
	}
	return wait(&status) > 0 && status == 0;
}

int main(int argc, char **argv)
{
	int failures = 0;

	for (size_t i = 0; i < ARRAY_SIZE(scenarios); i++) {
		const struct CMUnitTest tests[] = { scenarios[i].test };

		if (argc == 1)
			failures += !passes_in_own_process(argv[0], &scenarios[i]);
		else if (!strcmp(argv[1], tests->name))
			return cmocka_run_group_tests(tests, NULL, NULL);
	}
	return argc == 1 ? failures : EXIT_FAILURE;
}
