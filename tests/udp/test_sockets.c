/* Which sockets the UDP link sends from and reads, and that no change among them costs a packet. */
#include "meeting.h"
#include "sick_socket.h"
#include "wire/control.h"
#include "wire/ip_address.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Counts the sockets of this host that are connected, and those that hold bytes to send. */
static struct census {
	unsigned connected, sending;
} take_census(void)
{
	FILE *listing =
		fopen(gid_is_ipv4(&far.flow.source) ? "/proc/net/udp" : "/proc/net/udp6", "r");
	char line[256], port[8], unsent[16];
	struct census census = { 0 };

	while (fgets(line, sizeof(line), listing)) {
		if (sscanf(line, "%*[^:]: %*s %*[^:]:%7s %*s %15[^:]", port, unsent) != 2)
			continue;
		census.connected += strtol(port, NULL, 16) != 0;
		census.sending += strtol(unsent, NULL, 16) != 0;
	}
	fclose(listing);
	return census;
}

/* Returns the next message's number. */
static int converse_until_primed(int next)
{
	struct ibv_wc completion;

	for (bool is_primed = false; !is_primed; next++) {
		assert_in_range(next, 0, 100000);
		side_post(side, IBV_WR_SEND, next, SPAN(0, 8));
		assert_int_equal(hear_psn(PSN(next))->packet.header.length, 8);
		acknowledge(PSN(next));
		side_expect(side, next, IBV_WC_SUCCESS);
		assert_false(side_poll(side, &completion));
		is_primed = take_census().sending;
	}
	return next;
}

static void a_datagram_that_was_opened_ahead_takes_only_what_fits(void **state)
{
	static const uint32_t lengths[] = { 8, 4, 12, MTU, 8 };
	int next = 0;

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++, next++) {
		next = converse_until_primed(next);
		side_fill(side, 0, lengths[i], i);
		side_post(side, IBV_WR_SEND, next, SPAN(0, lengths[i]));

		const struct packet *packet = &hear_psn(PSN(next))->packet;

		assert_int_equal(packet->header.length, lengths[i]);
		assert_memory_equal(packet->payload, side->buffer, lengths[i]);
		acknowledge(PSN(next));
		side_expect(side, next, IBV_WC_SUCCESS);
	}
	if (gid_is_ipv4(&far.flow.source))
		expect_true_icrcs(converse_until_primed(next), 8);
}

static void await_ack(uint32_t psn)
{
	const struct packet_header *ack;

	do {
		ack = &hear(&far)->packet.header;
		assert_int_equal(ack->syndrome, SYNDROME_ACK);
	} while (ack->psn != psn);
}

/* In bursts, so that some are always waiting. Each is executed, or its successor draws a NAK. */
static uint32_t write_until_connected(const struct stranger *sender, uint32_t next,
				      unsigned sockets)
{
	while (take_census().connected != sockets) {
		assert_in_range(next, 0, 100000);
		for (int i = 0; i < 24; i++)
			say(sender, write_of(PSN(next++), 8), 1);
		await_ack(PSN(next - 1));
	}
	return next;
}

static void the_busiest_flow_changes_sockets_without_loss(void **state)
{
	struct stranger other = stranger_beside(&far);
	uint32_t next = 0;

	next = write_until_connected(&far, next, 1);
	next = write_until_connected(&other, next, 0);
	next = write_until_connected(&other, next, 1);

	/* A packet for another process shows that the flow is not this one's alone. */
	struct packet_header stray = write_of(PSN(0), 8);

	stray.dest_qpn ^= 0x800000;
	say(&other, stray, 1);
	write_until_connected(&other, next, 0);
	stranger_close(&other);
}

