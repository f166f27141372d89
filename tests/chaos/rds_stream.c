/* One socket sends to all the others. Each message arrives whole, once and in order. */
#include "chaos/chaos.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FIRST_PORT 4000
#define LONGEST_BITS 16

struct message {
	struct letterhead {
		struct identity from;
		uint32_t to_life, length, pattern;
		uint64_t number, beat, era;
	} head;
	uint8_t body[1 << LONGEST_BITS];
};

static int fd;
static struct letterhead next_to[WORKERS], last_from[WORKERS][OPEN_LIVES];

static union name name_of_worker(unsigned worker)
{
	return name_of(AF_INET, host_of(worker), FIRST_PORT + worker);
}

static struct account *account_of(struct identity sender)
{
	return &board->workers[sender.worker].accounts[sender.life % OPEN_LIVES];
}

static void open_socket(void)
{
	union name name = name_of_worker(self.worker);
	struct ucred node;

	fd = socket(AF_RDS, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
	must(fd >= 0);
	must(!bind(fd, &name.any, sizeof(name.ipv4)));
	/* To the kernel it is a Unix socket, which the node has made. */
	must(!syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &node,
		      &(socklen_t){ sizeof(node) }));
	board->nodes[host_of(self.worker)] = node.pid;
	board->workers[self.worker].reachable_life[STREAM_RDS] = self.life;
}

static void take_error(const char *call)
{
	if (errno == EAGAIN || errno == ENOBUFS)
		return;
	require(board->era & 1 && (errno == ENETDOWN || errno == ECONNRESET), "RDS %s: %m", call);
	if (errno == ENETDOWN) {
		close(fd);
		open_socket();
	}
}

static void send_one(unsigned worker, struct dice *dice)
{
	static struct message message;
	struct letterhead *head = &next_to[worker];
	uint32_t life = board->workers[worker].reachable_life[STREAM_RDS];
	union name name = name_of_worker(worker);

	if (!life)
		return;
	if (head->to_life != life)
		*head = (struct letterhead){ self, life };
	head->length = roll_size(dice, LONGEST_BITS);
	head->pattern = roll(dice, INT32_MAX);
	head->beat = board->beat;
	head->era = board->era;
	message.head = *head;
	fill_pattern(message.body, head->length, head->pattern);
	if (sendto(fd, &message, sizeof(*head) + head->length, 0, &name.any, sizeof(name.ipv4)) < 0)
		return take_error("send");
	head->number++;
	if (worker < ELDERS)
		account_of(self)->sent[worker] = head->number;
}

/* Only the death of a node may lose messages, and nothing may repeat or reorder them. */
static void check_order(const struct letterhead *head)
{
	struct letterhead *last = &last_from[head->from.worker][head->from.life % OPEN_LIVES];
	bool is_first = last->from.life != head->from.life;
	uint64_t expected = is_first ? 0 : last->number + 1;
	bool may_have_lost = !is_first && (last->era & 1 || last->era != board->era);

	require(head->number == expected || (head->number > expected && may_have_lost),
		"RDS message %lu came for %lu, from worker %u in life %u", head->number, expected,
		head->from.worker, head->from.life);
	*last = *head;
}

static bool receive_one(void)
{
	static struct message message;
	const struct letterhead *head = &message.head;
	ssize_t length = recv(fd, &message, sizeof(message), 0);

	if (length < 0) {
		take_error("receive");
		return false;
	}
	require((size_t)length == sizeof(*head) + head->length && head->from.worker < WORKERS,
		"an RDS message of %zd bytes was never sent", length);
	check_bytes(STREAM_RDS, message.body, head->length, head->pattern);
	if (head->to_life != self.life)
		return true;
	check_order(head);
	if (self.worker < ELDERS)
		account_of(head->from)->received[self.worker] = head->number + 1;
	if (!is_doomed(head->from))
		board->workers[head->from.worker].beats[STREAM_RDS][self.worker] = head->beat;
	return true;
}

void stream_rds(struct dice *dice)
{
	open_socket();
	while (!board->should_end) {
		uint64_t end = begin_round(STREAM_RDS);
		bool has_time = true;

		for (unsigned worker = 0; worker < WORKERS && !board->should_hush; worker++) {
			if (worker != self.worker)
				send_one(worker, dice);
		}
		/* It reads only when told to, so a wake-up that is lost for good is a hang. */
		while (has_time) {
			struct pollfd news = { fd, POLLIN };

			has_time = wait_in_round(&news, 1, end);
			while (news.revents && receive_one())
				;
		}
	}
	must(!close(fd));
}
