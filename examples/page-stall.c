/* A 24 KiB SEND meets an on-demand page that has never been touched. It pauses, and completes. */
#include "example.h"

#include <string.h>

static void touch(struct ibv_mr *buffer, int first_page, int pages)
{
	struct ibv_sge range = { (uintptr_t)buffer->addr + first_page * PAGE, pages * PAGE,
				 buffer->lkey };

	check(!ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH,
			     &range, 1));
}

int main(void)
{
	open_device();

	struct pair pair = make_pair(18), other = make_pair(18);
	struct ibv_mr *message = make_buffer(6 * PAGE, 0);
	struct ibv_mr *buffer = make_buffer(6 * PAGE, IBV_ACCESS_ON_DEMAND);

	/* The pause would be over in microseconds. This makes it long enough to look at. */
	int stall = add_rule("page-stall op=recv offset=8KiB for=1s");

	memset(message->addr, 'm', message->length);
	touch(buffer, 0, 2);
	touch(buffer, 3, 3);
	post_receive(pair.responder, 1, buffer);
	post_send(pair.requester, 2, message);
	step("24 KiB are sent to six on-demand pages. Page 3 has never been touched.");

	await_rule(stall, 1);
	step("The scatter pauses at page 3: [%s]", pages_of(buffer, message));
	check(!strcmp(pages_of(buffer, message), "##...."));

	post_receive(other.responder, 3, NULL);
	post_send(other.requester, 4, NULL);
	check(await_completion(other.requester->send_cq).status == IBV_WC_SUCCESS);
	check(is_empty(pair.responder->recv_cq) && is_empty(pair.requester->send_cq));
	step("Meanwhile, a SEND on another QP has completed.");

	memset(buffer->addr, 0, PAGE);
	step("We wipe page 1, to see whether it is written again: [%s]", pages_of(buffer, message));

	struct ibv_wc received = await_completion(pair.responder->recv_cq);

	step("Page 3 is mapped, and the scatter goes on from there: [%s]",
	     pages_of(buffer, message));
	check(!strcmp(pages_of(buffer, message), ".#####"));

	struct ibv_wc sent = await_completion(pair.requester->send_cq);

	step("The receive: %s, %u bytes. The SEND: %s.", ibv_wc_status_str(received.status),
	     received.byte_len, ibv_wc_status_str(sent.status));
	check(!received.status && received.byte_len == 6 * PAGE && !sent.status);
	return EXIT_SUCCESS;
}
