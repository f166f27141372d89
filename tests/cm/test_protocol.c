/* The CM protocol in the simulator: one scenario at a time. Node 0 connects to node 1. */
#include "cm/world.h"

#include <errno.h>

#define ACTIVE_QPN 0x100
#define PASSIVE_QPN 0x200
#define A_MOMENT MILLISECOND
#define ONE_REPEAT (5 * SECOND)
#define ALL 1000

static struct world *world;
static struct node *near, *far;
static struct client *active, *passive;

static int set_up(void **state)
{
	world = world_create(1, &(struct network_conditions){ .latency = 10 * MICROSECOND });
	near = &world->nodes[0];
	far = &world->nodes[1];
	return 0;
}

/* Whatever a test leaves behind must wind down once it is released. */
static int tear_down(void **state)
{
	list_for_each(link, &world->clients)
		client_release(container_of(link, struct client, link));
	near->verdict = far->verdict = CM_REQUEST_DROPPED;
	world_run(world, NEVER);
	for (unsigned i = 0; i < NODES; i++) {
		const struct cm *cm = &world->nodes[i].cm;

		assert_int_equal(cm->by_local_id.count + cm->by_remote_id.count +
					 cm->by_remote_qpn.count,
				 0);
	}
	world_destroy(world);
	return 0;
}

static void send_request(struct cm_message request)
{
	active = client_connect(near, 1, &request);
	world_run(world, A_MOMENT);
	passive = far->newest;
}

static void run_to_reply(struct cm_message request)
{
	send_request(request);
	assert_true(client_accept(passive, PASSIVE_QPN));
	world_run(world, A_MOMENT);
}

static void establish(void)
{
	run_to_reply(request_from(ACTIVE_QPN));
	assert_true(cm_confirm(active->connection));
	world_run(world, A_MOMENT);
}

static void assert_rejected(const struct client *client, enum cm_reject_reason reason)
{
	assert_true(client->events[CM_EVENT_REJECTED]);
	assert_int_equal(client->heard.reason, reason);
}

static void a_reply_without_an_id_is_none(void **state)
{
	struct cm_peer from = peer_at(1);
	struct cm_message reply;
	uint8_t mad[MAD_SIZE];

	far->to_lose[CM_REP] = 1;
	run_to_reply(request_from(ACTIVE_QPN));
	assert_true(cm_decode(passive->connection->last_sent, MAD_SIZE, &reply));
	reply.local_id = 0;
	cm_encode(&reply, mad);
	cm_receive(&near->cm, &from, mad, MAD_SIZE);
	assert_false(active->events[CM_EVENT_REPLIED]);
	world_run(world, ONE_REPEAT);
	assert_true(active->events[CM_EVENT_REPLIED]);
}

static void the_terms_cross_over(void **state)
{
	struct ibv_qp_attr a, b;

	establish();
	assert_true(passive->events[CM_EVENT_ESTABLISHED]);
	assert_true(cm_qp_attributes(active->connection, IBV_QPS_RTS, &a) & IBV_QP_RNR_RETRY);
	assert_true(cm_qp_attributes(passive->connection, IBV_QPS_RTR, &b) & IBV_QP_MIN_RNR_TIMER);
	assert_int_equal(a.dest_qp_num, PASSIVE_QPN);
	assert_int_equal(b.dest_qp_num, ACTIVE_QPN);
	assert_int_equal(a.sq_psn, b.rq_psn);
	assert_int_equal(b.sq_psn, a.rq_psn);
	assert_int_not_equal(a.sq_psn, b.sq_psn);
	assert_true(a.max_rd_atomic == 3 && b.max_dest_rd_atomic == 3);
	assert_true(b.max_rd_atomic == 1 && a.max_dest_rd_atomic == 1);
	assert_true(a.retry_cnt == 4 && b.retry_cnt == 4);
	assert_true(a.rnr_retry == 6 && b.rnr_retry == 5);
	assert_true(a.timeout == 17 && b.timeout == 17);
	assert_true(a.path_mtu == IBV_MTU_1024 && b.path_mtu == IBV_MTU_1024);
}

