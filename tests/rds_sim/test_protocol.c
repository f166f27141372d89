/* One behaviour of the protocol at a time, between simulated nodes. Times are the simulator's. */
#include "rds_sim/ledger.h"

#include "nic/key.h"
#include "nic/qp.h"

#define PORT 5000
#define OTHER_PORT 5001

static struct cluster *cluster;
static struct node *a, *b;

static int set_up(void **state)
{
	struct sim_config sim = { .seed = 1,
				  .device_count = 2,
				  .conditions = { .latency = 20 * MICROSECOND },
				  .window = 256 };

	cluster = cluster_create(&sim, &usual_config);
	a = &cluster->nodes[0];
	b = &cluster->nodes[1];
	return 0;
}

static int tear_down(void **state)
{
	cluster_destroy(cluster);
	return 0;
}

static uint64_t counted(const struct node *node, enum rds_counter counter)
{
	return node->rds.counters[counter];
}

static void configure(struct node *node, struct rds_config config)
{
	struct refusal why;

	assert_int_equal(rds_configure(&node->rds, &config, &why), 0);
}

static void send_many(struct node *from, struct node *to, uint16_t port, unsigned count,
		      uint32_t length)
{
	while (count--)
		letter_send(from, to, port, length);
}

static void connect_nodes(void)
{
	letter_send(a, b, PORT, 1);
	ledger_deliver_all(cluster, 10 * MILLISECOND);
}

static unsigned qp_count(const struct node *node)
{
	return node->rds.nic->qp_count;
}

static void first_send_makes_one_connection_of_two_qps(void **state)
{
	cluster_run(cluster, SECOND);
	assert_int_equal(qp_count(a), 0);
	for (uint16_t port = 1; port <= 100; port++)
		letter_send(a, b, port, port);
	ledger_deliver_all(cluster, 10 * MILLISECOND);
	letter_send(b, a, PORT, 0);
	ledger_deliver_all(cluster, 10 * MILLISECOND);
	assert_true(node_connection(a).is_up && node_connection(b).is_up);
	assert_int_equal(counted(a, RDS_CONNECTS), 1);
	assert_int_equal(qp_count(a), 2);
	assert_int_equal(node_connection(a).next_sent, 101);
	assert_int_equal(node_connection(b).next_expected, 101);
}

static void every_length_around_a_fragment_arrives(void **state)
{
	struct rds_config config = usual_config;

	config.mtu = RDS_MTU_MIN;
	configure(b, config);
	for (uint32_t length = 0; length < 3 * RDS_MTU_MIN; length++)
		letter_send(a, b, PORT, length);
	letter_send(a, b, PORT, RDS_MESSAGE_MAX);
	ledger_deliver_all(cluster, SECOND);
	assert_int_equal(node_connection(a).mtu, RDS_MTU_MIN);
	assert_true(counted(a, RDS_SENDS_POSTED) > RDS_MESSAGE_MAX / RDS_MTU_MIN);
}

static void small_messages_share_sends(void **state)
{
	send_many(a, b, PORT, 1000, 16);
	ledger_deliver_all(cluster, 10 * MILLISECOND);
	assert_in_range(counted(a, RDS_SENDS_POSTED), 1, 1000 * 64 / usual_config.mtu + 2);
}

static void replies_carry_the_acknowledgements(void **state)
{
	connect_nodes();

	uint64_t before = counted(a, RDS_ACKS_SENT) + counted(b, RDS_ACKS_SENT);

	for (unsigned turn = 0; turn < 100; turn++) {
		letter_send(turn % 2 ? a : b, turn % 2 ? b : a, PORT, 8);
		cluster_run(cluster, 50 * MICROSECOND);
	}
	assert_int_equal(counted(a, RDS_ACKS_SENT) + counted(b, RDS_ACKS_SENT), before);
	ledger_deliver_all(cluster, 2 * MILLISECOND);
}

static void both_sides_call_at_once(void **state)
{
	send_many(a, b, PORT, 10, 100);
	send_many(b, a, PORT, 10, 100);
	ledger_deliver_all(cluster, 10 * MILLISECOND);
	assert_true(counted(a, RDS_CONNECTS_RACED));
	assert_int_equal(counted(a, RDS_CONNECTS), 1);
	assert_int_equal(qp_count(a) + qp_count(b), 4);
}

