/*
 * The node's life and its loop. It is started in one of two ways:
 *
 *	verbatim-node --listener FD		by the first socket; it leaves when it is idle
 *	verbatim-node --foreground [IFACE]...	by `verbatim rds node`; it stays until a signal
 */
#include "host/host.h"
#include "host/local/segment.h"
#include "host/process.h"
#include "host/registry.h"
#include "host/system.h"
#include "node/node.h"
#include "socket/launch.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define SWEEP_PERIOD SECOND
#define RETRY_PERIOD MILLISECOND
/* While it spins, the node asks the kernel for events this often. */
#define EVENT_PERIOD (20 * MICROSECOND)
#define LOST_CORE MILLISECOND
#define LONGEST_CROWDING (128 * MILLISECOND)
/* For requests and the network half, so that a node that is full can still say so. */
#define RESERVED_DESCRIPTORS 100

struct node node;
static struct watch listener = { .ready = requests_accept };

static int control_watch(int operation, struct watch *watch)
{
	struct epoll_event event = { EPOLLIN | EPOLLRDHUP | EPOLLET, { watch } };

	return epoll_ctl(node.epoll_fd, operation, watch->fd, &event);
}

int watch_start(struct watch *watch, struct refusal *why)
{
	return control_watch(EPOLL_CTL_ADD, watch) ? refuse_errno(why, "watch a descriptor") : 0;
}

void watch_again(struct watch *watch)
{
	control_watch(EPOLL_CTL_MOD, watch);
}

/* Programs have copies of far ends, so closing one would not take it out of the set. */
void watch_stop(struct watch *watch)
{
	control_watch(EPOLL_CTL_DEL, watch);
	close(watch->fd);
	watch->fd = -1;
}

static void hear_events(void)
{
	struct epoll_event events[64];
	int count = epoll_wait(node.epoll_fd, events, ARRAY_SIZE(events), 0);

	for (int i = 0; i < count; i++) {
		struct watch *watch = events[i].data.ptr;

		if (watch->fd >= 0)
			watch->ready(watch, events[i].events);
	}
}

/* In ppoll(), whose timeout is finer than that of epoll_wait(). */
static void sleep_until(uint64_t deadline, uint64_t now)
{
	struct pollfd fds[] = { { node.epoll_fd, POLLIN }, { -1, POLLIN } };

	if (node.has_network) {
		uint64_t network_deadline = network_prepare_to_sleep(&fds[1].fd);

		deadline = MIN(deadline, network_deadline);
	}

	uint32_t naps = ++node.board->naps;

	if (deadline > now && (node.should_retry || slot_set_is_empty(&node.board->calling))) {
		uint64_t left = deadline - now;

		ppoll(fds, ARRAY_SIZE(fds), &(struct timespec){ left / SECOND, left % SECOND },
		      NULL);
	}
	/* Awake, unless a caller has said so already. */
	atomic_compare_exchange_strong(&node.board->naps, &naps, naps + 1);
}

static bool is_in_use(void)
{
	return node.stays || !list_is_empty(&node.sockets) || !list_is_empty(&node.closed) ||
	       !list_is_empty(&node.messages) || (node.has_network && !network_is_idle());
}

/* Returns whether there was traffic with other hosts, after which more is likely. */
static bool take_turn(uint64_t now)
{
	bool was_busy;
	int cpu = sched_getcpu();

	if (node.board->cpu != cpu)
		node.board->cpu = cpu;
	node.should_retry = false;
	sockets_hear_calls();
	node.has_news_for_network = false;
	was_busy = node.has_network && network_poll(now);
	sockets_end_turn();
	delivery_end_turn(now);
	sockets_end_turn();
	requests_end_turn();
	return was_busy || node.has_news_for_network;
}

/*
 * A program on the same core has work to do by now. One that does not give the core back would get
 * a whole time slice for each turn, so beside that the node works until it is done, and sleeps.
 */
static void offer_core(void)
{
	uint64_t start = host_now();

	if (start < node.crowded_until)
		return;
	sched_yield();

	uint64_t now = host_now();

	if (now - start < LOST_CORE)
		return;
	/* Once may be chance. */
	node.crowding = start - node.crowded_until < 8 * LOST_CORE + node.crowding ?
				MIN(2 * node.crowding + LOST_CORE, LONGEST_CROWDING) :
				0;
	node.crowded_until = now + node.crowding;
}

static void run(void)
{
	uint64_t now = host_now(), last_use = now, next_sweep = now + SWEEP_PERIOD;
	uint64_t next_events = 0, spin_until = 0;

	while (!node.should_leave) {
		if (is_in_use() || node.was_asked)
			last_use = now;
		node.was_asked = false;
		if (now >= next_events) {
			hear_events();
			next_events = now + EVENT_PERIOD;
		}
		if (now >= next_sweep) {
			sockets_sweep();
			agents_sweep();
			warden_revive();
			if (node.has_network)
				network_sweep();
			delivery_review_budget();
			watch_again(&listener);
			next_sweep = now + SWEEP_PERIOD;
		}

		bool was_busy = take_turn(now);
		bool is_needed = is_in_use() || node.callers;
		uint64_t leave_at =
			is_needed ? NEVER :
				    (node.was_asked ? now : last_use) + configure_idle_time();

		if (now >= leave_at)
			return;
		if (was_busy)
			spin_until = host_now() + node.config.spin_us * MICROSECOND;
		if (was_busy || (now < spin_until && now >= node.crowded_until)) {
			offer_core();
		} else {
			sleep_until(
				MIN(leave_at, node.should_retry ? now + RETRY_PERIOD : next_sweep),
				now);
			next_events = 0;
		}
		now = host_now();
	}
}

