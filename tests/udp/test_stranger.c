/* What the UDP link says to a plain RoCEv2 peer, and what it makes of all that one can say. */
#include "meeting.h"
#include "sick_socket.h"
#include "wire/ip_address.h"
#include "wire/replay.h"
#include "wire/sorting.h"

#include <errno.h>
#include <netinet/ip.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <verbatim/verbatim.h>

static void a_message_leaves_as_standard_packets(void **state)
{
	enum {
		PACKETS = 70,
		LENGTH = (PACKETS - 1) * MTU + 5
	};

	side_fill(side, 0, LENGTH, 1);
	side_post(side, IBV_WR_RDMA_WRITE, 1, SPAN(0, LENGTH));
	for (size_t i = 0; i < PACKETS; i++) {
		const struct heard *heard = hear_psn(PSN(i));
		const struct packet_header *header = &heard->packet.header;
		bool is_last = i == PACKETS - 1;

		assert_int_equal(header->operation, OP_WRITE);
		assert_int_equal(header->flags & PACKET_ONLY,
				 (i ? 0 : PACKET_FIRST) | (is_last ? PACKET_LAST : 0));
		assert_int_equal(header->total_length, i ? 0 : LENGTH);
		assert_int_equal(header->length, is_last ? 5 : MTU);
		assert_int_equal(heard->traffic_class, IPTOS_ECN_ECT0);
		assert_memory_equal(heard->packet.payload, side->buffer + i * MTU, header->length);
		if (is_last)
			assert_memory_equal(heard->packet.payload + 5, "\0\0\0", 3);
		if (header->flags & PACKET_ACK_REQUEST)
			acknowledge(header->psn);
	}
	side_expect(side, 1, IBV_WC_SUCCESS);
}

static void the_icrc_suits_the_ip_header_with_and_without_gso(void **state)
{
	expect_true_icrcs(0, 8);
	sick_socket_fail(EIO, 1);
	expect_true_icrcs(8, 8);
	assert_int_equal(sick_socket_failures_left(), 0);
	expect_true_icrcs(16, 8);
}

static void say_marked(struct packet_header header, uint8_t marks)
{
	struct bytes bytes = encode(header, 0);

	bytes.at[SORTING_FLAGS_BYTE] |= marks;
	seal(&far, &bytes);
	send_bytes(&far, &bytes);
}

#define ODD_MESSAGES 4

static void post_odd_messages(struct side *near, void *unused)
{
	struct ibv_sge sge = { (uintptr_t)near->buffer, MTU + 1, near->mr->lkey };
	struct ibv_send_wr requests[ODD_MESSAGES], *bad;

	for (int i = 0; i < ODD_MESSAGES; i++)
		requests[i] =
			(struct ibv_send_wr){ i, i + 1 < ODD_MESSAGES ? &requests[i + 1] : NULL,
					      &sge, 1, IBV_WR_SEND };
	assert_int_equal(ibv_post_send(near->qp, requests, &bad), 0);
}

/* Returns how many were sorted. Each must have the ICRC for its own IP header. */
static unsigned hear_odd_messages(uint32_t first, uint8_t answer_marks)
{
	int raw = far_socket(AF_INET, SOCK_RAW, IPPROTO_UDP);
	uint8_t datagram[2 * MTU], *packet = datagram + sizeof(struct iphdr) + 8;
	unsigned heard = 0, sorted = 0;
	struct packet decoded;

	side_run(side, post_odd_messages, NULL, 0);
	while (heard != (1U << 2 * ODD_MESSAGES) - 1) {
		assert_true(is_readable(raw, FIXTURE_PATIENCE_SECONDS * 1000));

		size_t size = datagram + recv(raw, datagram, sizeof(datagram), 0) - packet;

		assert_true(icrc_is_right(datagram, packet, size));
		assert_int_equal(packet_decode(packet, size - ICRC_SIZE, &decoded), PACKET_VALID);

		int32_t place = psn_diff(decoded.header.psn, PSN(first));

		if (place < 0)
			continue;
		heard |= 1U << place;
		sorted += packet_is_sorted(packet);
		if (packet_is_sorted(packet))
			assert_int_equal(packet[SORTING_PLACE_BYTE], place);
		else
			assert_int_equal(heard & (heard + 1), 0);
	}
	close(raw);
	say_marked((struct packet_header){ OP_ACK, PACKET_ONLY, .syndrome = SYNDROME_ACK,
					   .dest_qpn = side->self.qpn,
					   .psn = PSN(first + 2 * ODD_MESSAGES - 1) },
		   answer_marks);
	/* Its answer shows that the ACK has been taken. */
	say(&far, write_of(PSN(first / (2 * ODD_MESSAGES)), 8), 1);
	while (hear(&far)->packet.header.operation != OP_ACK)
		continue;
	return sorted;
}

