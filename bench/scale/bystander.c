/*
 * Two runs of one program differ by more than the 2% in question. So one process makes each call in
 * turns through the preloaded library and straight into libc.
 */
#include "scale/bystander.h"

#include "scale/group.h"
#include "scale/table.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define STARTS 101
#define TURNS 301
#define REPEATS 200

static double time_command(char *const *arguments)
{
	double start = seconds_now();

	require(run_program(arguments), arguments[0]);
	return lap(&start);
}

void report_start_up(void)
{
	double bare[STARTS], under_run[STARTS];

	for (int i = 0; i < STARTS; i++) {
		bare[i] = time_command((char *[]){ "true", NULL });
		under_run[i] =
			time_command((char *[]){ VERBATIM_COMMAND, "run", "--", "true", NULL });
	}

	double milliseconds = median(under_run, STARTS) * 1e3;

	print_heading("Start-up");
	print_figure("true", median(bare, STARTS) * 1e3, "ms");
	print_judged("verbatim run -- true", milliseconds, "ms", milliseconds < 5, "under 5");
}

/* clang-format off */
#define EACH_CALL(X) \
	X(read) X(write) X(open) X(close) X(stat) X(send) X(recv) X(poll) X(fcntl) X(mmap) \
	X(munmap) X(sigprocmask) X(malloc) X(free)
/* clang-format on */

struct calls {
#define DECLARE(name) __typeof__(name) *(name);
	EACH_CALL(DECLARE)
#undef DECLARE
};

static int zero_fd, socket_fds[2];

static void read_and_write(const struct calls *c)
{
	char byte;

	require(c->read(zero_fd, &byte, 1) == 1 && c->write(zero_fd, &byte, 1) == 1, "/dev/zero");
}

static void open_and_close(const struct calls *c)
{
	require(!c->close(c->open("/etc/passwd", O_RDONLY)), "/etc/passwd");
}

static void look_at_file(const struct calls *c)
{
	require(!c->stat("/etc/passwd", &(struct stat){ 0 }), "/etc/passwd");
}

static void pass_byte(const struct calls *c)
{
	char byte = 0;

	require(c->send(socket_fds[0], &byte, 1, 0) == 1 &&
			c->poll(&(struct pollfd){ socket_fds[1], POLLIN }, 1, 0) == 1 &&
			c->recv(socket_fds[1], &byte, 1, 0) == 1,
		"cannot pass a byte");
}

static void get_flags(const struct calls *c)
{
	require(c->fcntl(zero_fd, F_GETFL) >= 0, "fcntl");
}

static void map_and_unmap(const struct calls *c)
{
	require(!c->munmap(c->mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1),
		"mmap");
}

static void mask_signals(const struct calls *c)
{
	static const sigset_t none;

	c->sigprocmask(SIG_BLOCK, &none, NULL);
}

/* Blocks of many sizes, each replacing an older one. */
static void churn_heap(const struct calls *c)
{
	static void *blocks[1024];
	static uint32_t dice;

	for (int i = 0; i < 16; i++) {
		dice = dice * 1664525 + 1013904223;

		void **block = &blocks[dice >> 22];

		c->free(*block);
		*block = c->malloc(16 + (dice >> 12) % 512);
	}
}

static void reuse_one_block(const struct calls *c)
{
	for (int i = 0; i < 16; i++)
		c->free(c->malloc(64));
}

static const struct loop {
	const char *name;
	void (*run)(const struct calls *calls);
} loops[] = {
	{ "read, write: 1 byte of /dev/zero", read_and_write },
	{ "open, close", open_and_close },
	{ "stat", look_at_file },
	{ "send, poll, recv: a Unix socket", pass_byte },
	{ "fcntl", get_flags },
	{ "mmap, munmap", map_and_unmap },
	{ "sigprocmask", mask_signals },
	{ "malloc, free: blocks of many sizes", churn_heap },
	{ "malloc, free: one block", reuse_one_block },
};

static double time_loop(const struct loop *loop, const struct calls *calls)
{
	double start = seconds_now();

	for (int i = 0; i < REPEATS; i++)
		loop->run(calls);
	return lap(&start);
}

void report_calls(void)
{
	void *libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
#define AS_LINKED(name) name,
#define OF_LIBC(name) dlsym(libc, #name),
	const struct calls linked = { EACH_CALL(AS_LINKED) }, bare = { EACH_CALL(OF_LIBC) };

	require(linked.open != bare.open, "the library is not preloaded");
	zero_fd = open("/dev/zero", O_RDWR);
	require(zero_fd >= 0 && !socketpair(AF_UNIX, SOCK_STREAM, 0, socket_fds), "cannot set up");
	print_heading("A program that never uses RDMA, and does nothing but this, is slower by");
	for (const struct loop *loop = loops; loop < loops + ARRAY_SIZE(loops); loop++) {
		double ratios[TURNS];

		for (int i = 0; i < TURNS; i++) {
			ratios[i] = time_loop(loop, &linked);
			ratios[i] /= time_loop(loop, &bare);
		}

		double percent = (median(ratios, TURNS) - 1) * 100;

		print_judged(loop->name, percent, "%", percent < 2, "under 2");
	}
}
