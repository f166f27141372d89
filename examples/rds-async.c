/*
 * Asynchronous RDS, from one thread. A client submits all of its requests at once, far more than
 * the server's buffer holds. The queue waits out each stall, and they arrive whole and in order.
 */
#include <arpa/inet.h>
#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <verbatim/rds.h>

#define REQUESTS 1000
#define RECEIVES 4

/* A message and all that it points to, which stay put until it completes. */
struct letter {
	struct msghdr message;
	struct iovec piece;
	struct sockaddr_in peer;
	struct {
		int number;
		char text[4000];
	} body;
};

static struct letter requests[REQUESTS], receives[RECEIVES];

static int open_socket(struct sockaddr_in *name)
{
	int fd = verbatim_rds_socket(AF_RDS, SOCK_SEQPACKET, 0);

	*name = (struct sockaddr_in){ AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	if (fd < 0 || verbatim_rds_bind(fd, (struct sockaddr *)name, sizeof(*name)) ||
	    verbatim_rds_getsockname(fd, (struct sockaddr *)name, &(socklen_t){ sizeof(*name) }))
		err(1, "cannot open a socket");
	return fd;
}

static struct msghdr *prepare(struct letter *letter)
{
	letter->piece = (struct iovec){ &letter->body, sizeof(letter->body) };
	letter->message = (struct msghdr){ &letter->peer, sizeof(letter->peer), &letter->piece, 1 };
	return &letter->message;
}

/* The tokens of receives come after those of sends. */
static void submit_receive(struct verbatim_rds_queue *queue, int server, uint64_t slot)
{
	if (verbatim_rds_submit_recv(queue, server, prepare(&receives[slot]), 0, REQUESTS + slot))
		err(1, "cannot submit a receive");
}

int main(void)
{
	struct verbatim_rds_queue *queue = verbatim_rds_queue_create();
	struct sockaddr_in server_name, client_name;
	int server = open_socket(&server_name), client = open_socket(&client_name);
	int sent = 0, received = 0;

	if (!queue)
		err(1, "cannot make a queue");
	for (int i = 0; i < REQUESTS; i++) {
		requests[i].peer = server_name;
		requests[i].body.number = i;
		if (verbatim_rds_submit_send(queue, client, prepare(&requests[i]), 0, i))
			err(1, "cannot submit a send");
	}
	for (int slot = 0; slot < RECEIVES; slot++)
		submit_receive(queue, server, slot);

	while (sent < REQUESTS || received < REQUESTS) {
		struct verbatim_rds_completion done;

		poll(&(struct pollfd){ verbatim_rds_queue_fd(queue), POLLIN }, 1, -1);
		while (verbatim_rds_reap(queue, &done, 1)) {
			if (done.result < 0)
				errx(1, "an operation has failed: %s", strerror((int)-done.result));
			if (done.token < REQUESTS) {
				sent++;
				continue;
			}
			if (receives[done.token - REQUESTS].body.number != received++)
				errx(1, "request %d is out of order", received - 1);
			submit_receive(queue, server, done.token - REQUESTS);
		}
	}
	printf("%d requests were sent, and arrived in order\n", received);
	verbatim_rds_queue_destroy(queue);
	verbatim_rds_close(client);
	verbatim_rds_close(server);
	return 0;
}