static void idle_connection_is_dropped_and_made_again(void **state)
{
	connect_nodes();
	cluster_run(cluster, (usual_config.idle_disconnect_ms - 100) * MILLISECOND);
	assert_true(node_connection(a).is_up);
	cluster_run(cluster, 200 * MILLISECOND);
	assert_string_equal(node_connection(a).state, "down");
	assert_int_equal(qp_count(a) + qp_count(b), 0);
	assert_int_equal(rds_deadline(&a->rds), NEVER);
	connect_nodes();
	assert_int_equal(counted(a, RDS_CONNECTS), 2);
}

static void long_message_is_not_idleness(void **state)
{
	struct rds_config config = usual_config;

	config.idle_disconnect_ms = 1;
	config.mtu = RDS_MTU_MIN;
	configure(b, config);
	letter_send(a, b, PORT, RDS_MESSAGE_MAX);
	ledger_deliver_all(cluster, SECOND);
	assert_int_equal(counted(a, RDS_MESSAGES_RESENT), 0);
}

static void assert_on_second_network(void)
{
	union ibv_gid address = node_address(b, 1);
	struct connection_report report = node_connection(a);

	assert_true(report.is_up && gid_equal(&report.path_remote, &address));
	assert_int_equal(counted(a, RDS_FAILOVERS), 1);
}

static void link_that_goes_down_is_left_at_once(void **state)
{
	for (unsigned end = 0; end < 2; end++) {
		connect_nodes();
		send_many(a, b, PORT, 100, 3000);
		cluster_run(cluster, 100 * MICROSECOND);
		node_set_link(end ? a : b, 0, false);
		ledger_deliver_all(cluster, 10 * MILLISECOND);
		assert_on_second_network();
		assert_true(counted(a, RDS_MESSAGES_RESENT));
		tear_down(state);
		set_up(state);
	}
}

static void silent_path_is_left_after_the_timeout(void **state)
{
	connect_nodes();
	b->is_cut[0] = true;
	send_many(a, b, PORT, 100, 3000);
	assert_true(ledger_deliver_all(cluster, 420 * MILLISECOND) >= 400 * MILLISECOND);
	assert_on_second_network();
}

/* The RC ACK has come, so the QP has nothing to time out on. */
static void silence_is_noticed_while_only_an_ack_is_awaited(void **state)
{
	connect_nodes();
	letter_send(a, b, PORT, 1);
	cluster_run(cluster, 100 * MICROSECOND);
	node_kill(b);
	node_start(b);
	b->is_cut[0] = true;
	ledger_settle(cluster, 520 * MILLISECOND);
	assert_on_second_network();
}

static void restart_fails_what_may_have_been_lost_and_nothing_else(void **state)
{
	struct letter *doubtful, *later;

	connect_nodes();
	send_many(b, a, PORT, 5, 1);
	ledger_deliver_all(cluster, 10 * MILLISECOND);
	doubtful = letter_send(a, b, PORT, 1);
	node_kill(b);
	cluster_run(cluster, 3 * SECOND);
	later = letter_send(a, b, PORT, 1);
	node_start(b);
	letter_send(b, a, PORT, 1);
	ledger_settle(cluster, 5 * SECOND);
	assert_int_equal(doubtful->error, ECONNRESET);
	assert_true(later->is_delivered);
	assert_int_equal(node_connection(a).next_expected, 2);
	assert_int_equal(counted(a, RDS_PEER_RESTARTS), 1);
}

static void dead_peer_outlasts_orphans_and_no_others(void **state)
{
	uint64_t timeout = usual_config.orphan_timeout_ms * MILLISECOND;
	struct letter *orphan = letter_send(a, b, PORT, 1), *kept = letter_send(a, b, PORT, 1);

	node_kill(b);
	cluster_run(cluster, 2 * timeout);
	orphan->message.is_orphan = true;
	cluster_run(cluster, timeout - SECOND);
	assert_false(orphan->is_over);
	cluster_run(cluster, timeout / 4);
	assert_int_equal(orphan->error, ETIMEDOUT);
	node_start(b);
	ledger_settle(cluster, 20 * SECOND);
	assert_true(kept->is_delivered);
}