static void xrc_has_one_requester_and_one_responder(void **state)
{
	struct cm_message request = request_from(ACTIVE_QPN);
	struct ibv_qp_attr qp;

	cm_set_transport(&request, CM_TRANSPORT_XRC);
	run_to_reply(request);
	assert_true(active->heard.qpn == 0 && active->heard.eecn == PASSIVE_QPN);
	assert_false(cm_qp_attributes(active->connection, IBV_QPS_RTR, &qp) & IBV_QP_MIN_RNR_TIMER);
	assert_int_equal(qp.dest_qp_num, PASSIVE_QPN);
	assert_true(cm_qp_attributes(active->connection, IBV_QPS_RTS, &qp) & IBV_QP_RETRY_CNT);
	assert_true(cm_qp_attributes(passive->connection, IBV_QPS_RTR, &qp) & IBV_QP_MIN_RNR_TIMER);
	assert_false(cm_qp_attributes(passive->connection, IBV_QPS_RTS, &qp) & IBV_QP_RETRY_CNT);
}

static void silence_is_unreachable_after_sixteen_tries(void **state)
{
	near->to_lose[CM_REQ] = ALL;
	send_request(request_from(ACTIVE_QPN));
	world_run(world, NEVER);
	assert_true(active->events[CM_EVENT_UNREACHABLE]);
	assert_int_equal(near->sent[CM_REQ], 16);
	assert_in_range(active->heard_at, 69 * SECOND, 80 * SECOND);
}

static void without_timeouts_a_request_is_repeated_for_ever(void **state)
{
	near->cm.never_gives_up = true;
	near->to_lose[CM_REQ] = 100;
	send_request(request_from(ACTIVE_QPN));
	world_run(world, 600 * SECOND);
	assert_false(active->events[CM_EVENT_UNREACHABLE]);
	assert_int_equal(far->requests, 1);
}

static void a_slow_listener_asks_for_patience(void **state)
{
	send_request(request_from(ACTIVE_QPN));
	assert_int_equal(far->sent[CM_MRA], 0);
	world_run(world, 300 * SECOND);
	assert_in_range(far->sent[CM_MRA], 1, 5);
	assert_int_equal(far->requests, 1);
	assert_true(client_accept(passive, PASSIVE_QPN));
	world_run(world, 300 * SECOND);
	assert_in_range(near->sent[CM_MRA], 1, 5);
	assert_true(cm_confirm(active->connection));
	world_run(world, A_MOMENT);
	assert_true(passive->events[CM_EVENT_ESTABLISHED]);
}

static void each_lost_message_is_made_up_for(void **state)
{
	near->to_lose[CM_REQ] = far->to_lose[CM_REP] = near->to_lose[CM_RTU] = 1;
	near->to_lose[CM_DREQ] = far->to_lose[CM_DREP] = 1;
	send_request(request_from(ACTIVE_QPN));
	world_run(world, ONE_REPEAT);
	passive = far->newest;
	assert_true(client_accept(passive, PASSIVE_QPN));
	world_run(world, ONE_REPEAT);
	assert_true(cm_confirm(active->connection));
	world_run(world, ONE_REPEAT);
	assert_true(passive->events[CM_EVENT_ESTABLISHED]);
	cm_disconnect(active->connection);
	world_run(world, ONE_REPEAT);
	assert_true(passive->events[CM_EVENT_DISCONNECTED]);
	client_release(passive);
	world_run(world, NEVER);
	assert_true(active->events[CM_EVENT_DISCONNECTED] && !active->timed_out);
	assert_int_equal(far->sent[CM_DREP], 2);
}

static void data_can_stand_in_for_the_rtu(void **state)
{
	near->to_lose[CM_RTU] = ALL;
	establish();
	assert_true(cm_notify_established(passive->connection));
	assert_false(cm_notify_established(passive->connection));
	world_run(world, NEVER);
	assert_true(passive->events[CM_EVENT_ESTABLISHED]);
	assert_int_equal(far->sent[CM_REP], 1);
}

