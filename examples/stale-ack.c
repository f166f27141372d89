/*
 * An ACK from before a RESET meets a new connection that uses the same PSN.
 *
 *	stale-ack on
 *	VERBATIM_SET=stale-guard=off stale-ack off
 */
#include "example.h"

#include <inttypes.h>
#include <string.h>

static void be_fooled(struct pair pair)
{
	struct ibv_wc sent = await_completion(pair.requester->send_cq);

	step("SEND %" PRIu64 " completes: %s.", sent.wr_id, ibv_wc_status_str(sent.status));
	check(sent.wr_id == 2 && sent.status == IBV_WC_SUCCESS);
	check(is_empty(pair.responder->recv_cq));
	step("Yet nobody has received it, or ever will. That is the hazard of hardware.");
}

static void be_guarded(struct pair pair)
{
	await_counter("stale_refused", 1);
	check(is_empty(pair.requester->send_cq));
	step("The guard refuses it, and SEND 2 goes on waiting.");

	post_receive(pair.responder, 2, NULL);
	check(await_completion(pair.responder->recv_cq).status == IBV_WC_SUCCESS);
	check(await_completion(pair.requester->send_cq).status == IBV_WC_SUCCESS);
	step("A receive is posted. SEND 2 arrives, and only then completes.");
}

int main(int argc, char **argv)
{
	if (argc != 2 || (strcmp(argv[1], "on") != 0 && strcmp(argv[1], "off") != 0)) {
		fprintf(stderr, "usage: %s (on | off), as the setting stale-guard is\n", argv[0]);
		return EXIT_FAILURE;
	}
	open_device();

	struct pair pair = make_pair(0);
	int hold = add_rule("hold op=ack dir=in");

	post_receive(pair.responder, 1, NULL);
	post_send(pair.requester, 1, NULL);
	await_rule(hold, 1);
	check(await_completion(pair.responder->recv_cq).status == IBV_WC_SUCCESS);
	step("SEND 1 arrives with PSN 0. Its ACK is delayed in the network.");

	reset_qp(pair.requester);
	reset_qp(pair.responder);
	connect_qps(pair.requester, pair.responder, 0);
	step("Both QPs are reset, and connect again from PSN 0.");

	post_send(pair.requester, 2, NULL);
	step("SEND 2 is posted, for PSN 0. There is no receive for it, so it cannot succeed.");

	step("The old ACK for PSN 0 arrives.");
	check(!verbatim_remove_rule(hold));
	if (!strcmp(argv[1], "on"))
		be_guarded(pair);
	else
		be_fooled(pair);
	return EXIT_SUCCESS;
}