/* The node reads the clock once a turn, and a link may go down in the middle of that. */
static void orphans_survive_a_turn_that_began_before_the_link_fell(void **state)
{
	struct letter *orphan;
	uint64_t turn_began;

	connect_nodes();
	cluster_run(cluster, usual_config.orphan_timeout_ms * MILLISECOND / 4);
	a->is_cut[0] = true;
	orphan = letter_send(a, b, PORT, 1);
	orphan->message.is_orphan = true;
	turn_began = cluster_now(cluster);
	cluster_run(cluster, MILLISECOND);
	node_set_link(a, 0, false);
	rds_poll(&a->rds, turn_began);
	assert_false(orphan->is_over);
	ledger_settle(cluster, 5 * SECOND);
	assert_true(orphan->is_delivered);
}

static void stall_notices_pass_data_that_cannot_move(void **state)
{
	connect_nodes();
	a->is_full = true;
	send_many(b, a, PORT, 100, 5000);
	cluster_run(cluster, 10 * MILLISECOND);
	assert_int_equal(counted(b, RDS_SENDS_POSTED), usual_config.credits);
	node_stall(b, PORT, true);
	letter_send(a, b, OTHER_PORT, 1);
	cluster_run(cluster, MILLISECOND);
	assert_true(node_sees_stall(a, b, PORT));
	assert_int_equal(node_connection(a).unacknowledged, 0);
	a->is_full = false;
	ledger_deliver_all(cluster, 20 * MILLISECOND);
}

static void any_number_of_stalls_reach_the_peer(void **state)
{
	for (unsigned linux_turn = 0; linux_turn < 2; linux_turn++) {
		cluster->hides_marks = linux_turn;
		for (unsigned port = 1; port <= UINT16_MAX; port += 7)
			node_stall(b, port, true);
		connect_nodes();
		assert_memory_equal(a->peer_stalled[1], b->stalled, sizeof(b->stalled));
		node_stall(b, 8, false);
		cluster_run(cluster, MILLISECOND);
		assert_memory_equal(a->peer_stalled[1], b->stalled, sizeof(b->stalled));
		tear_down(state);
		set_up(state);
	}
}

static void stalled_port_gets_an_overdraft_and_holds_up_no_other(void **state)
{
	struct letter *other;

	connect_nodes();
	node_stall(b, PORT, true);
	cluster_run(cluster, MILLISECOND);
	send_many(a, b, PORT, 8, 512 << 10);
	other = letter_send(a, b, OTHER_PORT, 1);
	cluster_run(cluster, 2 * usual_config.idle_disconnect_ms * MILLISECOND);
	assert_true(other->is_over);
	assert_int_equal(node_connection(a).queued, 4);
	letter_send(a, b, PORT, 1);
	node_stall(b, PORT, false);
	ledger_deliver_all(cluster, SECOND);
}

static void stall_ends_with_the_node_that_had_it(void **state)
{
	connect_nodes();
	node_stall(b, PORT, true);
	cluster_run(cluster, MILLISECOND);
	node_kill(b);
	node_start(b);
	cluster_run(cluster, SECOND);
	assert_false(node_sees_stall(a, b, PORT));
}

static void pings_are_answered(void **state)
{
	send_many(a, b, 0, 3, 0);
	ledger_deliver_all(cluster, 10 * MILLISECOND);
	assert_int_equal(a->pongs, 3);
}

static struct letter *send_transfer(enum transfer_kind kind, uint32_t length)
{
	struct letter *letter = letter_write(a, b, PORT, 10);

	letter_add_transfer(letter, kind, length);
	return letter_post(letter);
}

static void transfers_precede_their_messages(void **state)
{
	for (unsigned i = 0; i < 100; i++)
		send_transfer(TRANSFER_WRITE + i % 4, i < 2 ? RDS_MESSAGE_MAX : 100 * i)
			->is_refusable = i % 7 == 6;
	ledger_deliver_all(cluster, SECOND);
	assert_int_equal(counted(b, RDS_TRANSFERS_SERVED), 100);
	assert_int_equal(counted(a, RDS_CONNECTS), 1);
}