static void an_unanswered_reply_ends_both_sides(void **state)
{
	near->to_lose[CM_RTU] = ALL;
	establish();
	world_run(world, NEVER);
	assert_true(passive->events[CM_EVENT_UNREACHABLE]);
	assert_rejected(active, CM_REJECT_TIMEOUT);
}

static void a_disconnect_waits_for_the_peer_then_for_timewait(void **state)
{
	establish();
	cm_disconnect(active->connection);
	world_run(world, SECOND);
	assert_true(passive->events[CM_EVENT_DISCONNECTED]);
	assert_false(active->events[CM_EVENT_DISCONNECTED]);
	cm_disconnect(passive->connection);
	world_run(world, 500 * MILLISECOND);
	assert_true(active->events[CM_EVENT_DISCONNECTED]);
	assert_false(active->events[CM_EVENT_TIMEWAIT_EXIT]);
	world_run(world, 100 * MILLISECOND);
	assert_true(active->events[CM_EVENT_TIMEWAIT_EXIT] &&
		    passive->events[CM_EVENT_TIMEWAIT_EXIT]);
}

static void an_unanswered_disconnect_ends_in_the_end(void **state)
{
	establish();
	cm_disconnect(active->connection);
	world_run(world, NEVER);
	assert_true(active->timed_out && active->events[CM_EVENT_TIMEWAIT_EXIT]);
}

static void disconnects_may_cross(void **state)
{
	establish();
	cm_disconnect(active->connection);
	cm_disconnect(passive->connection);
	world_run(world, A_MOMENT);
	assert_true(active->events[CM_EVENT_DISCONNECTED] &&
		    passive->events[CM_EVENT_DISCONNECTED]);
}

static void releasing_tells_the_peer_in_every_state(void **state)
{
	send_request(request_from(1));
	client_release(active);
	world_run(world, A_MOMENT);
	assert_rejected(passive, CM_REJECT_TIMEOUT);
	assert_false(client_accept(passive, PASSIVE_QPN));

	send_request(request_from(2));
	client_release(passive);
	world_run(world, A_MOMENT);
	assert_rejected(active, CM_REJECT_CONSUMER);

	run_to_reply(request_from(3));
	client_release(active);
	world_run(world, A_MOMENT);
	assert_rejected(passive, CM_REJECT_CONSUMER);

	run_to_reply(request_from(4));
	client_release(passive);
	world_run(world, A_MOMENT);
	assert_rejected(active, CM_REJECT_CONSUMER);

	establish();
	near->to_lose[CM_DREQ] = 1;
	client_release(active);
	world_run(world, ONE_REPEAT);
	assert_true(passive->events[CM_EVENT_DISCONNECTED]);
}

static void a_duplicate_in_timewait_is_no_new_request(void **state)
{
	struct cm_peer from = peer_at(0);

	send_request(request_from(ACTIVE_QPN));
	assert_true(cm_reject(passive->connection, CM_REJECT_CONSUMER, NULL, 0));
	client_release(passive);
	cm_receive(&far->cm, &from, near->last_sent, MAD_SIZE);
	assert_int_equal(far->requests, 1);
	assert_int_equal(far->sent[CM_REJ], 2);
}

static void a_connected_qp_makes_a_request_stale(void **state)
{
	struct client *old;

	establish();
	old = active;
	send_request(request_from(ACTIVE_QPN));
	assert_rejected(active, CM_REJECT_STALE_CONNECTION);
	assert_true(old->events[CM_EVENT_DISCONNECTED]);
	client_release(old);
	world_run(world, A_MOMENT);
	assert_true(passive->events[CM_EVENT_DISCONNECTED]);
	establish();
	assert_true(passive->events[CM_EVENT_ESTABLISHED]);
}

static void a_connected_qp_makes_a_reply_stale(void **state)
{
	establish();
	run_to_reply(request_from(ACTIVE_QPN + 1));
	assert_rejected(active, CM_REJECT_STALE_CONNECTION);
	assert_rejected(passive, CM_REJECT_STALE_CONNECTION);
}

