#include "preload/cm/ack_watch.h"

#include "host/explain/explain.h"
#include "host/guard.h"
#include "host/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PATIENCE SECOND
#define ID_SIZE_AT_MOST 1024

/* The word on which a thread sleeps, or 0. */
static uintptr_t futex_of(pid_t tid)
{
	char path[64], text[64], *arguments;

	snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", tid);
	if (strtol(read_words(path, text, sizeof(text)), &arguments, 10) != SYS_futex)
		return 0;
	return strtoull(arguments, NULL, 16);
}

static bool is_waiting(const struct destroyer *destroyer)
{
	uintptr_t start[ARRAY_SIZE(destroyer->start_of_id)];

	return futex_of(destroyer->tid) - destroyer->id < ID_SIZE_AT_MOST &&
	       !guard_copy(start, (const void *)destroyer->id, sizeof(start)) &&
	       !memcmp(start, destroyer->start_of_id, sizeof(start));
}

static void look(struct cm_alarm *alarm, uint64_t now)
{
	struct ack_watch *watch = container_of(alarm, struct ack_watch, alarm);

	alarm->deadline = NEVER;
	for (size_t i = 0; i < ARRAY_SIZE(watch->destroyers); i++) {
		struct destroyer *destroyer = &watch->destroyers[i];

		if (destroyer->deadline > now) {
			alarm->deadline = MIN(alarm->deadline, destroyer->deadline);
			continue;
		}
		if (destroyer->deadline && is_waiting(destroyer))
			explain_call(
				"rdma_destroy_id(%s): waiting until the program has given each "
				"of its events to rdma_ack_cm_event; a connect request is the "
				"listener's",
				address_text(&destroyer->address).text);
		destroyer->deadline = 0;
	}
}

void ack_watch_init(struct ack_watch *watch, struct cm_service *service)
{
	*watch = (struct ack_watch){ .alarm = { NEVER, look } };
	service->alarm = &watch->alarm;
}

void ack_watch_begin(struct ack_watch *watch, uint64_t cookie, const struct cm_address *address)
{
	struct destroyer *place = watch->destroyers;

	for (size_t i = 1; i < ARRAY_SIZE(watch->destroyers); i++)
		if (watch->destroyers[i].deadline < place->deadline)
			place = &watch->destroyers[i];
	*place = (struct destroyer){
		.thread = pthread_self(), .tid = gettid(), .id = cookie, .address = *address
	};
	if (guard_copy(place->start_of_id, (const void *)place->id, sizeof(place->start_of_id)))
		return;
	place->deadline = host_now() + PATIENCE;
	watch->alarm.deadline = MIN(watch->alarm.deadline, place->deadline);
}

void ack_watch_end(struct ack_watch *watch)
{
	for (size_t i = 0; i < ARRAY_SIZE(watch->destroyers); i++)
		if (pthread_equal(watch->destroyers[i].thread, pthread_self()))
			watch->destroyers[i].deadline = 0;
}
