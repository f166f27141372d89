/* check-misuse MODE [STATUS]: posts receives with an empty SGE, from all kinds of places. */
#include <dirent.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define OWN_FRAME __attribute__((noinline))
#define SMALL_STACK 32768

static struct ibv_context *context;
static struct ibv_srq *srq;

static void set_up(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_srq_init_attr attr = { .attr = { 4096, 1 } };

	context = ibv_open_device(devices[0]);
	if (!context)
		exit(EXIT_FAILURE);
	srq = ibv_create_srq(ibv_alloc_pd(context), &attr);
	ibv_free_device_list(devices);
}

static OWN_FRAME void post(void)
{
	struct ibv_recv_wr wr = { .sg_list = &(struct ibv_sge){ 0 }, .num_sge = 1 }, *bad;

	if (ibv_post_srq_recv(srq, &wr, &bad)) /* the line at fault */
		exit(EXIT_FAILURE);
}

/* These two reach the verb with the same stack pointer. */
static OWN_FRAME void from_left(void)
{
	post();
}

static OWN_FRAME void from_right(void)
{
	post();
}

static void from_both(void)
{
	for (int i = 0; i < 500; i++) {
		from_left();
		from_right();
	}
}

#define FOUR_TIMES(call) call, call, call, call

static void from_everywhere(void)
{
	FOUR_TIMES(post());
	FOUR_TIMES(post());
	FOUR_TIMES(post());
}

/* The child leaves as children do, without exit()'s handlers. */
static void from_child(void)
{
	if (fork()) {
		wait(NULL);
		return;
	}
	set_up();
	post();
	_exit(EXIT_SUCCESS);
}

static void from_coroutine(void)
{
	char *stack = mmap(NULL, 32 * SMALL_STACK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	ucontext_t there, back;

	getcontext(&there);
	there.uc_stack = (stack_t){ .ss_sp = stack + 31 * SMALL_STACK, .ss_size = SMALL_STACK };
	there.uc_link = &back;
	mprotect(there.uc_stack.ss_sp, SMALL_STACK, PROT_READ | PROT_WRITE);
	makecontext(&there, from_left, 0);
	swapcontext(&back, &there);
}

static int count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static void with_witness(void)
{
	int before = count_descriptors(), error;

	errno = EDOM;
	post();
	error = errno;
	printf("%s, %d more descriptors\n", strerrorname_np(error), count_descriptors() - before);
}

static volatile sig_atomic_t traps;

static void count_trap(int signal)
{
	traps++;
}

static void with_trap_counter(void)
{
	signal(SIGTRAP, count_trap);
	post();
	printf("%d\n", traps);
}

static void then_abort(void)
{
	post();
	abort();
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} modes[] = {
		{ "once", post },
		{ "both", from_both },
		{ "everywhere", from_everywhere },
		{ "child", from_child },
		{ "coroutine", from_coroutine },
		{ "witness", with_witness },
		{ "traps", with_trap_counter },
		{ "abort", then_abort },
	};

	set_up();
	for (size_t i = 0; argc > 1 && i < sizeof(modes) / sizeof(*modes); i++) {
		if (!strcmp(argv[1], modes[i].name))
			modes[i].run();
	}
	ibv_close_device(context);
	return argc > 2 ? (int)strtol(argv[2], NULL, 10) : EXIT_SUCCESS;
}