static void bad_requests_are_rejected_with_their_reason(void **state)
{
	struct cm_message request = request_from(ACTIVE_QPN);

	request.mtu = 6;
	send_request(request);
	assert_rejected(active, CM_REJECT_INVALID_MTU);
	request = request_from(ACTIVE_QPN);
	request.service_type = 2;
	send_request(request);
	assert_rejected(active, CM_REJECT_INVALID_TRANSPORT);
	assert_int_equal(far->requests, 0);
}

static void a_dropped_request_comes_again(void **state)
{
	far->verdict = CM_REQUEST_DROPPED;
	send_request(request_from(ACTIVE_QPN));
	far->verdict = CM_REQUEST_TAKEN;
	world_run(world, ONE_REPEAT);
	assert_int_equal(far->requests, 1);
	assert_int_equal(far->sent[CM_REJ], 0);
}

static void a_redirected_request_gets_all_its_tries_again(void **state)
{
	far->verdict = CM_REJECT_INVALID_SERVICE_ID;
	send_request(request_from(ACTIVE_QPN));
	near->to_lose[CM_REQ] = CM_MAX_RETRIES;
	cm_redirect(active->connection, 2, SECOND);
	world_run(world, SECOND - 1);
	assert_int_equal(near->sent[CM_REQ], 1);
	world_run(world, CM_MAX_RETRIES * ONE_REPEAT);
	assert_true(client_accept(world->nodes[2].newest, PASSIVE_QPN));
	world_run(world, A_MOMENT);
	assert_true(active->events[CM_EVENT_REPLIED]);
}

static void a_third_party_cannot_end_a_connection(void **state)
{
	struct cm_peer stranger = peer_at(2);

	establish();
	near->to_lose[CM_DREQ] = ALL;
	cm_disconnect(active->connection);
	cm_receive(&far->cm, &stranger, near->last_sent, MAD_SIZE);
	assert_int_equal(passive->connection->state, CM_ESTABLISHED);
}

static void lookups_succeed_fail_and_repeat(void **state)
{
	struct cm_message lookup = { .kind = CM_SIDR_REQ, .service_id = 0x01110001 };

	near->to_lose[CM_SIDR_REQ] = 1;
	send_request(lookup);
	world_run(world, 3 * ONE_REPEAT);
	assert_int_equal(far->requests, 1);
	assert_true(client_accept(far->newest, PASSIVE_QPN));
	world_run(world, A_MOMENT);
	assert_true(active->events[CM_EVENT_REPLIED] && active->heard.reason == CM_SIDR_SUCCESS);
	assert_true(active->heard.qpn == PASSIVE_QPN && active->heard.qkey == 0x1234);

	send_request(lookup);
	client_release(passive);
	world_run(world, A_MOMENT);
	assert_int_equal(active->heard.reason, CM_SIDR_REJECTED);

	far->verdict = CM_REJECT_INVALID_SERVICE_ID;
	send_request(lookup);
	assert_int_equal(active->heard.reason, CM_SIDR_UNSUPPORTED);

	far->verdict = CM_REQUEST_DROPPED;
	send_request(lookup);
	world_run(world, NEVER);
	assert_true(active->events[CM_EVENT_UNREACHABLE]);
}

static void a_dead_member_ends_its_connections_and_no_others(void **state)
{
	struct cm_message request = request_from(9);
	struct client *connected, *elsewhere = client_connect(near, 2, &request);

	establish();
	connected = active;
	send_request(request_from(ACTIVE_QPN + 1));
	cm_member_gone(&near->cm, 1);
	assert_true(connected->events[CM_EVENT_DISCONNECTED]);
	assert_rejected(active, CM_REJECT_CONSUMER);
	assert_int_equal(elsewhere->connection->state, CM_REQ_SENT);
}

