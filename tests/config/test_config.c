/* Options and settings, as the library reads them from the environment. */
#include "config/settings.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static struct settings settings;
static struct refusal why;

static int read_with(const char *variable, const char *value)
{
	clearenv();
	setenv(variable, value, true);
	return settings_from_environment(&settings, &why);
}

static void an_empty_variable_leaves_the_defaults(void **state)
{
	const struct nic_limits limits = NIC_LIMITS;

	assert_int_equal(read_with("VERBATIM_FABRIC", ""), 0);
	assert_string_equal(settings.fabric, "default");
	assert_string_equal(settings.device_name, "verbatim0");
	assert_true(settings.cross_memory);
	assert_memory_equal(&settings.limits, &limits, sizeof(limits));
}

static void every_kind_of_value_is_read_in_any_case(void **state)
{
	assert_int_equal(read_with("VERBATIM_SET", "Cross_Memory=OFF, devices=2,,devices=4 "
						   "link-layer=InfiniBand device-name=MLX5_0"),
			 0);
	assert_false(settings.cross_memory);
	assert_int_equal(settings.devices, 4);
	assert_int_equal(settings.link_layer, LINK_LAYER_INFINIBAND);
	assert_string_equal(settings.device_name, "MLX5_0");
}

static void weights_are_lists_with_colons(void **state)
{
	static const char *const bad[] = { "qp-weights=",    "qp-weights=0",   "qp-weights=256",
					   "qp-weights=3:",  "qp-weights=:3",  "qp-weights=3::1",
					   "qp-weights=3/1", "qp-weights=1:-1" };
	const struct weights *weights = &settings.arbitration.cq_weights;
	char many[32 + 4 * LISTED_WEIGHTS];
	char *end = stpcpy(many, "cq-weights=3");

	for (int i = 1; i < LISTED_WEIGHTS; i++)
		end = stpcpy(end, ":255");
	assert_int_equal(read_with("VERBATIM_SET", many), 0);
	assert_int_equal(weight_by_serial(weights, 1), 3);
	assert_int_equal(weight_by_serial(weights, LISTED_WEIGHTS), 255);
	assert_int_equal(weights->count, LISTED_WEIGHTS);
	stpcpy(end, ":1");
	assert_int_equal(read_with("VERBATIM_SET", many), EINVAL);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(read_with("VERBATIM_SET", bad[i]), EINVAL);
}

