/* A program that is not linked against libibverbs, and loads it as NCCL and brpc do. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define LOAD(library, function, version) \
	((__typeof__(&(function)))must_exist(dlvsym(library, #function, version)))

static void *must_exist(void *pointer)
{
	assert_non_null(pointer);
	return pointer;
}

static void use_device_through(const char *name)
{
	void *library = must_exist(dlopen(name, RTLD_NOW));
	struct ibv_device **devices = LOAD(library, ibv_get_device_list, "IBVERBS_1.1")(NULL);
	struct ibv_context *context;

	assert_non_null(devices);
	assert_string_equal(LOAD(library, ibv_get_device_name, "IBVERBS_1.1")(devices[0]),
			    "verbatim0");
	context = must_exist(LOAD(library, ibv_open_device, "IBVERBS_1.1")(devices[0]));
	assert_int_equal(LOAD(library, ibv_close_device, "IBVERBS_1.1")(context), 0);
	LOAD(library, ibv_free_device_list, "IBVERBS_1.1")(devices);
	assert_ptr_equal(dlsym(library, "ibv_reg_mr_iova2"),
			 LOAD(library, ibv_reg_mr_iova2, "IBVERBS_1.8"));
	assert_int_equal(dlclose(library), 0);
}

static void every_spelling_finds_the_device(void **state)
{
	use_device_through("libibverbs.so");
	use_device_through("libibverbs.so.1");
	use_device_through("/opt/any/lib/libibverbs.so.1.14.44.0");
}

static void the_stock_library_may_be_loaded_too(void **state)
{
	must_exist(dlopen("libmlx5.so.1", RTLD_NOW));
	use_device_through("libibverbs.so.1");
}

/* Only this program's RUNPATH leads to the plugin, so dlopen() must see who is calling. */
static void other_libraries_load_as_before(void **state)
{
	assert_non_null(dlsym(must_exist(dlopen("libplugin.so", RTLD_NOW)), "plugin_is_loaded"));
	assert_non_null(dlopen(NULL, RTLD_NOW));
	assert_null(dlopen("libibverbs-absent.so", RTLD_NOW));
	assert_non_null(strstr(dlerror(), "libibverbs-absent.so"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_spelling_finds_the_device),
		cmocka_unit_test(the_stock_library_may_be_loaded_too),
		cmocka_unit_test(other_libraries_load_as_before),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
