/* RESET with the retry timer armed: the timer is disarmed, and the request freed, not drained. */
#include "example.h"

#include <inttypes.h>
#include <unistd.h>

#define TIMEOUT 15 /* 134 ms */
#define TIMEOUT_US (4096 * (1 << TIMEOUT) / 1000)

int main(void)
{
	open_device();

	struct pair pair = make_pair(TIMEOUT);
	struct ibv_mr *message = make_buffer(64, 0), *buffer = make_buffer(64, 0);
	int loss = add_rule("drop op=send");

	post_receive(pair.responder, 1, buffer);
	post_send(pair.requester, 2, message);
	await_rule(loss, 1);
	step("A SEND is lost. It stays in the replay buffer, and the retry timer is armed.");

	await_rule(loss, 2);
	step("The timer fires. The SEND goes again, and is lost again.");

	reset_qp(pair.requester);

	int64_t attempts = verbatim_rule_firings(loss);

	step("RESET, with the timer armed, after %" PRId64 " attempts.", attempts);
	check(!ibv_dereg_mr(message));
	step("Nothing refers to the message any more, so we deregister it.");

	usleep(3 * TIMEOUT_US);
	step("Three timeouts later there have been %" PRId64 " attempts, and no completion.",
	     verbatim_rule_firings(loss));
	check(verbatim_rule_firings(loss) == attempts && is_empty(pair.requester->send_cq));

	check(!verbatim_remove_rule(loss));
	reset_qp(pair.responder);
	connect_qps(pair.requester, pair.responder, TIMEOUT);
	post_receive(pair.responder, 3, buffer);
	post_send(pair.requester, 4, NULL);

	struct ibv_wc sent = await_completion(pair.requester->send_cq);
	struct ibv_wc received = await_completion(pair.responder->recv_cq);

	step("Connected again, the first completion is of new work: wr_id %" PRIu64 ", %s.",
	     sent.wr_id, ibv_wc_status_str(sent.status));
	check(sent.wr_id == 4 && !sent.status && received.wr_id == 3 && !received.byte_len);
	return EXIT_SUCCESS;
}