static void packets_are_sorted_only_while_the_peer_offers_to_restore_them(void **state)
{
	bool has_replay = strstr(getenv("VERBATIM_SET"), "link-replay=on");

	assert_int_equal(hear_odd_messages(0, SORTING_OFFER), 0);
	assert_int_equal(hear_odd_messages(2 * ODD_MESSAGES, 0), has_replay ? 0 : 2 * ODD_MESSAGES);
	assert_int_equal(hear_odd_messages(4 * ODD_MESSAGES, 0), 0);
}

static void a_request_is_executed_whatever_its_ipv4_id(void **state)
{
	struct bytes bytes = encode(write_of(PSN(0), 9), 0xab);

	icrc_seal(&far.flow, 0xbeef, bytes.at, bytes.size);
	bytes.size += ICRC_SIZE;
	send_bytes(&far, &bytes);
	expect_answer(PSN(0), SYNDROME_ACK);
	expect_bytes(0, 9, 0xab);
	expect_bytes(9, 64, 0);
}

static void expect_dropped(const struct stranger *sender, const struct bytes *bytes)
{
	uint64_t dropped = counter("dropped_packets");

	send_bytes(sender, bytes);
	await_counter("dropped_packets", dropped + 1);
}

/* The first answer is to a good request, which finds the QP and its memory as they were. */
static void expect_no_harm(void)
{
	expect_bytes(0, side->setup.buffer_size, 0);
	say(&far, write_of(PSN(0), 8), 1);
	expect_answer(PSN(0), SYNDROME_ACK);
	expect_bytes(0, 8, 1);
}

static void a_damaged_packet_is_dropped(void **state)
{
	struct bytes good = encode(write_of(PSN(0), 8), 0xee);
	uint64_t bad_icrcs = counter("rx_icrc_encapsulated");

	seal(&far, &good);
	/* Byte 4 is for routers to change, and the next three choose the process. */
	for (size_t i = 8; i < good.size; i++) {
		struct bytes bad = good;

		bad.at[i] ^= 1 << i % 8;
		expect_dropped(&far, &bad);
	}
	assert_int_equal(counter("rx_icrc_encapsulated") - bad_icrcs, good.size - 8);
	for (struct bytes cut = good; cut.size--;)
		expect_dropped(&far, &cut);
	expect_no_harm();
}

static void an_invalid_header_is_dropped(void **state)
{
	static const struct {
		size_t byte;
		uint8_t flip;
		int growth;
	} faults[] = {
		{ 0, 0x0a ^ 0x1f },			  /* a reserved opcode */
		{ 0, 0x40 },				  /* Reliable Datagram */
		{ 0, 0x20 },				  /* UC, to an RC QP */
		{ 0, 0x0a ^ 0x0c },			  /* a READ request with a payload */
		{ 0, 0x0a ^ 0x81 },			  /* a CNP of the wrong length */
		{ 1, 0x01 },				  /* the version */
		{ 3, 0x01 },				  /* the P_Key */
		{ 7, 0x80 },				  /* a QP that does not exist */
		{ 5, 0x40 },				  /* one that no process has */
		{ 1, 0x10, -8 },			  /* padding, and no payload */
		{ 0, 0, -12 },				  /* half a RETH */
		{ 0, 0, PACKET_MAX_PAYLOAD },		  /* more than any MTU */
		{ REPLAY_FLAGS_BYTE, REPLAY_FRAME, -20 }, /* a frame with no room for a tag */
	};

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		struct bytes bytes = encode(write_of(PSN(0), 8), 0xee);

		bytes.at[faults[i].byte] ^= faults[i].flip;
		bytes.size += faults[i].growth;
		seal(&far, &bytes);
		expect_dropped(&far, &bytes);
	}
	expect_no_harm();
}