static void a_qp_whose_packets_lie_in_two_sockets_takes_them_in_order(void **state)
{
	enum {
		PACKETS = 3
	};
	struct setup setup = setup_on(NEAR_IPV4);

	setup.retry_cnt = 0;
	meet(side_fork(&setup), FAR_IPV4, NEAR_IPV4);

	struct stranger other = stranger_beside(&far);
	const struct stranger *senders[PACKETS] = { &far, &other, &far };
	uint32_t next = write_until_connected(&far, 0, 1);

	side_stop(side);
	for (int i = 0; i < PACKETS; i++)
		say(senders[i], write_of(PSN(next++), 8), 1);
	side_continue(side);
	await_ack(PSN(next - 1));

	side_post(side, IBV_WR_RDMA_READ, 1, SPAN(0, PACKETS * MTU));
	hear_psn(PSN(0));
	side_stop(side);

	struct packet_header response = {
		OP_READ_RESPONSE,	    PACKET_ONLY,
		.syndrome = SYNDROME_ACK,   .mtu_shift = __builtin_ctz(MTU),
		.dest_qpn = side->self.qpn, .psn = PSN(0),
		.length = PACKETS * MTU
	};

	for (int i = 0; i < PACKETS; i++)
		say(senders[i], packet_slice(&response, i * MTU, MTU), 2);
	side_continue(side);
	assert_int_equal(side_wait(side).status, IBV_WC_SUCCESS);
	expect_bytes(0, PACKETS * MTU, 2);

	/* What is in neither is lost. */
	say(&far, write_of(PSN(next + 1), 8), 1);
	expect_answer(PSN(next), SYNDROME_NAK_SEQUENCE);
	stranger_close(&other);
}

static void tell_lane(const struct stranger *sender, uint32_t lane)
{
	struct lane_notice notice = { { htobe32(CONTROL_LANE_NOTICE), htobe32(side->self.qpn),
					htobe32(FAR_QPN) },
				      htobe32(lane) };
	struct bytes bytes = { sizeof(notice) };

	memcpy(bytes.at, &notice, sizeof(notice));
	seal(sender, &bytes);
	send_bytes(sender, &bytes);
}

static uint16_t port_that_answers(uint32_t psn)
{
	say(&far, write_of(psn, 8), 1);
	return hear_psn(psn)->source_port;
}

static void a_peer_that_has_lanes_gets_a_flow_for_each(void **state)
{
	struct stranger bystander = stranger_open(BYSTANDER_IPV4, NEAR_IPV4);
	bool follows = !strstr(getenv("VERBATIM_SET"), "link-replay=on");
	uint16_t first = port_that_answers(PSN(0)), second;

	tell_lane(&bystander, 1);
	assert_int_equal(port_that_answers(PSN(1)), first);
	tell_lane(&far, 1);
	second = port_that_answers(PSN(2));
	assert_int_equal(second != first, follows);
	side_post(side, IBV_WR_RDMA_WRITE, 1, SPAN(0, 8));
	assert_int_equal(hear_psn(PSN(0))->source_port, second);

	/* The request is in flight while its QP moves back. */
	tell_lane(&far, 0);
	acknowledge(PSN(0));
	assert_int_equal(side_wait(side).status, IBV_WC_SUCCESS);
	assert_int_equal(port_that_answers(PSN(3)), first);
	stranger_close(&bystander);
}

static void a_full_socket_delays_and_loses_nothing(void **state)
{
	enum {
		PACKETS = 80
	};
	struct setup setup = setup_on(NEAR_IPV4);

	setup.type = IBV_QPT_UC;
	meet_with(setup);
	sick_socket_fail(EAGAIN, 20);
	side_post(side, IBV_WR_SEND, 1, SPAN(0, PACKETS * MTU));
	for (int i = 0; i < PACKETS; i++)
		hear_psn(PSN(i));
	assert_int_equal(sick_socket_failures_left(), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		BY_BOTH(a_datagram_that_was_opened_ahead_takes_only_what_fits),
		BY_BOTH(the_busiest_flow_changes_sockets_without_loss),
		cmocka_unit_test_teardown(a_qp_whose_packets_lie_in_two_sockets_takes_them_in_order,
					  part),
		BY_IPV4(a_peer_that_has_lanes_gets_a_flow_for_each),
		cmocka_unit_test_teardown(a_full_socket_delays_and_loses_nothing, part),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
