/*
 * The progress thread: it accepts connections, fires timers, and drives the engine when the program
 * does not. It sleeps until a peer rings or a timer is due, so an idle device uses no CPU.
 *
 * While the program polls, a watchdog wakes the thread after a tick to see that this is still so.
 * That takes tens of microseconds from a poller on the same core, so a busy poller keeps putting
 * the watchdog off, and fires the timers itself.
 */
#include "host/custody.h"
#include "host/engine.h"
#include "host/insist.h"
#include "host/process.h"
#include "host/system.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define FEEDING_INTERVAL (TICK * 3 / 4)
/* A poller stands in about this often, by counting its polls. */
#define STAND_IN_INTERVAL (10 * MICROSECOND)
#define MOST_TICKS_PUT_OFF 3
#define LONGEST_STRIDE 1024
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
	custody_hide(watch->fd);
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
	custody_close(watch->fd);
	list_remove(&watch->link);
}

void progress_mute(struct host *host, struct host_watch *watch, bool is_muted)
{
	UNDISTURBED_SCOPE;
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = watch };

	/* Merely asking for no events would leave each packet's sender a wait queue to walk. */
	if (INSIST(epoll_ctl(host->progress.epoll_fd, is_muted ? EPOLL_CTL_DEL : EPOLL_CTL_ADD,
			     watch->fd, &event)))
		log_line("cannot watch a socket (%m): it is read only while the program polls");
}