static void shed_inheritance(int listener_fd)
{
	sigset_t none;

	dup2(listener_fd, NODE_LISTENER_FD);
	closefrom(NODE_LISTENER_FD + 1);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		close(fd);
		open("/dev/null", O_RDWR);
	}
	listener.fd = NODE_LISTENER_FD;
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (chdir("/"))
		log_line("rds: the node cannot leave its starter's directory");
}

/* Each socket takes a descriptor and a large, empty mapping. */
static void raise_limits(void)
{
	static const int resources[] = { RLIMIT_NOFILE, RLIMIT_FSIZE, RLIMIT_AS, RLIMIT_CPU };

	for (size_t i = 0; i < ARRAY_SIZE(resources); i++) {
		struct rlimit limit;

		if (!getrlimit(resources[i], &limit))
			setrlimit(resources[i], &(struct rlimit){ limit.rlim_max, limit.rlim_max });
	}
	node.spare_descriptors = getdtablesize() - RESERVED_DESCRIPTORS;
}

/* A node that started by itself and is only waiting to leave makes way. */
static int take_name(struct refusal *why)
{
	struct answer answer;
	int error = ask_running_node(&(struct request){ .kind = REQUEST_RETIRE }, NODE_PATIENCE,
				     &answer);

	if (error && error != ECONNREFUSED && error != ENETDOWN) {
		*why = answer.reply.why;
		return error;
	}
	return registry_claim(NODE_REGISTRY_NAME, 0, &listener.fd, why);
}

/* The name goes last, since the next node may start at once. */
void node_retire(void)
{
	if (node.should_leave)
		return;
	network_stop_listening();
	shutdown(listener.fd, SHUT_RDWR);
	node.should_leave = true;
}

static void hear_signal(struct watch *watch, uint32_t events)
{
	node_retire();
}

static int watch_signals(struct refusal *why)
{
	static struct watch signals = { .ready = hear_signal };
	sigset_t set;

	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&set);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	sigprocmask(SIG_BLOCK, &set, NULL);
	signals.fd = signalfd(-1, &set, SFD_CLOEXEC);
	return signals.fd < 0 ? refuse_errno(why, "watch for signals") : watch_start(&signals, why);
}

/* The node starts without interfaces and has a device for each, whatever its starter has. */
static int read_settings(struct refusal *why)
{
	char *settings;

	if (asprintf(&settings, "%s,local-link=on,devices=1", getenv("VERBATIM_SET") ?: "") < 0)
		return refuse_out_of_memory(why);
	setenv("VERBATIM_SET", settings, true);
	free(settings);
	return process_check_settings(why);
}

static int start(char **interfaces, struct refusal *why)
{
	int error = read_settings(why);

	raise_limits();
	node.config = default_node_config;
	list_init(&node.sockets);
	list_init(&node.closed);
	list_init(&node.touched);
	list_init(&node.messages);
	node.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (node.epoll_fd < 0 || getrandom(&node.id, sizeof(node.id), 0) < 0 || !names_init() ||
	    !regions_init())
		return refuse_errno(why, "set the node up");
	error = error ?:
			segment_create("verbatim-rds-board", sizeof(*node.board), &node.board_fd,
				       (void **)&node.board, why);
	if (error)
		return error;
	robust_lock_init(&node.board->life);
	pthread_mutex_lock(&node.board->life);
	lobby_announce_death(&node.board->life);
	node.board->spin_us = node.config.spin_us;

	error = watch_signals(why) ?: node.stays ? take_name(why) : 0;
	for (; !error && *interfaces; interfaces++)
		error = node_use_interface(*interfaces, why);
	return error ?: watch_start(&listener, why);
}

int node_use_interface(const char *name, struct refusal *why)
{
	int error = network_use_interface(name, &node.config, why);

	node.has_network |= !error;
	return error;
}

int main(int argc, char **argv)
{
	struct refusal why;

	if (argc == 1 && !strcmp(argv[0], WARDEN_NAME))
		return warden_main();
	if (argc == 3 && !strcmp(argv[1], "--listener")) {
		shed_inheritance((int)strtol(argv[2], NULL, 10));
	} else if (argc >= 2 && !strcmp(argv[1], "--foreground")) {
		node.stays = true;
	} else {
		fputs("verbatim: this program starts by itself, or by `verbatim rds node`\n",
		      stderr);
		return EXIT_FAILURE;
	}
	if (start(node.stays ? argv + 2 : argv + argc, &why)) {
		fprintf(stderr, "verbatim: rds node: %s\n", why.text);
		return EXIT_FAILURE;
	}
	if (node.stays)
		log_line("rds: the node of fabric %s is ready", process_settings()->fabric);
	run();
	node_retire();
	if (node.has_network)
		network_stop();
	return EXIT_SUCCESS;
}
