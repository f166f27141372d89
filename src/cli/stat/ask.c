/* Asks all the processes side by side, so that those that do not answer cost one wait in all. */
#include "cli/cli.h"
#include "cli/stat/sample.h"
#include "host/system.h"
#include "host/tap/protocol.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

/* For each page. One that was silent the last time gets less. */
#define PATIENCE (2 * SECOND)
#define SHORT_PATIENCE (200 * MILLISECOND)

struct conversation {
	struct process_sample *process;
	int fd; /* -1 when it is over */
	uint32_t cursor;
	uint64_t deadline;
	size_t size, capacity; /* of the reply so far, and of process->qps */
	char reply[1 + sizeof(struct status_page) + 1];
};

static void conclude(struct conversation *talk, enum health health)
{
	if (talk->fd >= 0)
		close(talk->fd);
	talk->fd = -1;
	talk->process->health = health;
}

static bool dial(struct conversation *talk)
{
	int fd, error = registry_connect(&talk->process->holder, &fd);

	/* A full backlog does not say whose it is, so it counts only for a process that we know. */
	conclude(talk, error == ECONNREFUSED || !talk->process->pid ? HEALTH_GONE : HEALTH_SILENT);
	talk->fd = error ? -1 : fd;
	return !error;
}

static void request_page(struct conversation *talk)
{
	char request[32];
	int length = snprintf(request, sizeof(request), "status %u", talk->cursor);

	talk->size = 0;
	/* If it fails, the reply is empty. */
	send(talk->fd, request, length, MSG_NOSIGNAL);
}

static bool is_stopped(pid_t pid)
{
	char line[STATUS_LINE_SIZE];
	const char *state = process_status(pid, "State:\t", line);

	return *state == 'T' || *state == 't';
}

static void begin(struct conversation *talk, const struct process_sample *known, pid_t ancestor)
{
	struct process_sample *process = talk->process;
	struct ucred owner = { 0 };
	socklen_t size = sizeof(owner);

	talk->deadline =
		host_now() + (known && known->health == HEALTH_SILENT ? SHORT_PATIENCE : PATIENCE);
	process->pid = known ? known->pid : 0;
	/* Connections would pile up in its backlog. */
	if (known && is_stopped(known->pid)) {
		conclude(talk, HEALTH_STOPPED);
		return;
	}
	if (!dial(talk))
		return;
	getsockopt(talk->fd, SOL_SOCKET, SO_PEERCRED, &owner, &size);
	process->pid = owner.pid;
	if (ancestor && !process_descends_from(owner.pid, ancestor))
		conclude(talk, HEALTH_GONE);
	else if (is_stopped(owner.pid))
		conclude(talk, HEALTH_STOPPED);
	else
		request_page(talk);
}

/* False if it is not a page as this build makes them. */
static bool take_page(struct conversation *talk)
{
	struct process_sample *process = talk->process;
	size_t size = talk->size - 1, head = offsetof(struct status_page, qps);
	struct status_page page;

	if (*talk->reply != CONTROL_DONE || size < head || size > sizeof(page) ||
	    (size - head) % sizeof(*page.qps))
		return false;
	memcpy(&page, talk->reply + 1, size);
	if (page.version != STATUS_VERSION || page.process.device_count > MAX_DEVICES)
		return false;
	if (!talk->cursor)
		process->status = page.process;
	if (process->qp_count + STATUS_PAGE_QPS > talk->capacity) {
		talk->capacity = 2 * process->qp_count + STATUS_PAGE_QPS;
		process->qps =
			must(reallocarray(process->qps, talk->capacity, sizeof(*process->qps)));
	}
	for (size_t i = 0; i < (size - head) / sizeof(*page.qps); i++)
		process->qps[process->qp_count++] =
			(struct qp_sample){ page.qps[i], .time = page.process.time };
	talk->cursor = page.next_cursor;
	talk->deadline = host_now() + PATIENCE;
	return true;
}

/* An empty reply is from a process that is going, or that had too many callers. */
static void listen_to(struct conversation *talk)
{
	ssize_t length = read(talk->fd, talk->reply + talk->size, sizeof(talk->reply) - talk->size);

	if (length > 0)
		talk->size += length;
	else if (talk->size && !take_page(talk))
		conclude(talk, HEALTH_FOREIGN);
	else if (talk->size && !talk->cursor)
		conclude(talk, HEALTH_RUNNING);
	else if (dial(talk))
		request_page(talk);
}

/* False when all are over. */
static bool take_turn(struct conversation *talks, struct pollfd *fds, size_t count)
{
	uint64_t deadline = NEVER, time = host_now();

	for (size_t i = 0; i < count; i++) {
		fds[i] = (struct pollfd){ talks[i].fd, POLLIN };
		if (talks[i].fd >= 0)
			deadline = MIN(deadline, MAX(talks[i].deadline, time));
	}
	if (deadline == NEVER)
		return false;
	poll(fds, count, (deadline - time) / MILLISECOND + 1);
	time = host_now();
	for (size_t i = 0; i < count; i++) {
		struct conversation *talk = &talks[i];

		if (fds[i].revents)
			listen_to(talk);
		if (talk->fd >= 0 && time >= talk->deadline && !talk->size)
			conclude(talk,
				 is_stopped(talk->process->pid) ? HEALTH_STOPPED : HEALTH_SILENT);
		else if (talk->fd >= 0 && time >= talk->deadline && !fds[i].revents)
			conclude(talk, HEALTH_SILENT);
	}
	return true;
}

static void allow_many_descriptors(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

void sample_ask(struct sample *sample, const struct sample *earlier, pid_t ancestor)
{
	struct conversation *talks = must(calloc(sample->count + 1, sizeof(*talks)));
	struct pollfd *fds = must(calloc(sample->count + 1, sizeof(*fds)));

	allow_many_descriptors();
	for (size_t i = 0; i < sample->count; i++) {
		talks[i].process = &sample->processes[i];
		talks[i].fd = -1;
		begin(&talks[i], sample_find(earlier, &sample->processes[i].holder), ancestor);
	}
	while (take_turn(talks, fds, sample->count))
		continue;
	free(fds);
	free(talks);
}
