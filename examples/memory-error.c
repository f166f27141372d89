/* A 24 KiB SEND meets host memory that fails at page 4. Exactly 12 KiB stay where they landed. */
#include "example.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void send_and_fail(struct ibv_mr *message, struct ibv_mr *buffer)
{
	struct pair pair = make_pair(18);
	struct verbatim_explanation explanation;

	post_receive(pair.responder, 1, buffer);
	post_receive(pair.responder, 2, buffer);
	step("24 KiB are sent to six pages, with a second receive posted behind them.");
	post_send(pair.requester, 3, message);

	enum ibv_wc_status first = await_completion(pair.responder->recv_cq).status;
	enum ibv_wc_status second = await_completion(pair.responder->recv_cq).status;
	enum ibv_wc_status sent = await_completion(pair.requester->send_cq).status;

	step("The receive: %s. The second: %s.", ibv_wc_status_str(first),
	     ibv_wc_status_str(second));
	step("The SEND: %s.", ibv_wc_status_str(sent));
	check(first == IBV_WC_LOC_QP_OP_ERR && second == IBV_WC_WR_FLUSH_ERR);
	check(sent == IBV_WC_REM_OP_ERR);

	check(state_of(pair.responder) == IBV_QPS_ERR && state_of(pair.requester) == IBV_QPS_ERR);
	step("Both QPs are in ERROR.");

	check(!verbatim_explain(pair.responder, &explanation));
	step("No completion says how much landed. verbatim does: %" PRIu64 " bytes.",
	     explanation.bytes_landed);
	check(explanation.bytes_landed == 3 * PAGE);
	check(!memcmp(buffer->addr, message->addr, 3 * PAGE));
}

int main(void)
{
	open_device();

	struct ibv_mr *message = make_buffer(6 * PAGE, 0), *buffer = make_buffer(6 * PAGE, 0);
	int failure = add_rule("memory-error op=recv offset=12KiB");

	memset(message->addr, 'm', message->length);
	chapter("By a rule");
	send_and_fail(message, buffer);
	step("Nothing is undone, and nothing later is touched: [%s]", pages_of(buffer, message));
	check(!strcmp(pages_of(buffer, message), "###..."));
	check(!verbatim_remove_rule(failure));

	if (getpagesize() != PAGE)
		return EXIT_SUCCESS; /* a file cannot fail at 12 KiB */
	chapter("For real: the buffer is a file, cut down to 12 KiB after it was registered");

	int file = memfd_create("buffer", 0);

	check(file >= 0 && !ftruncate(file, 6 * PAGE));
	buffer = ibv_reg_mr(pd, mmap(NULL, 6 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0),
			    6 * PAGE, ALL_ACCESS);
	check(buffer && !ftruncate(file, 3 * PAGE));
	send_and_fail(message, buffer);
	return EXIT_SUCCESS;
}
