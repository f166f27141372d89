/*
 * The progress thread: it accepts connections, fires timers, and drives the engine when the program
 * does not. While the program polls, it wakes each tick to see that this is still so. Otherwise it
 * sleeps until a peer rings or a timer is due, so an idle device uses no CPU.
 */
#include "host/engine.h"
#include "host/system.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define RETRY_INTERVAL (50 * MILLISECOND)
/* It takes this many ready descriptors before it gives the engine a turn. */
#define WATCH_BATCH 256
#define LOOK_INTERVAL (250 * MICROSECOND)

int host_watch(struct host *host, struct host_watch *watch, struct refusal *why)
{
	UNDISTURBED_SCOPE;
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = watch };

	if (epoll_ctl(host->progress.epoll_fd, EPOLL_CTL_ADD, watch->fd, &event))
		return refuse_errno(why, "watch a descriptor");
	list_append(&host->progress.watches, &watch->link);
	return 0;
}

int host_watch_new(struct host *host, struct host_watch *watch, const char *task,
		   struct refusal *why)
{
	int error = watch->fd < 0 ? refuse_errno(why, task) : host_watch(host, watch, why);

	if (error && watch->fd >= 0)
		close(watch->fd);
	return error;
}

void host_unwatch(struct host *host, struct host_watch *watch)
{
	UNDISTURBED_SCOPE;

	/* Closing is not enough while a child that is about to exec has a copy. */
	epoll_ctl(host->progress.epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
	close(watch->fd);
	list_remove(&watch->link);
}

void progress_mute(struct host *host, struct host_watch *watch, bool is_muted)
{
	UNDISTURBED_SCOPE;
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = watch };

	/* Merely asking for no events would leave each packet's sender a wait queue to walk. */
	epoll_ctl(host->progress.epoll_fd, is_muted ? EPOLL_CTL_DEL : EPOLL_CTL_ADD, watch->fd,
		  &event);
}

/* One at a time and under the lock, since a handler may remove any watch. */
static void serve_watches(struct host *host)
{
	struct epoll_event event;

	for (int i = 0; i < WATCH_BATCH && epoll_wait(host->progress.epoll_fd, &event, 1, 0) == 1;
	     i++) {
		struct host_watch *watch = event.data.ptr;

		watch->ready(watch);
		if (lock_is_wanted(&host->lock))
			lock_step_back(&host->lock);
	}
}

COLD void progress_wake_by(struct host *host, uint64_t deadline)
{
	UNDISTURBED_SCOPE;
	struct progress *progress = &host->progress;

	if (deadline >= progress->deadline)
		return;
	progress->deadline = deadline;
	if (!progress->is_ticking || deadline < host_now() + TICK)
		eventfd_write(progress->wake_fd, 1);
}

static void fire_timers(struct host *host, uint64_t now)
{
	struct host_service *service = host->link.service;
	struct progress *progress = &host->progress;

	if (now >= progress->next_retry) {
		local_retry_waiters(&host->link);
		progress->next_retry = now + RETRY_INTERVAL;
	}
	if (now < host_deadline(host))
		return;
	/* If we were stopped or starved, answers have been waiting, perhaps on a new connection. */
	serve_watches(host);
	local_settle(&host->link);
	udp_settle(&host->udp, now);
	if (now >= host->tap.injector.deadline)
		injector_expire(&host->tap.injector);
	nic_expire(&host->nic, now);
	if (service && now >= service->deadline)
		service->expire(service, now);
}

/* Works until there is nothing left or the program is doing it. False if it has to break off. */
static bool work(struct host *host)
{
	struct local_link *link = &host->link;
	uint64_t end = host_now() + TICK;

	link->took_bulk = false;
	if (!host->attendance.is_attended)
		local_end_patience(link);
	while (drive(host) && !host->attendance.is_attended) {
		if (lock_is_wanted(&host->lock))
			lock_step_back(&host->lock);
		if (host_now() > end)
			return false;
	}
	/* Anything else has woken the program, which may want this core. */
	if ((link->took_one_sided || link->took_bulk || host->udp.took_one_sided ||
	     !list_is_empty(&link->congested)) &&
	    !host->attendance.is_attended && attendance_spin(host))
		return false;
	link->took_one_sided = false;
	host->udp.took_one_sided = false;
	return !attendance_prepare_to_sleep(host);
}

