/* Many messages through many failures, and many sockets over one connection. */
#include "rds_net/hosts.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define MESSAGES 1000000
#define CUTS 100
#define CUTS_PER_SILENCE 10
#define CUTS_PER_KILL 4
#define PAIRS (HOSTS_MAX * (HOSTS_MAX - 1))
#define SENDERS (PAIRS + CUTS / CUTS_PER_KILL)
#define SLOW_HOST 4
#define PORT 4000
#define LONGEST 3000

#define PROCESSES 100
#define SOCKETS_EACH 10

struct sender {
	unsigned from, to;
	pid_t pid;
	_Atomic uint64_t sent, received;
};

static struct {
	struct sender senders[SENDERS];
	_Atomic uint64_t tickets, allowance; /* which spread the messages over the cuts */
	_Atomic unsigned ready, done;
} * shared;

struct numbered {
	uint64_t sender, number;
	uint8_t filling[LONGEST];
};

static size_t compose(struct numbered *message, uint64_t sender, uint64_t number)
{
	size_t length = number % 97 ? number % 48 : number % LONGEST;

	message->sender = sender;
	message->number = number;
	memset(message->filling, (uint8_t)(number + sender), length);
	return offsetof(struct numbered, filling) + length;
}

static void send_numbered(unsigned host, void *argument)
{
	struct sender *self = argument;
	int fd = socket_at(name_of(AF_INET, host, PORT + 1 + (self - shared->senders)));
	union name to = name_of(AF_INET, self->to, PORT);
	struct numbered message;

	for (;; self->sent++) {
		await(shared->tickets < shared->allowance);
		shared->tickets++;
		send_to(fd, to, &message, compose(&message, self - shared->senders, self->sent));
	}
}

static void receive_numbered(unsigned host, void *argument)
{
	int fd = socket_at(name_of(AF_INET, host, PORT)), buffer = 8192;
	struct numbered message, expected;

	if (host == SLOW_HOST)
		assert_return_code(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer, sizeof(buffer)),
				   errno);
	shared->ready++;
	for (unsigned count = 1;; count++) {
		ssize_t size = recv(fd, &message, sizeof(message), 0);

		assert_return_code(size, errno);
		assert_in_range(message.sender, 0, SENDERS - 1);

		struct sender *sender = &shared->senders[message.sender];

		assert_int_equal(sender->to, host);
		assert_int_equal(message.number, sender->received);
		assert_int_equal(size, compose(&expected, message.sender, message.number));
		assert_true(!memcmp(&message, &expected, size));
		sender->received++;
		if (host == SLOW_HOST && count % 200 == 0)
			usleep(1000);
	}
}

static void start_sender(unsigned index, unsigned from, unsigned to)
{
	struct sender *sender = &shared->senders[index];

	sender->from = from;
	sender->to = to;
	sender->pid = child_start(from, send_numbered, sender);
}

static uint64_t total_received(void)
{
	uint64_t total = 0;

	for (unsigned i = 0; i < SENDERS; i++)
		total += shared->senders[i].received;
	return total;
}

static bool is_all_received(void)
{
	for (unsigned i = 0; i < SENDERS; i++) {
		if (shared->senders[i].received < shared->senders[i].sent)
			return false;
	}
	return true;
}

static uint64_t total_of(const char *counter)
{
	uint64_t total = 0;

	for (unsigned host = 1; host <= HOSTS_MAX; host++)
		total += node_counter(host, counter);
	return total;
}

/* Of a network that the host is using, under traffic, until everybody has got past it. */
static void cut_path(unsigned cut)
{
	unsigned host = 1 + cut % HOSTS_MAX, network = node_info_count(host, "path_local:198") > 1;
	bool is_silent = cut % CUTS_PER_SILENCE == 0;
	uint64_t goal = (uint64_t)(cut + 1) * (MESSAGES / CUTS);

	shared->allowance += MESSAGES / CUTS;
	is_silent ? set_silent(host, network, true) : set_link(host, network, false);
	if (cut % CUTS_PER_KILL == 0) {
		struct sender *victim = &shared->senders[cut / CUTS_PER_KILL];

		child_kill(victim->pid);
		start_sender(PAIRS + cut / CUTS_PER_KILL, victim->from, victim->to);
		shared->allowance++;
	}
	await(total_received() >= goal);
	is_silent ? set_silent(host, network, false) : set_link(host, network, true);
}

