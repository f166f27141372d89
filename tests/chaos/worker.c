/* A worker's life, and what its two streams share. */
#include "chaos/chaos.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define LONGEST_CHECK (1 << 17)

struct identity self;

void give_up(const char *format, ...)
{
	va_list arguments;
	char text[256];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "FAILED: worker %u in life %u: %s\n", self.worker, self.life, text);
	abort();
}

bool is_doomed(struct identity identity)
{
	return board->workers[identity.worker].doomed_life >= identity.life;
}

void check_bytes(enum stream stream, const void *bytes, size_t length, uint32_t pattern)
{
	static uint8_t expected[STREAMS][LONGEST_CHECK];

	require(length <= LONGEST_CHECK, "%zu bytes are more than were sent", length);
	fill_pattern(expected[stream], length, pattern);
	require(!memcmp(bytes, expected[stream], length), "wrong bytes among %zu, in stream %d",
		length, stream);
	board->checked_messages[stream]++;
	board->checked_bytes[stream] += length;
}

/* A signal from the director would mostly find us asleep. A timer's finds us at any instruction. */
static void obey(enum stream stream)
{
	static timer_t timer;
	static bool has_timer;
	struct worker *worker = &board->workers[self.worker];
	struct sigevent event = { .sigev_signo = atomic_exchange(&worker->orders[stream], 0) };

	if (!event.sigev_signo)
		return;
	if (has_timer)
		timer_delete(timer);
	has_timer = true;
	must(!timer_create(CLOCK_MONOTONIC, &event, &timer));
	must(!timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = worker->delay },
			    NULL));
}

uint64_t begin_round(enum stream stream)
{
	obey(stream);
	return now() + board->pause;
}

bool wait_in_round(struct pollfd *fds, nfds_t count, uint64_t end)
{
	uint64_t time = now(), left = end - MIN(time, end);

	must(ppoll(fds, count, &(struct timespec){ left / SECOND, left % SECOND }, NULL) >= 0);
	return left;
}

static struct dice dice_for(enum stream stream)
{
	return (struct dice){ { board->seed, self.life, self.worker * STREAMS + stream } };
}

static void *run_rds(void *unused)
{
	struct dice dice = dice_for(STREAM_RDS);

	obey(STREAM_RDS);
	stream_rds(&dice);
	return NULL;
}

void worker_run(struct identity identity)
{
	pthread_t thread;
	struct dice dice;

	self = identity;
	dice = dice_for(STREAM_VERBS);
	obey(STREAM_VERBS);
	must(!pthread_create(&thread, NULL, run_rds, NULL));
	stream_verbs(&dice);
	pthread_join(thread, NULL);
}