/* Everything that needs the lock. False when the thread is to end. */
static bool take_turn(struct host *host, bool has_lapsed, bool has_ready_watch)
{
	struct progress *progress = &host->progress;

	lock_take(&host->lock);
	progress->deadline = 0;
	if (has_ready_watch)
		serve_watches(host);
	if (has_lapsed && host->attendance.is_attended)
		attendance_lapse(host);
	pager_cover(host);
	fire_timers(host, host_now());

	uint64_t deadline = work(host) ? host_deadline(host) : 0;
	bool should_go_on = !progress->should_stop, is_starved = host->link.is_out_of_descriptors;

	if (!list_is_empty(&host->link.congested))
		deadline = MIN(deadline, progress->next_retry);
	if (host->attendance.is_fickle && host->attendance.is_attended)
		deadline = MIN(deadline, host->attendance.trust.until);
	progress->deadline = deadline;
	progress->is_ticking = host->attendance.is_attended;
	host->link.is_out_of_descriptors = false;
	lock_drop(&host->lock);

	/* The connection that cannot be accepted would wake us at once, for ever. */
	if (is_starved)
		sleep_for(TICK);
	return should_go_on;
}

/* True if a descriptor is ready. */
static bool wait_until(const struct progress *progress, uint64_t until)
{
	struct pollfd fds[] = { { progress->epoll_fd, POLLIN }, { progress->wake_fd, POLLIN } };
	uint64_t now = host_now(), left = until > now ? until - now : 0;
	struct timespec timeout = { left / SECOND, left % SECOND };
	eventfd_t count;

	ppoll(fds, ARRAY_SIZE(fds), until == NEVER ? NULL : &timeout, NULL);
	if (fds[1].revents)
		eventfd_read(progress->wake_fd, &count);
	/* The program has closed what is ours. There is no more to be done than not to spin. */
	if ((fds[0].revents | fds[1].revents) & POLLNVAL)
		sleep_for(RETRY_INTERVAL);
	return fds[0].revents;
}

static void *run(void *argument)
{
	struct host *host = argument;
	struct progress *progress = &host->progress;
	uint64_t next_tick = NEVER;
	uint32_t polls = 0;

	for (;;) {
		bool has_ready_watch = wait_until(progress, MIN(next_tick, progress->deadline));
		uint64_t now = host_now();
		bool has_lapsed = false;

		if (now >= next_tick) {
			has_lapsed = host->attendance.polls == polls;
			polls = host->attendance.polls;
			next_tick = now + TICK;
		}
		if (!has_lapsed && !has_ready_watch && now < progress->deadline)
			continue;
		if (!take_turn(host, has_lapsed, has_ready_watch))
			return NULL;
		if (!progress->is_ticking) {
			next_tick = NEVER;
		} else if (next_tick == NEVER) {
			polls = host->attendance.polls;
			next_tick = host_now() + TICK;
		}
	}
}

int host_forgo_thread(struct refusal *why)
{
	struct host *host;
	int error = host_find(&host, why);

	if (!error)
		host->has_no_thread = true;
	return error;
}

void host_do_chores(struct host *host, uint64_t now)
{
	if (now >= host->progress.next_look) {
		host->progress.next_look = now + LOOK_INTERVAL;
		serve_watches(host);
	}
	fire_timers(host, now);
}

uint64_t host_prepare_to_sleep(struct host *host)
{
	struct progress *progress = &host->progress;

	progress->next_look = 0;
	host_expect_sleep(host);
	if (attendance_prepare_to_sleep(host))
		return 0;
	return MIN(host_deadline(host),
		   list_is_empty(&host->link.congested) ? NEVER : progress->next_retry);
}

int host_descriptor(const struct host *host)
{
	return host->progress.epoll_fd;
}

int progress_open(struct host *host, struct refusal *why)
{
	struct progress *progress = &host->progress;

	/* A loop that stands in for the thread is awake whenever anybody calls. */
	*progress = (struct progress){ .deadline = host->has_no_thread ? 0 : NEVER };
	list_init(&progress->watches);
	progress->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (progress->epoll_fd < 0)
		return refuse_errno(why, "create an epoll descriptor");
	progress->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (progress->wake_fd >= 0)
		return 0;

	int error = refuse_errno(why, "create an eventfd");

	close(progress->epoll_fd);
	return error;
}

int progress_start(struct host *host, struct refusal *why)
{
	if (host->has_no_thread)
		return 0;
	return thread_start(&host->progress.thread, "verbatim", run, host, why);
}

void progress_stop(struct host *host)
{
	if (host->has_no_thread)
		return;
	lock_take(&host->lock);
	host->progress.should_stop = true;
	host->progress.deadline = 0;
	eventfd_write(host->progress.wake_fd, 1);
	lock_drop(&host->lock);
	pthread_join(host->progress.thread, NULL);
}

void progress_close(struct host *host)
{
	list_for_each(node, &host->progress.watches)
		close(container_of(node, struct host_watch, link)->fd);
	close(host->progress.epoll_fd);
	close(host->progress.wake_fd);
}
