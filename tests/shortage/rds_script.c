/* Messages both ways, and an RDMA write. What is accepted arrives, or somebody is told. */
#include "shortage/script.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define LENGTH 20000

static int fd;
static uint8_t source[LENGTH], inbox[LENGTH], target[LENGTH];

static int close_descriptor(void *descriptor)
{
	return close((int)(intptr_t)descriptor);
}

static void open_socket(void)
{
	union name name = name_of_player(us);

	attempt((fd = socket(AF_RDS, SOCK_SEQPACKET | SOCK_NONBLOCK, 0)) >= 0);
	defer(close_descriptor, (void *)(intptr_t)fd);
	attempt(!bind(fd, &name.any, sizeof(name.ipv4)));
}

static void send_message(size_t length, void *control, size_t control_size)
{
	union name name = name_of_player(them);
	struct msghdr message = { &name, sizeof(name.ipv4), &(struct iovec){ source, length },
				  1,	 control,	    control_size };

	attempt(sendmsg(fd, &message, 0) == (ssize_t)length);
}

/* Those of the first run may still be on their way in the second. */
static void expect_message(size_t length)
{
	ssize_t received;

	do {
		await_input(fd);
		attempt((received = recv(fd, inbox, LENGTH, 0)) >= 0 || errno == EAGAIN);
	} while (received < 0 || (run_number > 1 && inbox[0] != source[0]));
	assert_int_equal(received, length);
	assert_memory_equal(inbox, source, length);
}

static void offer_target(void)
{
	struct rds_get_mr_args region = { { (uintptr_t)target, LENGTH }, (uintptr_t)&us->cookie };

	attempt(!setsockopt(fd, SOL_RDS, RDS_GET_MR, &region, sizeof(region)));
}

static void write_to_target(void)
{
	struct rds_iovec piece = { (uintptr_t)source, LENGTH };
	struct rds_rdma_args operation = {
		them->cookie, { 0, LENGTH }, (uintptr_t)&piece, 1, RDS_RDMA_READWRITE
	};
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(operation))];
	} control = { { CMSG_LEN(sizeof(operation)), SOL_RDS, RDS_CMSG_RDMA_ARGS } };

	memcpy(CMSG_DATA(&control.header), &operation, sizeof(operation));
	send_message(2, &control, sizeof(control));
}

/* For the count of what it holds. And another node would mean another thread in the player. */
static void keep_node(void)
{
	static const char setting[] = "node-idle=600000";
	int file;

	attempt((file = open("/proc/driver/rds/config", O_WRONLY)) >= 0);
	defer(close_descriptor, (void *)(intptr_t)file);
	attempt(write(file, setting, strlen(setting)) > 0);
}

void rds_script(void)
{
	fill_pattern(source, LENGTH, run_number);
	source[0] = run_number;
	/* One after the other, so that it is always the client that starts the node. */
	if (!is_client())
		meet();
	open_socket();
	if (is_client() || stage->has_two_hosts)
		keep_node();
	if (is_client())
		meet();
	else
		offer_target();
	meet();
	if (is_client()) {
		send_message(LENGTH, NULL, 0);
		write_to_target();
	} else {
		expect_message(LENGTH);
		expect_message(2);
		assert_memory_equal(target, source, LENGTH);
		send_message(1, NULL, 0);
	}
	if (is_client())
		expect_message(1);
}