static void a_packet_from_another_address_is_dropped(void **state)
{
	struct stranger bystander = stranger_open(BYSTANDER_IPV4, NEAR_IPV4);
	struct bytes write = encode(write_of(PSN(0), 8), 0xee), cnp = { CNP_SIZE };

	packet_encode_cnp(side->self.qpn, 0xffff, cnp.at);
	seal(&bystander, &write);
	seal(&bystander, &cnp);
	expect_dropped(&bystander, &write);
	expect_dropped(&bystander, &cnp);
	stranger_close(&bystander);
	expect_no_harm();
}

static void lengths_that_disagree_draw_a_nak(void **state)
{
	static const struct {
		uint32_t length, total_length, before_end;
		uint8_t syndrome;
	} faults[] = {
		{ 64, 8, 8, SYNDROME_NAK_INVALID },
		{ 8, 64, 64, SYNDROME_NAK_INVALID },
		{ MTU + 4, MTU + 4, 2 * MTU, SYNDROME_NAK_INVALID },
		{ 64, 64, 63, SYNDROME_NAK_ACCESS },
	};

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		struct packet_header header = write_of(PSN(0), faults[i].length);

		header.total_length = faults[i].total_length;
		header.address += side->setup.buffer_size - faults[i].before_end;
		say(&far, header, 0xee);
		expect_answer(PSN(0), faults[i].syndrome);
		side_wait_event(side);
		expect_bytes(0, side->setup.buffer_size, 0);
		part(state);
		meet_by_ipv4(state);
	}
}

static void a_datagram_needs_the_q_key_and_shows_its_sender(void **state)
{
	struct setup setup = setup_on(NEAR_IPV4);

	setup.type = IBV_QPT_UD;
	meet_with(setup);
	side_receive(side, .wr_id = 1, SPAN(0, 2 * MTU));

	struct packet_header header = { OP_SEND,
					PACKET_ONLY,
					TRANSPORT_UD,
					.dest_qpn = side->self.qpn,
					.length = 6,
					.source_qpn = FAR_QPN,
					.qkey = FIXTURE_QKEY + 1 };
	struct bytes bytes = encode(header, 0xee);

	seal(&far, &bytes);
	expect_dropped(&far, &bytes);
	header.qkey = FIXTURE_QKEY;
	say(&far, header, 7);
	assert_int_equal(side_expect(side, 1, IBV_WC_SUCCESS).src_qp, FAR_QPN);
	expect_bytes(GRH_BYTES, 6, 7);
	assert_memory_equal(side->buffer + GRH_BYTES - 8, far.flow.source.raw + 12, 4);

	side_post(side, IBV_WR_SEND, 2, SPAN(GRH_BYTES, 6));
	assert_int_equal(hear(&far)->packet.header.source_qpn, side->self.qpn);
}

static void an_unreliable_message_has_left_when_its_completion_shows(void **state)
{
	struct setup setup = setup_on(NEAR_IPV4);
	struct ibv_wc wc;

	setup.type = IBV_QPT_UC;
	meet_with(setup);
	for (uint32_t sent = 0; sent < 1000;) {
		uint32_t heard = sent;

		/* Those after the first wait for company, once the program is known to poll. */
		for (int i = 0; i < 64; i++)
			assert_false(side_poll(side, &wc));
		for (int i = 0; i < 10; i++)
			side_post(side, IBV_WR_SEND, sent++, SPAN(0, 8));
		for (int i = 0; i < 10; i++)
			assert_true(side_poll(side, &wc));
		sick_socket_fail(EIO, 1);
		while (heard < sent)
			hear_psn(PSN(heard++));
		assert_int_equal(sick_socket_failures_left(), 1);
		sick_socket_fail(0, 0);
	}
}