static void million_messages_outlast_cuts_kills_and_a_slow_receiver(void **state)
{
	unsigned count = 0;

	shared = shared_memory(sizeof(*shared));
	for (unsigned host = 1; host <= HOSTS_MAX; host++) {
		node_start(host, BOTH_NETS);
		node_configure(host, "path-timeout=150");
		child_start(host, receive_numbered, NULL);
	}
	await(shared->ready == HOSTS_MAX);
	for (unsigned from = 1; from <= HOSTS_MAX; from++) {
		for (unsigned to = 1; to <= HOSTS_MAX; to++) {
			if (from != to)
				start_sender(count++, from, to);
		}
	}
	/* Nodes have to meet before they know each other's other addresses. */
	for (unsigned i = 0; i < PAIRS; i++)
		await(shared->senders[i].received || !++shared->allowance);
	for (unsigned cut = 0; cut < CUTS; cut++)
		cut_path(cut);
	await(is_all_received());

	/* One that was killed may not have counted its last. */
	for (unsigned i = SENDERS - PAIRS; i < SENDERS; i++)
		child_kill(shared->senders[i].pid);
	for (unsigned i = 0; i < SENDERS; i++)
		assert_in_range(shared->senders[i].received, 0, shared->senders[i].sent + 1);
	await(is_all_received());
	assert_true(total_received() >= MESSAGES);
	assert_int_equal(total_of("send_lost"), 0);
	assert_true(total_of("net_failovers") >= CUTS);
	assert_true(total_of("net_messages_resent"));
	assert_true(node_counter(SLOW_HOST, "port_stalls"));
}

static void talk_on_many_sockets(unsigned host, void *argument)
{
	uint16_t first = PORT + (uintptr_t)argument * SOCKETS_EACH, heard;
	int fds[SOCKETS_EACH];

	for (unsigned i = 0; i < SOCKETS_EACH; i++)
		fds[i] = socket_at(name_of(AF_INET, host, first + i));
	shared->ready++;
	while (shared->ready < 2 * PROCESSES)
		usleep(50000);
	for (unsigned i = 0; i < SOCKETS_EACH; i++)
		send_to(fds[i], name_of(AF_INET, 3 - host, first + i), &(uint16_t){ first + i },
			sizeof(uint16_t));
	for (unsigned i = 0; i < SOCKETS_EACH; i++) {
		assert_int_equal(recv(fds[i], &heard, sizeof(heard), 0), sizeof(heard));
		assert_int_equal(heard, first + i);
	}
	shared->done++;
	pause();
}

static void thousand_sockets_on_each_host_use_one_connection(void **state)
{
	shared = shared_memory(sizeof(*shared));
	for (unsigned host = 1; host <= 2; host++) {
		node_start(host, "");
		for (uintptr_t process = 0; process < PROCESSES; process++)
			child_start(host, talk_on_many_sockets, (void *)process);
	}
	await(shared->done == 2 * PROCESSES);
	for (unsigned host = 1; host <= 2; host++) {
		assert_int_equal(node_info_count(host, "reach:network"), PROCESSES * SOCKETS_EACH);
		assert_int_equal(node_info_count(host, ",state:"), 1);
		assert_int_equal(node_counter(host, "net_messages_received"),
				 PROCESSES * SOCKETS_EACH);
	}
}

int main(int argc, char **argv)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(thousand_sockets_on_each_host_use_one_connection,
					  hosts_clear),
		cmocka_unit_test_teardown(million_messages_outlast_cuts_kills_and_a_slow_receiver,
					  hosts_clear),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
