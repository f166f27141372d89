/*
 * faults-traffic MESSAGES [BYTES]: an unmodified program. It SENDs to a child, one message at a
 * time, and checks the data. With 0 messages it says that it is ready and goes on until one fails.
 */
#include "verbs/suite.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	unsigned long messages = strtoul(argv[1], NULL, 10);
	uint32_t bytes = argv[2] ? strtoul(argv[2], NULL, 10) : 8;
	struct pair pair = pair_open(SETUP(setup.timeout = 10, setup.mtu = IBV_MTU_4096), true);
	struct ibv_wc wc = { 0 };

	for (unsigned long i = 0; i < messages; i++)
		exchange(pair.a, pair.b, bytes);
	if (!messages) {
		puts("ready");
		fflush(stdout);
	}
	while (!messages && !wc.status) {
		side_post(pair.a, IBV_WR_RDMA_WRITE, 1, SPAN(0, bytes));
		wc = side_wait(pair.a);
		usleep(bytes < 4096 ? 1000 : 0);
	}
	printf("status %d\n", wc.status);
	pair_close(pair);
	return 0;
}
