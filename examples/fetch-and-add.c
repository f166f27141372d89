/* The answer to a fetch-and-add is lost, and the request goes again. Is the add done twice? */
#include "example.h"

#include <inttypes.h>
#include <string.h>

static int load(void *counter, uint64_t offset, void *data, size_t length)
{
	memcpy(data, (char *)counter + offset, length);
	return 0;
}

static int store(void *counter, uint64_t offset, const void *data, size_t length)
{
	memcpy((char *)counter + offset, data, length);
	return 0;
}

static struct ibv_mr *as_device(uint64_t *counter, enum verbatim_retry retry)
{
	struct verbatim_device_region region = { sizeof(*counter), load, store, counter, retry };
	struct ibv_mr *mr;

	check(!verbatim_reg_device_region(pd, &region, &mr));
	return mr;
}

static void walk(uint64_t *counter, struct ibv_mr *target, uint64_t adds)
{
	struct ibv_mr *result = make_buffer(sizeof(uint64_t), 0);
	const uint64_t *fetched = result->addr;
	struct pair pair = make_pair(14);
	int64_t duplicates = verbatim_counter(device, "duplicate_request");
	int loss = add_rule("drop op=atomic-ack nth=1");

	*counter = 40;
	step("The counter is 40, and we add 1.");
	post_fetch(pair.requester, IBV_WR_ATOMIC_FETCH_AND_ADD, result, target);
	await_rule(loss, 1);
	step("The add is done, and its answer is lost.");
	await_counter("duplicate_request", duplicates + 1);
	step("The request arrives again.");
	check(await_completion(pair.requester->send_cq).status == IBV_WC_SUCCESS);
	step("It completes. We have fetched %" PRIu64 ", and the counter is %" PRIu64 ".", *fetched,
	     *counter);
	check(*counter == 40 + adds && *fetched == *counter - 1);
	check(!verbatim_remove_rule(loss));
}

int main(void)
{
	open_device();

	struct ibv_mr *memory = make_buffer(sizeof(uint64_t), 0);
	uint64_t *counter = memory->addr;

	chapter("A naive device adds again");
	walk(counter, as_device(counter, VERBATIM_RETRY_NAIVE), 2);
	chapter("A device region answers from the saved result");
	walk(counter, as_device(counter, VERBATIM_RETRY_SAVED), 1);
	chapter("So does any responder, for ordinary memory");
	walk(counter, memory, 1);
	return EXIT_SUCCESS;
}
