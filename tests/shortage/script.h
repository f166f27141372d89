/*
 * A script is what the client and the server both do, as a careful program would. At the first
 * error of either, both undo all that they have done. A script itself neither allocates nor makes a
 * system call that the referee sees.
 */
#pragma once

#include "rds_net/hosts.h"
#include "shortage/referee.h"
#include "verbs/fixture.h"

#include <errno.h>

/* In shared memory, and new for each trial. */
struct stage {
	struct player {
		_Atomic unsigned meetings, runs_over;
		_Atomic bool has_quit;
		const char *_Atomic doing;
		/* The call that failed, and its errno. That is 0 if the news came as an event. */
		const char *_Atomic failure;
		_Atomic int error;
		struct endpoint endpoint;
		uint64_t cookie;
	} players[2];
	_Atomic unsigned runs_allowed;
	bool has_two_hosts;
};

extern struct stage *stage;
extern struct player *us, *them;
/* The first run has the fault. */
extern unsigned run_number;

typedef void script(void);
script verbs_script, cm_script, rds_script;

/* Runs it as often as the director allows, and then stays. */
_Noreturn void play(script *body, enum party party);
bool is_client(void);
union name name_of_player(const struct player *player);

_Noreturn void quit(const char *failure, int error);

/* For a call that sets errno, and for one that returns it. */
#define attempt(call)                             \
	do {                                      \
		us->doing = #call;                \
		errno = 0;                        \
		if (!(call))                      \
			quit(#call, errno ?: -1); \
	} while (0)
#define attempt_verb(call) attempt(!(errno = (call)))

/* Has @undo(@object) called when the run ends. It must return 0, whatever is short. */
#define defer(undo, object) defer_call((int (*)(void *))(void (*)(void))(undo), object, #undo)
void defer_call(int (*undo)(void *), void *object, const char *name);

/* These quit if the other has. */
void meet(void);
void idle(void);
void await_input(int fd);
