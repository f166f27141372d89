/* What the device takes from its program: memory, system calls, descriptors and threads. */
#include "link/traffic.h"

#include <dirent.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define QUIET_POSTS 200

static _Atomic uint64_t allocations;

#define COUNTED(name, libc_name, parameters, arguments)              \
	void *libc_##name parameters __asm__(libc_name);             \
	__attribute__((visibility("default"))) void *name parameters \
	{                                                            \
		allocations++;                                       \
		return libc_##name arguments;                        \
	}

COUNTED(malloc, "__libc_malloc", (size_t size), (size))
COUNTED(calloc, "__libc_calloc", (size_t count, size_t size), (count, size))
COUNTED(realloc, "__libc_realloc", (void *old, size_t size), (old, size))
COUNTED(aligned_alloc, "__libc_memalign", (size_t alignment, size_t size), (alignment, size))

static void count_allocations(struct side *side, void *count)
{
	*(uint64_t *)count = allocations;
}

static uint64_t allocations_of(struct pair pair)
{
	uint64_t theirs = 0;

	side_run(pair.b, count_allocations, &theirs, sizeof(theirs));
	return allocations + theirs;
}

static void the_data_path_allocates_nothing(void **state)
{
	uint64_t at_first = allocations;
	struct pair pair = traffic_pair();
	struct traffic traffic = { pair.a };

	assert_true(allocations > at_first);
	introduce(pair);

	uint64_t before = allocations_of(pair);

	for (int i = 0; i < 500; i++)
		assert_int_equal(traffic_step(&traffic), IBV_WC_SUCCESS);
	traffic_drain(&traffic, IBV_WC_SUCCESS);
	for (uint32_t length = 1; length < 1 << 19; length *= 3) {
		side_receive(pair.b, SPAN(0, length));
		side_post(pair.a, IBV_WR_SEND, SPAN(0, length));
		side_expect(pair.a, 0, IBV_WC_SUCCESS);
		side_expect(pair.b, 0, IBV_WC_SUCCESS);
	}
	assert_int_equal(allocations_of(pair), before);
	pair_close(pair);
}

struct poster {
	struct side *side;
	_Atomic int listener;
	_Atomic uint64_t system_calls;
	_Atomic unsigned quiet_posts;
};

/* Each system call of this thread waits for the listener. On some machines the clock is one. */
static int report_system_calls(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
	};

	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
			    &(struct sock_fprog){ ARRAY_SIZE(code), code });
}

/* A peer that loses its core is not polling, and is rightly rung. So this waits for a good run. */
static void *post_until_quiet(void *argument)
{
	struct poster *poster = argument;

	poster->listener = report_system_calls();
	while (poster->quiet_posts < QUIET_POSTS && !board->should_stop) {
		uint64_t before = poster->system_calls;

		side_post(poster->side, IBV_WR_SEND, SPAN(0, 8));
		poster->quiet_posts = poster->system_calls == before ? poster->quiet_posts + 1 : 0;
		side_expect(poster->side, 0, IBV_WC_SUCCESS);
	}
	return NULL;
}

static void let_a_system_call_pass(struct poster *poster)
{
	struct seccomp_notif call = { 0 };

	if (!is_readable(poster->listener, 1) ||
	    ioctl(poster->listener, SECCOMP_IOCTL_NOTIF_RECV, &call))
		return;
	poster->system_calls++;
	ioctl(poster->listener, SECCOMP_IOCTL_NOTIF_SEND,
	      &(struct seccomp_notif_resp){ call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE });
}

static void receive_until_told(struct side *side, void *unused)
{
	struct ibv_wc wc;

	for (int i = 0; i < 8; i++)
		side_receive(side, SPAN(0, 8));
	while (!board->should_stop) {
		if (side_poll(side, &wc))
			side_receive(side, SPAN(0, 8));
	}
}

static void a_small_send_to_a_polling_peer_makes_no_system_call(void **state)
{
	struct pair pair = pair_open(&default_setup, true);
	struct poster poster = { pair.a };
	pthread_t thread;

	introduce(pair);
	side_start(pair.b, receive_until_told, NULL, 0);
	assert_int_equal(pthread_create(&thread, NULL, post_until_quiet, &poster), 0);
	wait_until(poster.listener);
	assert_true(poster.listener > 0);
	until(pthread_tryjoin_np(thread, NULL) == 0)
		let_a_system_call_pass(&poster);
	assert_int_equal(poster.quiet_posts, QUIET_POSTS);
	assert_true(poster.system_calls > 0);
	close(poster.listener);
	board->should_stop = true;
	side_finish(pair.b, NULL, 0);
	pair_close(pair);
}

static size_t resident_kib(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "re");
	char line[256];
	size_t kib = 0;

	assert_non_null(file);
	while (fgets(line, sizeof(line), file)) {
		if (!strncmp(line, "Rss:", 4))
			kib = strtoul(line + 4, NULL, 10);
	}
	fclose(file);
	return kib;
}

