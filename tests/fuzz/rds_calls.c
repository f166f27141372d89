/*
 * Calls on two RDS sockets: control messages, options and addresses. Their node is a process of
 * its own, under the same sanitizers, and must live.
 */
#include "hosted.h"
#include "preload/rds/rds.h"
#include "socket/launch.h"

#include <arpa/inet.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define CONTROL_ROOM 400
#define PIECES 3

static pid_t node;
static struct end {
	int fd;
	struct sockaddr_in name;
} ends[2];

static rds_rdma_cookie_t cookie;
static struct iovec pieces[PIECES];

union arguments {
	struct rds_rdma_args rdma;
	struct rds_atomic_args atomic;
	struct rds_get_mr_args region;
	struct rds_get_mr_for_dest_args region_for;
	struct rds_free_mr_args free;
	struct sockaddr_in name;
	uint64_t number;
	uint8_t bytes[sizeof(struct rds_get_mr_for_dest_args)]; /* the largest */
};

/* Evaluates a call of preload/rds/rds.h on the end's socket. */
#define on_socket(end, ...)                                          \
	({                                                           \
		struct rds_call call;                                \
		check(rds_enter((end)->fd, &call) && !call.error);   \
		ssize_t result_ = rds_leave(&call, __VA_ARGS__);     \
		check(result_ >= 0 || (errno && errno != ENETDOWN)); \
		result_;                                             \
	})

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	struct answer answer;

	hosted_start("");
	node = fork();
	if (!node) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		execl(FUZZ_NODE, FUZZ_NODE, "--foreground", NULL);
		_exit(EXIT_FAILURE);
	}
	while (ask_running_node(&(struct request){ .kind = REQUEST_FLUSH }, NODE_PATIENCE,
				&answer)) {
		check(!waitpid(node, NULL, WNOHANG));
		usleep(10000);
	}
	return 0;
}

static uint64_t take_length(struct input *input)
{
	return take_near(input, take_one_of(input, 8, 0, 3000, MEMORY_SIZE));
}

/* Returns their number. */
static size_t take_pieces(struct input *input, struct iovec *list)
{
	size_t count = take_one_of(input, 1, 0, 2, PIECES);

	for (size_t i = 0; i < count; i++) {
		list[i].iov_len = take_length(input);
		list[i].iov_base = take_place(input, list[i].iov_len);
	}
	return count;
}

static struct rds_get_mr_args take_region(struct input *input)
{
	uint64_t length = take_near(input, MEMORY_SIZE);

	return (struct rds_get_mr_args){ { (uintptr_t)take_place(input, length), length },
					 take_rarely(input) ? (uintptr_t)memory + MEMORY_SIZE :
							      (uintptr_t)&cookie,
					 take_number(input, 1) };
}

/* Returns their size. */
static size_t take_arguments(int type, union arguments *arguments, struct input *input)
{
	switch (type) {
	case RDS_CMSG_RDMA_ARGS:
		arguments->rdma.cookie = take_near(input, cookie);
		arguments->rdma.remote_vec.addr = take_near(input, 0);
		arguments->rdma.remote_vec.bytes = take_near(input, MEMORY_SIZE);
		arguments->rdma.local_vec_addr = (uintptr_t)pieces;
		arguments->rdma.nr_local = take_pieces(input, pieces);
		arguments->rdma.flags = take_number(input, 1);
		return sizeof(arguments->rdma);
	case RDS_CMSG_RDMA_MAP:
		arguments->region = take_region(input);
		return sizeof(arguments->region);
	case RDS_CMSG_ATOMIC_FADD ... RDS_CMSG_MASKED_ATOMIC_CSWP:
		arguments->atomic.cookie = take_near(input, cookie);
		arguments->atomic.local_addr = (uintptr_t)take_place(input, sizeof(uint64_t));
		arguments->atomic.remote_addr = take_near(input, 0);
		take_damage(input, &arguments->atomic.m_cswp, sizeof(arguments->atomic.m_cswp));
		arguments->atomic.flags = take_number(input, 1);
		return sizeof(arguments->atomic);
	default:
		arguments->number = take_near(input, cookie);
		return sizeof(arguments->number);
	}
}

/* Only the last may lie about its length, or the next one's pointers would be read askew. */
static size_t take_controls(struct input *input, uint8_t *controls)
{
	struct cmsghdr *header = NULL;
	size_t size = 0;

	for (unsigned count = take_one_of(input, 1, 0, 2, 3); count; count--) {
		int type = take_near(input, take_below(input, RDS_CMSG_ZCOPY_COMPLETION + 1));
		union arguments arguments = { .bytes = { 0 } };
		size_t length = take_arguments(type, &arguments, input);

		header = (struct cmsghdr *)(controls + size);
		*header = (struct cmsghdr){ CMSG_LEN(length), take_near(input, SOL_RDS), type };
		memcpy(CMSG_DATA(header), &arguments, length);
		size += CMSG_SPACE(length);
	}
	if (header && take_rarely(input)) {
		memset(CMSG_DATA(header), 0, header->cmsg_len - sizeof(*header));
		header->cmsg_len = take_near(input, header->cmsg_len);
		size = take_up_to(input, size, CONTROL_ROOM);
	}
	return size;
}

