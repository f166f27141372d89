#include "shortage/script.h"

#include <stdlib.h>
#include <sys/select.h>
#include <unistd.h>

#define PORT 4000
#define NAP_US 100

struct stage *stage;
struct player *us, *them;
unsigned run_number;

static jmp_buf way_out;
static unsigned deferred_count;
static struct deferred {
	int (*undo)(void *);
	void *object;
	const char *name;
} deferred[32];

bool is_client(void)
{
	return us == &stage->players[CLIENT];
}

union name name_of_player(const struct player *player)
{
	unsigned index = player - stage->players;

	return name_of(AF_INET, 1 + index * stage->has_two_hosts, PORT + index);
}

void quit(const char *failure, int error)
{
	if (failure) {
		us->error = error;
		us->failure = failure;
	}
	us->has_quit = true;
	longjmp(way_out, 1);
}

void defer_call(int (*undo)(void *), void *object, const char *name)
{
	assert_true(deferred_count < ARRAY_SIZE(deferred));
	deferred[deferred_count++] = (struct deferred){ undo, object, name };
}

static void follow_quitter(void)
{
	if (them->has_quit)
		quit(NULL, 0);
}

void idle(void)
{
	follow_quitter();
	usleep(NAP_US);
}

void meet(void)
{
	us->doing = "meet()";
	for (us->meetings++; them->meetings < us->meetings;)
		idle();
}

void await_input(int fd)
{
	fd_set set;

	us->doing = "await_input()";
	do {
		follow_quitter();
		FD_ZERO(&set);
		FD_SET(fd, &set);
	} while (pselect(fd + 1, &set, NULL, NULL, &(struct timespec){ 0, MILLISECOND }, NULL) < 1);
}

static void run_once(script *body)
{
	if (!setjmp(way_out)) {
		body();
		meet();
	}
	while (deferred_count) {
		const struct deferred *last = &deferred[--deferred_count];

		us->doing = last->name;
		if (last->undo(last->object))
			fail_msg("%s has failed", last->name);
	}
}

void play(script *body, enum party party)
{
	us = &stage->players[party];
	them = &stage->players[!party];
	match->pids[party] = getpid();
	for (;;) {
		while (stage->runs_allowed == run_number)
			usleep(NAP_US);
		run_number++;
		/* So that the clock jumps before the run, and not in it. */
		void *volatile block = malloc(1);

		free(block);
		run_once(body);
		us->runs_over++;
	}
}