static void a_mark_draws_a_cnp_and_a_cnp_is_taken(void **state)
{
	uint64_t handled = counter("rp_cnp_handled");
	struct bytes cnp = { CNP_SIZE };

	mark_congestion(&far);
	say(&far, write_of(PSN(0), 8), 1);

	const struct heard *heard = hear(&far);

	assert_int_equal(heard->verdict, PACKET_IS_CNP);
	assert_int_equal(heard->packet.header.dest_qpn, FAR_QPN);
	assert_true(heard->packet.marks.becn);
	expect_answer(PSN(0), SYNDROME_ACK);

	packet_encode_cnp(side->self.qpn, 0xffff, cnp.at);
	seal(&far, &cnp);
	send_bytes(&far, &cnp);
	await_counter("rp_cnp_handled", handled + 1);
}

static void a_long_queue_sets_becn_in_the_ack(void **state)
{
	enum {
		PACKETS = 70
	}; /* three quarters of a stock buffer */
	struct setup setup = setup_on(NEAR_IPV4);
	bool has_becn = false;

	meet(side_fork(&setup), FAR_IPV4, NEAR_IPV4);
	say(&far, write_of(PSN(0), 8), 1);
	assert_false(hear(&far)->packet.marks.becn);

	side_stop(side);
	for (int i = 1; i <= PACKETS; i++)
		say(&far, write_of(PSN(i), MTU), 1);
	side_continue(side);
	for (uint32_t psn = PSN(0); psn != PSN(PACKETS);) {
		const struct heard *heard = hear(&far);

		has_becn |= heard->packet.marks.becn;
		psn = heard->packet.header.psn;
	}
	assert_true(has_becn);
}

static void a_lost_tail_is_probed_before_the_timeout(void **state)
{
	uint64_t timeouts = counter("local_ack_timeout_err");

	side_post(side, IBV_WR_SEND, 1, SPAN(0, 8));
	for (int i = 0; i < 3; i++)
		hear_psn(PSN(0));
	acknowledge(PSN(0));
	side_expect(side, 1, IBV_WC_SUCCESS);
	assert_int_equal(counter("local_ack_timeout_err"), timeouts);
}

static void retries_that_naks_use_up_are_not_blamed_on_silence(void **state)
{
	struct setup setup = setup_on(NEAR_IPV4);

	setup.retry_cnt = 0;
	meet_with(setup);
	capture_begin();
	side_post(side, IBV_WR_RDMA_WRITE, 1, SPAN(0, 8));
	hear_psn(PSN(0));
	say(&far,
	    (struct packet_header){ OP_ACK, PACKET_ONLY, .syndrome = SYNDROME_NAK_SEQUENCE,
				    .dest_qpn = side->self.qpn, .psn = PSN(0) },
	    0);
	assert_int_equal(side_wait(side).status, IBV_WC_RETRY_EXC_ERR);
	assert_non_null(strstr(capture_end(), "answers, but packets are lost or reordered"));
}

static void a_long_wait_for_a_page_draws_rnr_naks(void **state)
{
	struct packet_header send = { OP_SEND, PACKET_ONLY | PACKET_ACK_REQUEST,
				      .dest_qpn = side->self.qpn, .psn = PSN(0), .length = 8 };
	int rule = verbatim_add_rule("page-stall op=recv for=1s");
	uint8_t syndrome;
	unsigned naks = 0;

	assert_true(rule > 0);
	side_receive(side, .wr_id = 1, SPAN(0, 8));
	do {
		do
			say(&far, send, 5);
		while (!is_readable(far.fd, 20));
		syndrome = hear_psn(PSN(0))->packet.header.syndrome;
		naks += (syndrome & SYNDROME_KIND_MASK) == SYNDROME_KIND_RNR;
	} while (syndrome != SYNDROME_ACK && !usleep(20000));
	assert_true(naks);
	side_expect(side, 1, IBV_WC_SUCCESS);
	expect_bytes(0, 8, 5);
	assert_int_equal(verbatim_remove_rule(rule), 0);
}

