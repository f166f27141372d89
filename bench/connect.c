/*
 * bench-connect COUNT [HOST]: rdma_cm connections a second. One at a time, each is resolved, given
 * a QP at both ends, established, disconnected and destroyed.
 */
#include "endpoint.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>

static void serve(struct endpoint *endpoint, long count)
{
	endpoint_listen(endpoint);
	while (count) {
		enum rdma_cm_event_type type;
		struct rdma_cm_id *id = endpoint_next_event(endpoint, &type);

		if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
			endpoint_create_qp(endpoint, id);
			endpoint_accept(id);
		} else if (type == RDMA_CM_EVENT_DISCONNECTED) {
			require(!rdma_disconnect(id), "rdma_disconnect");
			endpoint_destroy(id);
			count--;
		}
	}
}

static void connect_repeatedly(struct endpoint *endpoint, long count, const char *host)
{
	double start = seconds_now();

	for (long i = 0; i < count; i++) {
		require(!rdma_disconnect(endpoint_connect(endpoint, host)), "rdma_disconnect");
		endpoint_destroy(endpoint_expect(endpoint, RDMA_CM_EVENT_DISCONNECTED));
	}
	printf("%f\n", (double)count / (seconds_now() - start));
}

int main(int argc, char **argv)
{
	struct endpoint endpoint = { 0 };

	if (argc != 2 && argc != 3)
		errx(EXIT_FAILURE, "usage: bench-connect COUNT [HOST]");
	endpoint_open(&endpoint);
	if (argv[2])
		connect_repeatedly(&endpoint, parse_count(argv[1]), argv[2]);
	else
		serve(&endpoint, parse_count(argv[1]));
	return EXIT_SUCCESS;
}
