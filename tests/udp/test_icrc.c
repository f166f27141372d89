/* The ICRC as a UDP socket has to work it out, against packets that Soft-RoCE sent. */
#include "captures/capture.h"
#include "sim/random.h"
#include "wire/icrc.h"
#include "wire/ip_address.h"

#include <netinet/ip.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static struct icrc_solver solver;

static struct icrc_flow flow_of(const struct captured *captured, uint16_t *id)
{
	const uint8_t *udp = captured->packet - 8;
	struct icrc_flow flow = { .source_port = udp[0] << 8 | udp[1] };
	struct iphdr ipv4;

	*id = 0;
	if (captured->envelope[0] >> 4 == 6) {
		memcpy(&flow.source, udp - 2 * sizeof(flow.source), sizeof(flow.source));
		memcpy(&flow.destination, udp - sizeof(flow.source), sizeof(flow.source));
		return flow;
	}
	memcpy(&ipv4, captured->envelope, sizeof(ipv4));
	flow.source = gid_of_ipv4(ipv4.saddr);
	flow.destination = gid_of_ipv4(ipv4.daddr);
	*id = be16toh(ipv4.id);
	return flow;
}

static void check_capture(const char *name)
{
	struct capture capture = capture_read(name);

	assert_true(capture.count);
	for (size_t i = 0; i < capture.count; i++) {
		const struct captured *captured = &capture.packets[i];
		size_t size = captured->size + ICRC_SIZE;
		uint8_t packet[ICRC_LARGEST_PACKET];
		uint16_t id, solved = 0;
		struct icrc_flow flow = flow_of(captured, &id);

		assert_true(icrc_verify(&solver, &flow, &solved, captured->packet, size));
		assert_int_equal(solved, id);
		memcpy(packet, captured->packet, captured->size);
		icrc_seal(&flow, id, packet, captured->size);
		assert_memory_equal(packet, captured->packet, size);
		/* As NAT would. */
		flow.source_port++;
		assert_false(icrc_verify(&solver, &flow, &solved, packet, size));
	}
	capture_free(&capture);
}

static void the_ids_of_captured_packets_are_found(void **state)
{
	check_capture("rc-ipv4");
	check_capture("ud-ipv4");
	check_capture("rc-ipv6");
}

static void any_id_is_found_at_any_length(void **state)
{
	struct icrc_flow flow = { gid_of_ipv4(1), gid_of_ipv4(2), 0xc000 };
	struct random random = { 1 };
	uint8_t packet[ICRC_LARGEST_PACKET];

	for (size_t size = BTH_SIZE + ICRC_SIZE; icrc_fits(size); size += 4) {
		uint16_t id = random_next(&random), solved = random_next(&random);

		random_fill(&random, packet, size);
		icrc_seal(&flow, id, packet, size - ICRC_SIZE);
		assert_true(icrc_verify(&solver, &flow, &solved, packet, size));
		assert_int_equal(solved, id);
		packet[random_between(&random, 5, size - 1)] ^= 1 << random_below(&random, 8);
		assert_false(icrc_verify(&solver, &flow, &solved, packet, size));
	}
}

/* Few values of each part, so that packets often differ in one part alone. */
static void what_the_solver_remembers_changes_no_icrc(void **state)
{
	struct random random = { 2 };

	for (int i = 0; i < 100000; i++) {
		struct icrc_flow flow = { gid_of_ipv4(random_below(&random, 2)),
					  gid_of_ipv4(random_below(&random, 2)),
					  random_below(&random, 2) };
		size_t size = BTH_SIZE + 4 * random_below(&random, 3);
		uint16_t id = 256 * random_below(&random, 2) + random_below(&random, 2);
		uint8_t plain[32] = { 0 }, remembered[32];

		plain[random_below(&random, size)] = 1;
		memcpy(remembered, plain, sizeof(plain));
		icrc_seal(&flow, id, plain, size);
		icrc_seal_next(&solver, &flow, id, remembered, size);
		assert_memory_equal(remembered, plain, sizeof(plain));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_ids_of_captured_packets_are_found),
		cmocka_unit_test(any_id_is_found_at_any_length),
		cmocka_unit_test(what_the_solver_remembers_changes_no_icrc),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