static void transfer_that_is_cut_is_reported_and_not_repeated(void **state)
{
	struct letter *cut, *next;

	connect_nodes();
	cut = send_transfer(TRANSFER_FETCH_ADD, 0);
	next = letter_send(a, b, PORT, 1);
	while (!cut->is_executed)
		cluster_run(cluster, MICROSECOND);
	node_set_link(a, 0, false);
	ledger_settle(cluster, 10 * MILLISECOND);
	assert_int_equal(cut->transfer_status, RDS_RDMA_DROPPED);
	assert_int_equal(cut->error, ECONNRESET);
	assert_int_equal(next->error, 0);
}

static void cancel_stops_a_message_that_is_half_sent(void **state)
{
	struct letter *long_one;

	connect_nodes();
	long_one = letter_send(a, b, PORT, RDS_MESSAGE_MAX);
	letter_send(a, b, PORT, 1);
	cluster_run(cluster, 100 * MICROSECOND);
	letter_cancel(long_one);
	ledger_settle(cluster, 10 * MILLISECOND);
	assert_false(long_one->is_delivered);
}

static void spoil_one_header(struct cluster *unused, const struct qp *qp, uint8_t *bytes,
			     size_t size)
{
	bytes[3] ^= 1;
	cluster->tamper = NULL;
}

static void bad_checksum_ends_the_session_and_loses_nothing(void **state)
{
	connect_nodes();
	cluster->tamper = spoil_one_header;
	connect_nodes();
	assert_int_equal(counted(b, RDS_PROTOCOL_ERRORS), 1);
	assert_int_equal(counted(a, RDS_MESSAGES_RESENT), 1);
}

static void check_linux_header(struct cluster *unused, const struct qp *qp, uint8_t *bytes,
			       size_t size)
{
	struct rds_header header;

	assert_true(rds_header_decode(bytes, &header));
	assert_int_equal(header.kind, RDS_KIND_MESSAGE);
	assert_int_equal(header.credits, 0);
	assert_int_equal(size - RDS_HEADER_SIZE, header.length % RDS_LINUX_FRAGMENT);
}

static void linux_gets_none_of_our_additions(void **state)
{
	cluster->hides_marks = true;
	cluster->tamper = check_linux_header;
	send_many(a, b, PORT, 20, 13);
	send_many(a, b, PORT, 20, 5000);
	ledger_deliver_all(cluster, 10 * MILLISECOND);
	assert_int_equal(counted(a, RDS_SENDS_POSTED), 2 + 20 + 2 * 20);
}

static struct letter *send_verb(const struct region *region, enum transfer_kind kind,
				uint64_t offset)
{
	struct letter *letter = letter_write(a, b, PORT, 10);

	letter_add_transfer(letter, kind, sizeof(uint64_t));
	letter->transfer.key = region->key->rkey;
	letter->transfer.offset = offset;
	letter->transfer.operands = (struct atomic_operands){ .swap_add = 2 };
	return letter_post(letter);
}

static void linux_regions_are_reached_by_verbs(void **state)
{
	uint64_t words[] = { 0, 40 };
	struct region_attr attr = { (uintptr_t)words, sizeof(words), 0,
				    IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE };
	struct letter *write, *add, *read, *masked, *outside;
	struct region *region;
	struct refusal why;

	cluster->hides_marks = true;
	assert_int_equal(region_create(b->rds.pd, &attr, &region, &why), 0);
	write = send_verb(region, TRANSFER_WRITE, 0);
	add = send_verb(region, TRANSFER_FETCH_ADD, 8);
	read = send_verb(region, TRANSFER_READ, 8);
	ledger_deliver_all(cluster, 10 * MILLISECOND);
	assert_memory_equal(words, write->transfer.data, sizeof(uint64_t));
	assert_int_equal(*(uint64_t *)add->transfer.data, 40);
	assert_int_equal(*(uint64_t *)read->transfer.data, 42);

	masked = send_verb(region, TRANSFER_COMPARE_SWAP, 8);
	outside = send_verb(region, TRANSFER_WRITE, 16);
	outside->is_refusable = true;
	ledger_settle(cluster, 10 * MILLISECOND);
	assert_int_equal(masked->transfer_status, RDS_RDMA_OTHER_ERROR);
	assert_int_equal(outside->transfer_status, RDS_RDMA_REMOTE_ERROR);
	region_destroy(region, &why);
}