/* One at a time and under the lock, since a handler may remove any watch. */
static void serve_watches(struct host *host)
{
	struct epoll_event event;

	for (int i = 0; i < WATCH_BATCH && epoll_wait(host->progress.epoll_fd, &event, 1, 0) == 1;
	     i++) {
		struct host_watch *watch = event.data.ptr;

		if (!watch->spares_branches)
			branches_rejoin(host);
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
	if (unlikely(local_owes_greetings(&host->link)) && now >= host->link.next_greeting)
		local_greet_again(&host->link, now);
	if (now < host_deadline(host))
		return;
	/* If we were stopped or starved, answers have been waiting, perhaps on a new connection. */
	if (!host_is_branch(host))
		serve_watches(host);
	if (now >= host->tap.injector.deadline || (service && now >= service->deadline))
		branches_rejoin(host);
	local_settle(&host->link);
	udp_settle(&host->udp, now);
	if (now >= host->tap.injector.deadline)
		injector_expire(&host->tap.injector);
	nic_expire(&host->nic, now);
	if (service && now >= service->deadline)
		service->expire(service, now);
}

static uint64_t next_deadline(const struct host *host)
{
	const struct local_link *link = &host->link;
	uint64_t retry = list_is_empty(&link->congested) ? NEVER : host->progress.next_retry;

	if (unlikely(local_owes_greetings(link)))
		retry = MIN(retry, link->next_greeting);
	return MIN(host_deadline(host), retry);
}

static void set_watchdog(const struct progress *progress)
{
	timerfd_settime(progress->watchdog_fd, 0, &(struct itimerspec){ .it_value.tv_nsec = TICK },
			NULL);
}

static void wind_watchdog(struct host *host, uint64_t now)
{
	host->progress.next_feeding = now + FEEDING_INTERVAL;
	if (!host_is_branch(host))
		set_watchdog(&host->progress);
}

static void pace(struct host *host, uint64_t now)
{
	struct progress *progress = &host->progress;
	uint64_t interval = now - progress->stood_in_at;

	if (interval > 2 * STAND_IN_INTERVAL)
		progress->stride = progress->stride * STAND_IN_INTERVAL / interval;
	else if (interval < STAND_IN_INTERVAL / 2)
		progress->stride *= 2;
	progress->stride = MIN(MAX(progress->stride, 1), LONGEST_STRIDE);
	progress->stood_in_at = now;
	progress->stand_in_poll = host->attendance.polls + progress->stride;
}

OUT_OF_LINE void progress_stand_in(struct host *host)
{
	struct progress *progress = &host->progress;
	uint64_t now = host_now();

	pace(host, now);
	if (!host->attendance.is_attended || host->has_no_thread)
		return;
	branches_review(host, now);
	if (now < MIN(progress->next_feeding, next_deadline(host)))
		return;

	UNDISTURBED_SCOPE;

	if (now >= progress->next_feeding)
		wind_watchdog(host, now);
	fire_timers(host, now);
	attendance_review(host, now);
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

/* A connection that cannot be accepted would end each sleep at once, so we must pause instead. */
static bool take_starvation(struct host *host)
{
	bool is_starved = host->link.is_out_of_descriptors;

	host->link.is_out_of_descriptors = false;
	return is_starved;
}

/* One that has kept us waiting may have lost its core inside the device, and will poll again. */
static bool excuse_poller(struct host *host, uint64_t woken_at)
{
	if (host_now() - woken_at < TICK / 4 ||
	    host->progress.polls_excused == host->attendance.polls)
		return false;
	host->progress.polls_excused = host->attendance.polls;
	return true;
}

/* Everything that needs the lock. False when the thread is to end. */
static bool take_turn(struct host *host, bool has_ticked, bool has_ready_watch)
{
	struct progress *progress = &host->progress;
	struct attendance *attendance = &host->attendance;

	uint64_t woken_at = host_now();

	lock_take(&host->lock);

	bool may_have_lapsed = has_ticked && !excuse_poller(host, woken_at);

	progress->deadline = 0;
	if (has_ready_watch) {
		serve_watches(host);
		branches_drive(host);
	}
	/* No poller is left to stand in, or it is slow to. */
	if (has_ticked)
		branches_review_lapses(host);
	if (may_have_lapsed && progress->is_ticking && attendance->is_attended &&
	    attendance->polls == progress->polls_seen)
		attendance_lapse(host);
	else if (may_have_lapsed && attendance->is_attended && host->udp.is_in_use)
		attendance_check(host);
	pager_cover(host);
	fire_timers(host, host_now());
	/* While the program polls, the timers are its own. */
	if (work(host))
		progress->deadline = attendance->is_attended ? NEVER : next_deadline(host);
	if (attendance->is_attended && (has_ticked || !progress->is_ticking)) {
		progress->polls_seen = attendance->polls;
		/* The polls may have become much rarer than the stride expects. */
		progress->stand_in_poll = attendance->polls + 1;
		wind_watchdog(host, host_now());
	}
	progress->is_ticking = attendance->is_attended;

	bool should_go_on = !progress->should_stop, is_starved = take_starvation(host);

	lock_drop(&host->lock);
	if (is_starved)
		sleep_for(TICK);
	return should_go_on;
}

struct awakening {
	bool has_ready_watch, has_ticked;
};

static struct awakening sleep_until_needed(const struct progress *progress)
{
	struct pollfd fds[] = { { progress->epoll_fd, POLLIN },
				{ progress->wake_fd, POLLIN },
				{ progress->watchdog_fd, POLLIN } };
	uint64_t now = host_now(), until = progress->deadline, left = until > now ? until - now : 0;
	struct timespec timeout = { left / SECOND, left % SECOND };
	eventfd_t count;

	ppoll(fds, ARRAY_SIZE(fds), until == NEVER ? NULL : &timeout, NULL);
	/* A bare system call has closed what is ours. All that we can do is not to spin. */
	if ((fds[0].revents | fds[1].revents | fds[2].revents) & POLLNVAL)
		sleep_for(RETRY_INTERVAL);
	if (fds[1].revents)
		eventfd_read(progress->wake_fd, &count);
	if (fds[2].revents)
		eventfd_read(progress->watchdog_fd, &count);
	return (struct awakening){ fds[0].revents, fds[2].revents };
}

/* Whoever is inside has not left the device alone, and may need this very core to get out. */
static bool put_off_tick(struct host *host, unsigned *times)
{
	*times = lock_is_held(&host->lock) && *times < MOST_TICKS_PUT_OFF ? *times + 1 : 0;
	if (*times)
		set_watchdog(&host->progress);
	return *times;
}

static void *run(void *argument)
{
	struct host *host = argument;
	struct progress *progress = &host->progress;

	for (unsigned ticks_put_off = 0;;) {
		struct awakening woken = sleep_until_needed(progress);

		if (woken.has_ticked && put_off_tick(host, &ticks_put_off))
			woken.has_ticked = false;
		if ((woken.has_ticked || woken.has_ready_watch ||
		     host_now() >= progress->deadline) &&
		    !take_turn(host, woken.has_ticked, woken.has_ready_watch))
			return NULL;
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

uint64_t host_prepare_to_sleep(struct host *host, int *fd)
{
	struct progress *progress = &host->progress;
	bool is_starved = take_starvation(host);
	uint64_t deadline;

	progress->next_look = 0;
	host_expect_sleep(host);
	deadline = attendance_prepare_to_sleep(host) ? 0 : next_deadline(host);
	*fd = is_starved ? -1 : progress->epoll_fd;
	return is_starved ? MIN(deadline, host_now() + TICK) : deadline;
}

static void close_own(const struct progress *progress)
{
	const int fds[] = { progress->epoll_fd, progress->wake_fd, progress->watchdog_fd };

	for (size_t i = 0; i < ARRAY_SIZE(fds) && fds[i] >= 0; i++)
		custody_close(fds[i]);
}

int progress_open(struct host *host, struct refusal *why)
{
	struct progress *progress = &host->progress;

	/* A loop that stands in for the thread is awake whenever anybody calls. */
	*progress = (struct progress){ .deadline = host->has_no_thread ? 0 : NEVER,
				       .stand_in_poll = 1 };
	list_init(&progress->watches);
	progress->epoll_fd = above_stdio(epoll_create1(EPOLL_CLOEXEC));
	if (progress->epoll_fd < 0)
		return refuse_errno(why, "create an epoll descriptor");
	progress->wake_fd = above_stdio(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (progress->wake_fd >= 0) {
		progress->watchdog_fd =
			above_stdio(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
		if (progress->watchdog_fd >= 0) {
			custody_hide(progress->epoll_fd);
			custody_hide(progress->wake_fd);
			custody_hide(progress->watchdog_fd);
			return 0;
		}
	}

	int error = refuse_errno(why, "create the progress thread's descriptors");

	close_own(progress);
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
		custody_close(container_of(node, struct host_watch, link)->fd);
	close_own(&host->progress);
}