static void numbers_take_binary_units(void **state)
{
	static const struct {
		const char *text;
		uint32_t value;
	} cases[] = {
		{ "max-message=12288", 12288 },	 { "max-message=012288", 12288 },
		{ "max-message=0x3000", 12288 }, { "max-message=12k", 12288 },
		{ "max-message=12KiB", 12288 },	 { "max-message=3MB", 3 << 20 },
		{ "max-message=1g", 1 << 30 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(read_with("VERBATIM_SET", cases[i].text), 0);
		assert_int_equal(settings.limits.max_message, cases[i].value);
	}
}

static void every_limit_has_a_setting_and_can_only_be_lowered(void **state)
{
	const uint32_t *ceilings = (const uint32_t *)&default_settings.limits;
	size_t found = 0;

	for (const struct field *field = device_settings; field->name; field++) {
		size_t index =
			(field->offset - offsetof(struct settings, limits)) / sizeof(uint32_t);
		struct nic_limits expected = NIC_LIMITS;
		char pair[64];

		if (index >= sizeof(expected) / sizeof(uint32_t))
			continue;
		found |= (size_t)1 << index;
		((uint32_t *)&expected)[index]--;
		snprintf(pair, sizeof(pair), "%s=%u", field->name, ceilings[index] - 1);
		assert_int_equal(read_with("VERBATIM_SET", pair), 0);
		assert_memory_equal(&settings.limits, &expected, sizeof(expected));
		snprintf(pair, sizeof(pair), "%s=%u", field->name, ceilings[index] + 1);
		assert_int_equal(read_with("VERBATIM_SET", pair), EINVAL);
	}
	assert_int_equal(found + 1, (size_t)1 << sizeof(struct nic_limits) / sizeof(uint32_t));
}

static void a_bad_value_is_named_and_leaves_the_defaults(void **state)
{
	static const char *const cases[][3] = {
		{ "VERBATIM_SET", "devices=2,max-qq=1", "'max-qq'; did you mean 'max-qp'?" },
		{ "VERBATIM_SET", "gid=plain", "'gid'; `verbatim settings` lists them" },
		{ "VERBATIM_SET", "=1", "no setting is called ''" },
		{ "VERBATIM_SET", "devices", "devices needs a value, as in devices=1" },
		{ "VERBATIM_SET", "devices=", "devices must be 1 to 16, not ''" },
		{ "VERBATIM_SET", "devices=0", "not '0'" },
		{ "VERBATIM_SET", "devices=-1", "not '-1'" },
		{ "VERBATIM_SET", "devices=2x", "not '2x'" },
		{ "VERBATIM_SET", "devices=4294967297", "not '4294967297'" },
		{ "VERBATIM_SET", "max-inline=17179869184g", "not '17179869184g'" },
		{ "VERBATIM_SET", "max-qp=99999999999999999999999", "max-qp must be" },
		{ "VERBATIM_SET", "link-layer=ib", "must be ethernet or infiniband, not 'ib'" },
		{ "VERBATIM_SET", "device-name=..", "device-name must be" },
		{ "VERBATIM_FABRIC", "a/b", "VERBATIM_FABRIC must be 1 to 32 of" },
		{ "VERBATIM_FABRIC", "123456789012345678901234567890123", "must be 1 to 32 of" },
		{ "VERBATIM_QUIET", "maybe", "VERBATIM_QUIET must be on or off, not 'maybe'" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(read_with(cases[i][0], cases[i][1]), EINVAL);
		if (!strstr(why.text, cases[i][2]))
			fail_msg("%s gave: %s", cases[i][1], why.text);
		assert_int_equal(settings.devices, 1);
	}
}

static void a_private_fabric_is_named_once_and_never_alike(void **state)
{
	struct settings first;

	assert_int_equal(read_with("VERBATIM_FABRIC", "private"), 0);
	first = settings;
	assert_string_equal(getenv("VERBATIM_FABRIC"), first.fabric);
	assert_int_equal(settings_from_environment(&settings, &why), 0);
	assert_string_equal(settings.fabric, first.fabric);
	assert_int_equal(read_with("VERBATIM_FABRIC", "Private"), 0);
	assert_string_not_equal(settings.fabric, first.fabric);
	assert_string_not_equal(settings.fabric, "Private");
}

static void the_log_path_takes_the_pid_if_it_fits(void **state)
{
	char path[sizeof(settings.log)];

	assert_int_equal(read_with("VERBATIM_LOG", "%p/%s%%p.log%"), 0);
	assert_true(settings_file_path(settings.log, 42, path));
	assert_string_equal(path, "42/%s%42.log%");
	memset(settings.log, 'x', sizeof(settings.log));
	memcpy(settings.log + sizeof(settings.log) - 3, "%p", 3);
	assert_true(settings_file_path(settings.log, 42, path));
	assert_false(settings_file_path(settings.log, 421, path));
	assert_false(settings_file_path(default_settings.log, 42, path));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_empty_variable_leaves_the_defaults),
		cmocka_unit_test(every_kind_of_value_is_read_in_any_case),
		cmocka_unit_test(weights_are_lists_with_colons),
		cmocka_unit_test(numbers_take_binary_units),
		cmocka_unit_test(every_limit_has_a_setting_and_can_only_be_lowered),
		cmocka_unit_test(a_bad_value_is_named_and_leaves_the_defaults),
		cmocka_unit_test(a_private_fabric_is_named_once_and_never_alike),
		cmocka_unit_test(the_log_path_takes_the_pid_if_it_fits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