static void make_an_answer(struct cluster *unused, const struct qp *qp, uint8_t *bytes, size_t size)
{
	struct rds_header header;

	if (qp->nic != b->rds.nic || !rds_header_decode(bytes, &header))
		return;
	header.kind = RDS_KIND_REFUSAL;
	header.sequence = node_connection(a).next_sent - 1;
	rds_header_encode(&header, bytes);
	cluster->tamper = NULL;
}

static void linux_cannot_answer_a_verb_with_a_parcel(void **state)
{
	uint64_t word;
	struct region_attr attr = { (uintptr_t)&word, sizeof(word), 0,
				    IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE };
	struct letter *write;
	struct region *region;
	struct refusal why;

	cluster->hides_marks = true;
	connect_nodes();
	assert_int_equal(region_create(b->rds.pd, &attr, &region, &why), 0);
	node_add_rule(a, "drop op=write");
	write = send_verb(region, TRANSFER_WRITE, 0);
	write->is_refusable = true;
	cluster_run(cluster, MILLISECOND);
	cluster->tamper = make_an_answer;
	letter_send(b, a, PORT, 0);
	cluster_run(cluster, MILLISECOND);
	assert_int_equal(counted(a, RDS_PROTOCOL_ERRORS), 1);
	assert_int_equal(write->transfer_status, RDS_RDMA_DROPPED);
	region_destroy(region, &why);
}

static void failed_queues_are_replaced(void **state)
{
	connect_nodes();
	node_add_rule(a, "cq-error op=send nth=3");
	node_add_rule(b, "srq-error op=send dir=in nth=30");
	send_many(a, b, PORT, 100, 3000);
	ledger_deliver_all(cluster, SECOND);
	assert_int_equal(a->rds.nic->cqs_created, 2);
	assert_int_equal(b->rds.nic->srqs_created, 2);
}

static void failed_port_leaves_the_other(void **state)
{
	connect_nodes();
	node_add_rule(a, "device-fatal op=send nth=3");
	send_many(a, b, PORT, 100, 3000);
	ledger_deliver_all(cluster, SECOND);
	assert_on_second_network();
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	static const struct CMUnitTest tests[] = {
		TEST(first_send_makes_one_connection_of_two_qps),
		TEST(every_length_around_a_fragment_arrives),
		TEST(small_messages_share_sends),
		TEST(replies_carry_the_acknowledgements),
		TEST(both_sides_call_at_once),
		TEST(idle_connection_is_dropped_and_made_again),
		TEST(long_message_is_not_idleness),
		TEST(link_that_goes_down_is_left_at_once),
		TEST(silent_path_is_left_after_the_timeout),
		TEST(silence_is_noticed_while_only_an_ack_is_awaited),
		TEST(restart_fails_what_may_have_been_lost_and_nothing_else),
		TEST(dead_peer_outlasts_orphans_and_no_others),
		TEST(orphans_survive_a_turn_that_began_before_the_link_fell),
		TEST(stall_notices_pass_data_that_cannot_move),
		TEST(any_number_of_stalls_reach_the_peer),
		TEST(stalled_port_gets_an_overdraft_and_holds_up_no_other),
		TEST(stall_ends_with_the_node_that_had_it),
		TEST(pings_are_answered),
		TEST(transfers_precede_their_messages),
		TEST(transfer_that_is_cut_is_reported_and_not_repeated),
		TEST(cancel_stops_a_message_that_is_half_sent),
		TEST(bad_checksum_ends_the_session_and_loses_nothing),
		TEST(linux_gets_none_of_our_additions),
		TEST(linux_regions_are_reached_by_verbs),
		TEST(linux_cannot_answer_a_verb_with_a_parcel),
		TEST(failed_queues_are_replaced),
		TEST(failed_port_leaves_the_other),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