static void send_message(const struct end *end, struct input *input)
{
	_Alignas(struct cmsghdr) uint8_t controls[CONTROL_ROOM] = { 0 };
	union {
		struct sockaddr_in name;
		struct sockaddr_storage room;
	} to = { .room = { 0 } };
	struct iovec payload[PIECES];
	struct msghdr message = { &to, take_near(input, sizeof(to.name)), payload, 0, controls };
	int flags = take_near(input, take_one_of(input, 0, MSG_ZEROCOPY));

	to.name = ends[(end == ends) ^ take_rarely(input)].name;
	take_damage(input, &to, sizeof(struct sockaddr_in6));
	message.msg_iovlen = take_pieces(input, payload);
	message.msg_controllen = take_controls(input, controls);
	on_socket(end, rds_sendmsg(&call, &message, flags | MSG_DONTWAIT));
}

static void receive_message(const struct end *end, struct input *input)
{
	static const uint8_t zeros[CONTROL_ROOM];
	uint8_t controls[2 * CONTROL_ROOM] = { 0 }, name[2 * CONTROL_ROOM] = { 0 };
	size_t room = take_near(input, CONTROL_ROOM - 1) % CONTROL_ROOM;
	size_t name_room = take_near(input, sizeof(struct sockaddr_in)) % CONTROL_ROOM;
	struct iovec payload[PIECES];
	struct msghdr message = { name,	    name_room, payload, take_pieces(input, payload),
				  controls, room };
	int flags = take_near(input, take_one_of(input, 0, MSG_PEEK, MSG_TRUNC));

	if (on_socket(end, rds_recvmsg(&call, &message, flags | MSG_DONTWAIT)) >= 0)
		check(message.msg_controllen <= room);
	check(!memcmp(controls + room, zeros, sizeof(zeros)));
	check(!memcmp(name + name_room, zeros, sizeof(zeros)));
}

static void set_option(const struct end *end, struct input *input)
{
	union arguments value = { .bytes = { 0 } };
	int level = take_rarely(input) ? SOL_SOCKET : SOL_RDS;
	int name = level == SOL_RDS ?
			   take_one_of(input, RDS_GET_MR, RDS_FREE_MR, RDS_RECVERR,
				       RDS_CANCEL_SENT_TO, RDS_CONG_MONITOR, 0, RDS_GET_MR_FOR_DEST,
				       SO_RDS_TRANSPORT, SO_RDS_MSG_RXPATH_LATENCY) :
			   take_one_of(input, SO_ZEROCOPY, SO_SNDBUF, SO_RCVBUF, SO_SNDTIMEO,
				       SO_TIMESTAMP, SO_TIMESTAMPNS);
	size_t size = sizeof(value.free);

	if (level == SOL_RDS && (name == RDS_GET_MR || name == RDS_GET_MR_FOR_DEST)) {
		struct rds_get_mr_args region = take_region(input);

		size = name == RDS_GET_MR ? sizeof(region) : sizeof(value.region_for);
		memcpy((char *)&value + size - sizeof(region), &region, sizeof(region));
	} else if (level == SOL_RDS && name == RDS_CANCEL_SENT_TO) {
		value.name = ends[end == ends].name;
	} else {
		value.number = take_near(input, name == RDS_FREE_MR ? cookie : 1);
		size = name == RDS_FREE_MR ? size : take_one_of(input, 4, 16);
	}
	size = take_near(input, size);
	on_socket(end, rds_set_option(&call, level, name, &value, size));
}

static void get_option(const struct end *end, struct input *input)
{
	int level = take_rarely(input) ? SOL_SOCKET : SOL_RDS;
	int name = take_below(input, 32) + (take_rarely(input) ? 0 : RDS_INFO_FIRST);
	socklen_t room = take_length(input);
	void *value = take_place(input, room);

	on_socket(end, rds_get_option(&call, level, name, value, &room));
}

static void open_end(struct end *end, struct input *input)
{
	socklen_t size = sizeof(end->name);

	end->fd = take_rarely(input) ? rds_open(PF_INET_OFFLOAD, SOCK_DGRAM, 0) :
				       rds_open(AF_RDS, SOCK_SEQPACKET, 0);
	check(end->fd >= 0);
	end->name = (struct sockaddr_in){ AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	take_damage(input, &end->name, sizeof(end->name));
	if (!on_socket(end, rds_bind(&call, (struct sockaddr *)&end->name, size)))
		on_socket(end, rds_get_name(&call, false, (struct sockaddr *)&end->name, &size));
}

static void close_end(const struct end *end)
{
	rds_forget(end->fd, end->fd);
	close(end->fd);
}

static void take_step(struct end *end, struct input *input)
{
	switch (take_below(input, 12)) {
	case 0 ... 4:
		send_message(end, input);
		break;
	case 5 ... 6:
		receive_message(end, input);
		break;
	case 7 ... 9:
		set_option(end, input);
		break;
	case 10:
		get_option(end, input);
		break;
	default:
		close_end(end);
		open_end(end, input);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };

	cookie = 0;
	open_end(&ends[0], &input);
	open_end(&ends[1], &input);
	while (input.left)
		take_step(&ends[take_below(&input, 2)], &input);
	close_end(&ends[0]);
	close_end(&ends[1]);
	check(!waitpid(node, NULL, WNOHANG));
	hosted_check();
	return 0;
}