static void between_hosts_a_loss_costs_no_seconds(void **state)
{
	world->member_flags = CM_REMOTE_MEMBER;
	near->to_lose[CM_REQ] = far->to_lose[CM_REP] = near->to_lose[CM_RTU] = 1;
	send_request(request_from(ACTIVE_QPN));
	world_run(world, 50 * MILLISECOND);
	passive = far->newest;
	assert_true(client_accept(passive, PASSIVE_QPN));
	world_run(world, 50 * MILLISECOND);
	assert_true(cm_confirm(active->connection));
	world_run(world, 100 * MILLISECOND);
	assert_true(passive->events[CM_EVENT_ESTABLISHED]);
	assert_int_equal(far->requests, 1);
}

static void early_repeats_do_not_shorten_the_wait(void **state)
{
	world->member_flags = CM_REMOTE_MEMBER;
	near->to_lose[CM_REQ] = ALL;
	send_request(request_from(ACTIVE_QPN));
	world_run(world, NEVER);
	assert_true(active->events[CM_EVENT_UNREACHABLE]);
	assert_true(active->heard_at >= 16 * cm_duration(CM_RESPONSE_TIME));
	assert_in_range(near->sent[CM_REQ], 17, 26);
}

static void a_host_that_has_forgotten_a_connection_ends_it(void **state)
{
	world->member_flags = CM_REMOTE_MEMBER;
	establish();
	near->to_lose[CM_MRA] = 20;
	world_run(world, 60 * SECOND);
	assert_int_equal(active->connection->state, CM_ESTABLISHED);

	cm_free(&far->cm);
	passive->connection = NULL;
	assert_true(cm_init(&far->cm, near->cm.ops));
	world_run(world, SECOND + A_MOMENT);
	assert_true(active->events[CM_EVENT_DISCONNECTED]);
}

static void only_a_returned_message_of_ours_counts(void **state)
{
	struct client *connected;
	uint8_t forged[MAD_SIZE];

	world->member_flags = CM_REMOTE_MEMBER;
	establish();
	connected = active;
	cm_encode(&(struct cm_message){ .kind = CM_MRA,
					.local_id = active->connection->local_id + 1 },
		  forged);
	cm_bounce(&near->cm, forged, ECONNREFUSED);
	cm_bounce(&near->cm, near->last_sent, EHOSTUNREACH);
	assert_int_equal(connected->connection->state, CM_ESTABLISHED);

	send_request(request_from(ACTIVE_QPN + 1));
	cm_bounce(&near->cm, near->last_sent, ECONNREFUSED);
	assert_rejected(active, CM_REJECT_INVALID_SERVICE_ID);
	assert_true(connected->events[CM_EVENT_DISCONNECTED]);
}

#define scenario(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		scenario(the_terms_cross_over),
		scenario(xrc_has_one_requester_and_one_responder),
		scenario(silence_is_unreachable_after_sixteen_tries),
		scenario(without_timeouts_a_request_is_repeated_for_ever),
		scenario(a_slow_listener_asks_for_patience),
		scenario(each_lost_message_is_made_up_for),
		scenario(data_can_stand_in_for_the_rtu),
		scenario(an_unanswered_reply_ends_both_sides),
		scenario(a_disconnect_waits_for_the_peer_then_for_timewait),
		scenario(an_unanswered_disconnect_ends_in_the_end),
		scenario(disconnects_may_cross),
		scenario(releasing_tells_the_peer_in_every_state),
		scenario(a_duplicate_in_timewait_is_no_new_request),
		scenario(a_connected_qp_makes_a_request_stale),
		scenario(a_connected_qp_makes_a_reply_stale),
		scenario(bad_requests_are_rejected_with_their_reason),
		scenario(a_reply_without_an_id_is_none),
		scenario(a_dropped_request_comes_again),
		scenario(a_redirected_request_gets_all_its_tries_again),
		scenario(a_third_party_cannot_end_a_connection),
		scenario(lookups_succeed_fail_and_repeat),
		scenario(a_dead_member_ends_its_connections_and_no_others),
		scenario(between_hosts_a_loss_costs_no_seconds),
		scenario(early_repeats_do_not_shorten_the_wait),
		scenario(a_host_that_has_forgotten_a_connection_ends_it),
		scenario(only_a_returned_message_of_ours_counts),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