/* It never polls again, so somebody else has to send what was corked. */
static void messages_leave_though_the_program_stops_polling(void **state)
{
	struct ibv_wc wc;

	for (int i = 0; i < 100; i++)
		assert_false(side_poll(side, &wc));
	for (int i = 0; i < 3; i++)
		side_post(side, IBV_WR_SEND, i, SPAN(0, 8));
	for (int i = 0; i < 3; i++)
		hear_psn(PSN(i));
}

static void a_stopped_qp_repeats_its_last_ack_and_no_more(void **state)
{
	struct bytes next = encode(write_of(PSN(1), 8), 2);
	struct packet_header last = write_of(PSN(0), 8);
	struct side *bystander = side_open(&side->setup);

	say(&far, last, 1);
	expect_answer(PSN(0), SYNDROME_ACK);
	seal(&far, &next);
	for (int step = 0; step < 3; step++) {
		if (step < 2)
			side_set_state(side, step ? IBV_QPS_RESET : IBV_QPS_ERR);
		else
			side_close(side);
		expect_dropped(&far, &next);
		say(&far, last, 3);
		expect_answer(PSN(0), SYNDROME_ACK);
		if (step < 2)
			expect_bytes(0, 8, 1);
	}
	side = bystander;
}

static void post_and_exit(struct side *child, void *argument)
{
	struct ibv_wc wc;

	for (int i = 0; i < 100; i++)
		ibv_poll_cq(child->cq, 1, &wc);
	for (int i = 0; i < 3; i++)
		ibv_post_send(child->qp, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND },
			      &(struct ibv_send_wr *){ 0 });
	exit(EXIT_SUCCESS);
}

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

static void exit_sends_what_is_corked_and_lingers_after_loss(void **state)
{
	struct setup setup = setup_on(NEAR_IPV4);
	siginfo_t end;

	meet(side_fork(&setup), FAR_IPV4, NEAR_IPV4);
	say(&far, write_of(PSN(0), 8), 1);
	expect_answer(PSN(0), SYNDROME_ACK);

	uint64_t start = now();

	say(&far, write_of(PSN(0), 8), 1);
	expect_answer(PSN(0), SYNDROME_ACK);
	side_start(side, post_and_exit, NULL, 0);
	for (int i = 0; i < 3; i++)
		hear_psn(PSN(i));
	assert_int_equal(waitid(P_PID, side->pid, &end, WEXITED | WNOWAIT), 0);
	/* A peer with the usual timeout has had two chances to ask again. */
	assert_true(now() - start > 134 * MILLISECOND);
	side_kill(side);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		BY_BOTH(a_message_leaves_as_standard_packets),
		BY_IPV4(the_icrc_suits_the_ip_header_with_and_without_gso),
		BY_IPV4(packets_are_sorted_only_while_the_peer_offers_to_restore_them),
		BY_IPV4(a_request_is_executed_whatever_its_ipv4_id),
		BY_BOTH(a_damaged_packet_is_dropped),
		BY_BOTH(an_invalid_header_is_dropped),
		BY_IPV4(a_packet_from_another_address_is_dropped),
		BY_IPV4(lengths_that_disagree_draw_a_nak),
		cmocka_unit_test_teardown(a_datagram_needs_the_q_key_and_shows_its_sender, part),
		cmocka_unit_test_teardown(an_unreliable_message_has_left_when_its_completion_shows,
					  part),
		BY_BOTH(a_mark_draws_a_cnp_and_a_cnp_is_taken),
		cmocka_unit_test_teardown(a_long_queue_sets_becn_in_the_ack, part),
		BY_IPV4(a_lost_tail_is_probed_before_the_timeout),
		cmocka_unit_test_teardown(retries_that_naks_use_up_are_not_blamed_on_silence, part),
		BY_IPV4(a_long_wait_for_a_page_draws_rnr_naks),
		BY_IPV4(messages_leave_though_the_program_stops_polling),
		BY_IPV4(a_stopped_qp_repeats_its_last_ack_and_no_more),
		cmocka_unit_test_teardown(exit_sends_what_is_corked_and_lingers_after_loss, part),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
