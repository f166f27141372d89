/* A READ pops a byte from a device's FIFO, and the response is corrupted on its way back. */
#include "example.h"

#include <string.h>

struct fifo {
	const char *bytes;
	_Atomic size_t popped;
};

static int pop(void *context, uint64_t offset, void *data, size_t length)
{
	struct fifo *fifo = context;

	if (length > strlen(fifo->bytes) - fifo->popped)
		return -1;
	memcpy(data, fifo->bytes + fifo->popped, length);
	fifo->popped += length;
	return 0;
}

static void walk(enum verbatim_retry retry, const char *expected, size_t expected_pops)
{
	struct fifo fifo = { "abcd" };
	struct verbatim_device_region region = { 1, pop, .context = &fifo, .retry = retry };
	struct ibv_mr *data_register, *byte = make_buffer(1, 0);
	struct pair pair = make_pair(14);
	int damage = add_rule("corrupt op=read-response nth=1");
	char got[4] = "";

	check(!verbatim_reg_device_region(pd, &region, &data_register));
	step("The FIFO holds \"%s\". We mean to read three bytes, one by one.", fifo.bytes);
	for (int i = 0; i < 3; i++) {
		post_fetch(pair.requester, IBV_WR_RDMA_READ, byte, data_register);
		if (!i) {
			await_rule(damage, 1);
			step("The first response is corrupted, so the READ goes again.");
		}

		enum ibv_wc_status status = await_completion(pair.requester->send_cq).status;

		if (status) {
			step("It fails: %s. Software decides what to do.",
			     ibv_wc_status_str(status));
			check(status == IBV_WC_REM_OP_ERR);
			break;
		}
		got[i] = *(char *)byte->addr;
		step("We get '%c'. Bytes popped so far: %zu.", got[i], fifo.popped);
	}
	check(!ibv_dereg_mr(data_register) && !verbatim_remove_rule(damage));
	step("We have \"%s\", and the FIFO has \"%s\" left.", got, fifo.bytes + fifo.popped);
	check(!strcmp(got, expected) && fifo.popped == expected_pops);
}

int main(void)
{
	open_device();
	chapter("Naive: the READ runs again, as it does on memory, and 'a' is lost for ever");
	walk(VERBATIM_RETRY_NAIVE, "bcd", 4);
	chapter("Saved: the duplicate is answered from the first result");
	walk(VERBATIM_RETRY_SAVED, "abc", 3);
	chapter("No retry: the loss is an error");
	walk(VERBATIM_RETRY_NONE, "", 1);
	return EXIT_SUCCESS;
}
