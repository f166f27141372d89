/* The library against the stock one that it stands in for, and against the vendors' beside it. */
#include "verbs/suite.h"

#include <dlfcn.h>
#include <infiniband/efadv.h>
#include <infiniband/mlx4dv.h>
#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <stdlib.h>

/* dlopen() would give the preloaded library. */
static void *stock_library(void)
{
	void *stock = dlmopen(LM_ID_BASE, "libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);

	assert_non_null(stock);
	return stock;
}

#define STOCK(function) ((typeof(&(function)))dlsym(stock_library(), #function))

static const char *file_of(const void *address)
{
	Dl_info info;

	assert_true(address && dladdr(address, &info));
	return info.dli_fname;
}

static FILE *run_on(const char *command, const void *address_in_file)
{
	assert_int_equal(setenv("FILE", file_of(address_in_file), 1), 0);
	return popen(command, "r"); /* NOLINT(cert-env33-c) */
}

static void every_public_symbol_is_ours_at_its_version(void **state)
{
	FILE *symbols = run_on("nm -D --defined-only --with-symbol-versions \"$FILE\"",
			       STOCK(ibv_open_device));
	char line[256], name[128], version[64];
	int count = 0;

	while (fgets(line, sizeof(line), symbols)) {
		if (sscanf(line, "%*s T %127[^@]@@%63s", name, version) != 2 ||
		    (strstr(version, "PRIVATE") && strcmp(name, "ibv_query_gid_type") != 0))
			continue;
		void *found = strstr(version, "PRIVATE") ? dlsym(RTLD_DEFAULT, name) :
							   dlvsym(RTLD_DEFAULT, name, version);

		if (!strstr(file_of(found), "libverbatim"))
			fail_msg("%s@%s is left to the stock library", name, version);
		count++;
	}
	assert_int_equal(pclose(symbols), 0);
	assert_true(count >= 75);
}

/* Anything else would be one of our own names, in the way of the program's. */
static void nothing_is_exported_but_what_is_interposed(void **state)
{
	FILE *symbols = run_on("nm -D --defined-only \"$FILE\"", dlsym(RTLD_DEFAULT, "ibv_reg_mr"));
	void *libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
	char line[256], name[128], type;
	int count = 0;

	while (fgets(line, sizeof(line), symbols)) {
		assert_int_equal(sscanf(line, "%*s %c %127[^@\n]", &type, name), 2);
		/* The __x forms of stat() are in glibc at old versions only. */
		if (type != 'A' && !strstr(name, "ibv_") && !strstr(name, "xstat") &&
		    strstr(name, "verbatim_") != name && !dlsym(libc, name))
			fail_msg("%s is exported", name);
		count++;
	}
	assert_int_equal(pclose(symbols), 0);
	assert_true(count >= 94);
}

static void the_stock_library_is_not_needed(void **state)
{
	FILE *needs = run_on("objdump -p \"$FILE\"", dlsym(RTLD_DEFAULT, "ibv_reg_mr"));
	char line[256];
	int count = 0;

	while (fgets(line, sizeof(line), needs)) {
		if (!strstr(line, "NEEDED"))
			continue;
		if (!strstr(line, "libc.so") && !strstr(line, "ld-linux"))
			fail_msg("%s", line);
		count++;
	}
	assert_int_equal(pclose(needs), 0);
	assert_true(count > 0);
}

#define assert_same_name(function, value) \
	assert_string_equal(function(value), STOCK(function)(value))

static void names_and_rates_are_the_stock_ones(void **state)
{
	assert_ptr_not_equal(STOCK(ibv_wc_status_str), dlsym(RTLD_DEFAULT, "ibv_wc_status_str"));
	for (int i = -2; i < 40; i++) {
		assert_same_name(ibv_node_type_str, i);
		assert_same_name(ibv_port_state_str, i);
		assert_same_name(ibv_wc_status_str, i);
		if (i <= IBV_EVENT_WQ_FATAL)
			assert_same_name(ibv_event_type_str, i);
	}
	for (int rate = -1; rate <= IBV_RATE_600_GBPS; rate++) {
		int multiple = ibv_rate_to_mult(rate), mbps = ibv_rate_to_mbps(rate);

		assert_int_equal(multiple, STOCK(ibv_rate_to_mult)(rate));
		assert_int_equal(mbps, STOCK(ibv_rate_to_mbps)(rate));
		assert_int_equal(mult_to_ibv_rate(multiple), STOCK(mult_to_ibv_rate)(multiple));
		assert_int_equal(mbps_to_ibv_rate(mbps), STOCK(mbps_to_ibv_rate)(mbps));
	}
}

static void kernel_structs_are_copied_as_the_stock_library_does(void **state)
{
	static const char *const names[] = { "ibv_copy_ah_attr_from_kern",
					     "ibv_copy_qp_attr_from_kern",
					     "ibv_copy_path_rec_from_kern",
					     "ibv_copy_path_rec_to_kern" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		void (*copy[2])(void *, const void *) = { dlsym(RTLD_DEFAULT, names[i]),
							  dlsym(stock_library(), names[i]) };
		uint64_t from[64], to[2][64] = { 0 };

		fill_pattern(from, sizeof(from), i);
		assert_ptr_not_equal(copy[0], copy[1]);
		copy[0](to[0], from);
		copy[1](to[1], from);
		assert_memory_equal(to[0], to[1], sizeof(to[0]));
	}
}

/* The stock library's own copy of a verb stands for one that a later release adds. */
static void a_verb_that_we_lack_fails_cleanly(void **state)
{
	struct side *side = side_open(&default_setup);

	assert_int_equal(STOCK(ibv_resize_cq)(side->cq, 10), EOPNOTSUPP);
	assert_true(!STOCK(ibv_alloc_pd)(side->context) && errno == EOPNOTSUPP);
	side_close(side);
}

static void vendor_libraries_find_no_device_of_theirs(void **state)
{
	struct ibv_context *context = open_device(0);
	struct mlx4dv_context mlx4 = { 0 };
	struct efadv_device_attr efa;

	assert_false(mlx5dv_is_supported(context->device));
	assert_int_equal(mlx5dv_query_device(context, &(struct mlx5dv_context){ 0 }), EOPNOTSUPP);
	assert_null(mlx5dv_open_device(context->device, &(struct mlx5dv_context_attr){ 0 }));
	assert_int_equal(efadv_query_device(context, &efa, sizeof(efa)), EOPNOTSUPP);
	/* This one checks nothing. */
	mlx4dv_query_device(context, &mlx4);
	assert_int_equal(mlx4.max_inl_recv_sz, 0);
	assert_int_equal(ibv_close_device(context), 0);
}

static void queries_fill_exactly_the_callers_struct(void **state)
{
	struct ibv_context *context = open_device(0);
	const struct verbs_context *verbs = verbs_get_ctx(context);
	_Alignas(8) uint8_t bytes[1024];

	memset(bytes, 0xff, sizeof(bytes));
	assert_int_equal((ibv_query_port)(context, 1, (void *)bytes), 0);
	assert_true(bytes[0] == IBV_PORT_ACTIVE && bytes[48] == 0xff);
	assert_int_equal(verbs->query_port(context, 1, (void *)bytes, 100), 0);
	assert_true(bytes[99] == 0 && bytes[100] == 0xff);
	assert_int_equal(verbs->query_device_ex(context, NULL, (void *)bytes,
						sizeof(struct ibv_device_attr)),
			 0);
	assert_int_equal(bytes[sizeof(struct ibv_device_attr)], 0xff);
	assert_int_equal(verbs->query_device_ex(context, NULL, (void *)bytes, 1000), 0);
	assert_true(bytes[999] == 0 && bytes[1000] == 0xff);
	assert_int_equal(ibv_close_device(context), 0);
}

/* Verbs that are newer than the oldest headers that this builds with. */
static void the_newest_ways_to_register_memory_work(void **state)
{
	void *(*alloc_buf)(struct ibv_pd *, size_t, void **) =
		dlvsym(RTLD_DEFAULT, "ibv_alloc_buf", "IBVERBS_1.17");
	struct ibv_mr *(*reg_buf_mr)(struct ibv_pd *, void *, void *, size_t, int) =
		dlvsym(RTLD_DEFAULT, "ibv_reg_buf_mr", "IBVERBS_1.17");
	void (*free_buf)(void *) = dlvsym(RTLD_DEFAULT, "ibv_free_buf", "IBVERBS_1.17");
	int (*export_buf)(void *) =
		dlvsym(RTLD_DEFAULT, "ibv_export_buf_dmabuf_fd", "IBVERBS_1.18");
	struct ibv_mr *(*reg_mr_ex)(struct ibv_pd *, void *) =
		dlvsym(RTLD_DEFAULT, "ibv_reg_mr_ex", "IBVERBS_1.15");
	struct pair p = pair_open(&default_setup, false);
	void *handle, *memory = alloc_buf(p.a->pd, 100, &handle);
	/* length, access, comp_mask (ADDR), iova, addr */
	uint64_t attr[9] = { 100, ACCESS_ALL, 1 << 1, 0, (uintptr_t)memory };
	struct ibv_mr *mrs[] = { reg_buf_mr(p.a->pd, handle, memory, 100, ACCESS_ALL),
				 reg_mr_ex(p.a->pd, attr) };

	for (size_t i = 0; i < ARRAY_SIZE(mrs); i++) {
		side_fill(p.b, 0, 100, i);
		side_post(p.b, IBV_WR_RDMA_WRITE, 1, SPAN(0, 100), .rkey = mrs[i]->rkey,
			  .remote_offset = (uintptr_t)memory - p.a->self.address);
		side_expect(p.b, 1, IBV_WC_SUCCESS);
		assert_memory_equal(memory, p.b->buffer, 100);
		assert_int_equal(ibv_dereg_mr(mrs[i]), 0);
	}
	assert_true(!reg_buf_mr(p.a->pd, handle, memory, 101, ACCESS_ALL) && errno == EINVAL);
	assert_true(!reg_buf_mr(p.a->pd, handle, p.a->buffer, 1, ACCESS_ALL) && errno == EINVAL);
	assert_true(!reg_buf_mr(p.b->pd, handle, memory, 100, ACCESS_ALL) && errno == EINVAL);
	attr[2] |= 1 << 5; /* BUF */
	attr[8] = (uintptr_t)handle;
	assert_true(!reg_mr_ex(p.b->pd, attr) && errno == EINVAL);
	assert_int_equal(ibv_dereg_mr(reg_mr_ex(p.a->pd, attr)), 0);
	assert_true(export_buf(handle) == -1 && errno == ENODATA);
	free_buf(handle);
	pair_close(p);
}

static void a_parent_domain_may_allow_unprotected_memory(void **state)
{
	struct side *side = side_open(&default_setup);
	struct ibv_parent_domain_init_attr attr = { .pd = side->pd, .comp_mask = 1 << 2 };
	struct ibv_pd *parent = ibv_alloc_parent_domain(side->context, &attr);

	assert_non_null(parent);
	assert_int_equal(ibv_dealloc_pd(parent), 0);
	side_close(side);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_public_symbol_is_ours_at_its_version),
		cmocka_unit_test(nothing_is_exported_but_what_is_interposed),
		cmocka_unit_test(the_stock_library_is_not_needed),
		cmocka_unit_test(names_and_rates_are_the_stock_ones),
		cmocka_unit_test(kernel_structs_are_copied_as_the_stock_library_does),
		cmocka_unit_test(a_verb_that_we_lack_fails_cleanly),
		cmocka_unit_test(vendor_libraries_find_no_device_of_theirs),
		cmocka_unit_test(queries_fill_exactly_the_callers_struct),
		cmocka_unit_test(the_newest_ways_to_register_memory_work),
		cmocka_unit_test(a_parent_domain_may_allow_unprotected_memory),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
