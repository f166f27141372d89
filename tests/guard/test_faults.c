/* Memory that fails after its keys were accepted gives an error completion, and never a signal. */
#include "guard/mishap.h"

#include <signal.h>
#include <stdlib.h>

static const struct {
	enum ibv_wr_opcode opcode;
	uint32_t length;
} requests[] = {
	{ IBV_WR_SEND, 8 },
	{ IBV_WR_SEND, 300000 },
	{ IBV_WR_RDMA_WRITE, 8 },
	{ IBV_WR_RDMA_WRITE, 300000 },
	{ IBV_WR_RDMA_READ, 8 },
	{ IBV_WR_RDMA_READ, 300000 },
	{ IBV_WR_ATOMIC_FETCH_AND_ADD, 8 },
};

static struct mishap current;

static void have_every_mishap(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
		for (unsigned variant = 0; variant < 4 * DAMAGE_KINDS; variant++) {
			current = (struct mishap){
				.opcode = requests[i].opcode,
				.length = requests[i].length,
				.at_responder = variant & 1,
				.in_two_processes = variant & 2,
				.damage = variant / 4,
			};
			mishap_check(&current);
		}
	}
	current.length = 0;
}

static int name_failed_mishap(void **state)
{
	if (current.length)
		print_error("opcode %d of %u bytes, damage %d at the %s, in %d processes\n",
			    current.opcode, current.length, current.damage,
			    current.at_responder ? "responder" : "requester",
			    1 + current.in_two_processes);
	return 0;
}

static void with_signals_blocked_before_the_first_open(void **state)
{
	sigset_t all, before, during;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);
	have_every_mishap();
	sigprocmask(SIG_SETMASK, &before, &during);
	assert_true(sigismember(&during, SIGSEGV) && sigismember(&during, SIGBUS));
}

static void with_default_actions(void **state)
{
	signal(SIGSEGV, SIG_DFL);
	signal(SIGBUS, SIG_DFL);
	have_every_mishap();
}

static volatile sig_atomic_t signals_seen;

static void count_signal(int number, siginfo_t *info, void *context)
{
	if (info->si_code != SI_TKILL)
		abort();
	signals_seen++;
}

static void with_handlers_installed_later(void **state)
{
	struct sigaction action = { .sa_sigaction = count_signal, .sa_flags = SA_SIGINFO };
	struct ibv_context *context = open_device(0);

	sigaction(SIGSEGV, &action, NULL);
	sigaction(SIGBUS, &action, NULL);
	have_every_mishap();
	raise(SIGSEGV);
	raise(SIGBUS);
	assert_int_equal(signals_seen, 2);
	assert_int_equal(ibv_close_device(context), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(with_signals_blocked_before_the_first_open,
					  name_failed_mishap),
		cmocka_unit_test_teardown(with_default_actions, name_failed_mishap),
		cmocka_unit_test_teardown(with_handlers_installed_later, name_failed_mishap),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