static void opening_the_device_takes_at_most_8_mib(void **state)
{
	size_t before = resident_kib();
	struct side *side = side_open(&default_setup);

	assert_in_range(resident_kib() - before, 1, 8 << 10);
	side_close(side);
}

struct holdings {
	size_t descriptors, threads, mappings;
};

static size_t count_entries(const char *path)
{
	DIR *folder = opendir(path);
	size_t count = 0;

	assert_non_null(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static struct holdings holdings(void)
{
	struct holdings held = { count_entries("/proc/self/fd"), count_entries("/proc/self/task") };
	FILE *maps = fopen("/proc/self/maps", "re");

	assert_non_null(maps);
	for (int c; (c = getc(maps)) != EOF;)
		held.mappings += c == '\n';
	fclose(maps);
	return held;
}

static bool holds_no_more_than(struct holdings before)
{
	struct holdings after = holdings();

	return after.descriptors <= before.descriptors && after.threads <= before.threads &&
	       after.mappings <= before.mappings;
}

static void meet_a_peer(bool kills_it)
{
	struct pair pair = pair_open(&default_setup, true);

	introduce(pair);
	if (kills_it)
		side_kill(pair.b);
	pair_close(pair);
}

/* The first cycle leaves the stack that libc keeps for the next thread. */
static void closing_the_device_leaves_nothing(void **state)
{
	struct holdings before = holdings();

	meet_a_peer(false);
	before.mappings = holdings().mappings;
	for (int cycle = 0; cycle < 20; cycle++)
		meet_a_peer(cycle & 1);
	wait_until(holds_no_more_than(before));
}

static void a_peer_that_goes_leaves_nothing(void **state)
{
	struct side *bystander = side_open(&default_setup);
	struct holdings before = holdings();

	for (int cycle = 0; cycle < 20; cycle++)
		meet_a_peer(cycle & 1);
	wait_until(holds_no_more_than(before));
	side_close(bystander);
}

static void opening_without_descriptors_fails_cleanly(void **state)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct holdings before = holdings();
	struct ibv_context *context = NULL;

	for (int spare = 0; !context; spare++) {
		capture_begin();
		limit_descriptors(spare);
		context = ibv_open_device(devices[0]);

		int error = errno;

		unlimit_descriptors();

		const char *said = capture_end();

		assert_true(spare || !context);
		if (!context) {
			assert_int_equal(error, EMFILE);
			if (!spare)
				assert_contains(said, "Too many open files");
			wait_until(holds_no_more_than(before));
		}
	}
	assert_int_equal(ibv_close_device(context), 0);
	ibv_free_device_list(devices);
}

/* However far their meeting gets, what was sent arrives when there are descriptors again. */
static void a_receiver_short_of_descriptors_loses_nothing(void **state)
{
	for (int spare = 0; spare < 6; spare++) {
		const struct setup *datagrams = SETUP(setup.type = IBV_QPT_UD);
		struct side *sender = side_fork(datagrams), *receiver = side_open(datagrams);

		side_connect(sender, receiver);
		side_receive(receiver, SPAN(0, GRH_BYTES + 8));
		limit_descriptors(spare);
		side_post(sender, IBV_WR_SEND, SPAN(0, 8));
		side_expect(sender, 0, IBV_WC_SUCCESS);
		pause_for(20 * MILLISECOND);
		unlimit_descriptors();
		side_expect(receiver, 0, IBV_WC_SUCCESS);
		pair_close((struct pair){ receiver, sender });
	}
}

static void a_sender_without_descriptors_is_told_why_it_fails(void **state)
{
	struct side *b = side_fork(&default_setup);
	struct side *a = side_open(SETUP(setup = impatient(setup)));

	capture_begin();
	limit_descriptors(0);
	side_connect_to(a, &b->self);
	side_post(a, IBV_WR_SEND, SPAN(0, 8));

	struct ibv_wc wc = side_wait(a);

	unlimit_descriptors();
	assert_contains(capture_end(), "Too many open files");
	assert_int_equal(wc.status, IBV_WC_RETRY_EXC_ERR);
	pair_close((struct pair){ a, b });
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		link_test(
			opening_the_device_takes_at_most_8_mib), /* first, while nothing is warm */
		link_test(closing_the_device_leaves_nothing),
		link_test(a_peer_that_goes_leaves_nothing),
		link_test(the_data_path_allocates_nothing),
		link_test(a_small_send_to_a_polling_peer_makes_no_system_call),
		link_test(opening_without_descriptors_fails_cleanly),
		link_test(a_sender_without_descriptors_is_told_why_it_fails),
		link_test(a_receiver_short_of_descriptors_loses_nothing),
	};

	/* libc would map an arena for the first of our threads that happens to allocate. */
	mallopt(M_ARENA_MAX, 1);
	harness_init(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
