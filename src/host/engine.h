/* The inside of struct host, for the files that make it up. */
#pragma once

#include "host/branch.h"
#include "host/local/link.h"
#include "host/lock.h"
#include "host/observe.h"
#include "host/pager.h"
#include "host/tap/tap.h"
#include "host/udp/link.h"

#include <pthread.h>

#define TICK MILLISECOND

/* Who is looking at the channels. */
struct attendance {
	/* The program polls. Peers do not ring, and the progress thread checks on it each tick. */
	bool is_attended;
	bool is_polling; /* its last poll found nothing, or it has posted something to poll for */
	bool awaits_writes; /* see await_write() */
	bool is_fickle;	    /* it has lately stopped polling with one-sided requests on their way */
	bool is_forgetful;  /* it has lately stopped polling with its own requests corked */
	bool waits_by_spinning; /* its last wait for an event ended in host_spin() */
	uint8_t attention;	/* as published */
	uint8_t attention_if_polling[2];
	unsigned spinners;
	unsigned polls_until_attended, idle_polls;
	uint32_t sleep_epoch;
	uint64_t idle_since, look_again_at;
	uint32_t polls;
	struct backoff trust, corking, event_spin, write_wait, thread_spin;
};

struct progress {
	pthread_t thread;
	int epoll_fd, wake_fd, watchdog_fd;
	bool is_ticking, should_stop;
	_Atomic uint64_t deadline; /* by which it will take the lock */
	uint64_t next_retry;	   /* of QPs that wait for room */
	uint64_t next_feeding;	   /* of the watchdog */
	uint32_t polls_seen;	   /* when the thread last wound that */
	uint32_t polls_excused;
	uint32_t stand_in_poll, stride; /* see progress_stand_in() */
	uint64_t stood_in_at;
	uint64_t next_look; /* at the watches, by a loop that stands in for the thread */
	struct list watches;
};

struct host {
	struct lock lock;
	struct attendance attendance;
	struct nic nic;
	struct udp_link udp;
	struct local_link link;
	struct network *network; /* NULL without --net */
	struct progress progress;
	struct pager pager;
	struct tap tap;
	struct branching branching;
	struct list port_listeners, observers;
	struct lock observing;			      /* while it is split */
	struct observer *sole_observers[EVENT_KINDS]; /* NULL for a kind that has several */
	unsigned references;
	bool has_no_thread;
	bool is_running; /* under the lock */
	unsigned random_left;
	uint32_t random[64];
	_Atomic unsigned key_readers; /* threads in the key table without the lock */
};

static inline struct host *host_of(struct nic *nic)
{
	return container_of(nic, struct host, nic);
}

static inline bool host_is_branch(const struct host *host)
{
	return host->branching.trunk != host;
}

/* Whether it has branches, or is one. */
static inline bool host_is_split(const struct host *host)
{
	return host->branching.lanes;
}

/* The host of this process, which may not have started. Takes no reference. */
int host_find(struct host **host, struct refusal *why);

/* The rest are called with the lock held, except where they start or stop the thread. */

/* One pass of the engine: take what has arrived, send what is ready. True if there was any. */
bool drive(struct host *host);

void attendance_init(struct host *host);
/* A branch begins as attended as its trunk. Both locks are held. */
void attendance_branch(struct host *branch);
/* The progress thread has seen no poll for a whole tick. */
void attendance_lapse(struct host *host);
/* The program has stopped polling with requests corked. */
void attendance_distrust_corking(struct host *host);
/* It has seen polls, but the poller has not put the watchdog off. */
void attendance_check(struct host *host);
/* Forgives what has been long enough ago. */
void attendance_review(struct host *host, uint64_t now);
/* Asks peers for the doorbell if nobody is looking, and looks again. True if that found work. */
bool attendance_prepare_to_sleep(struct host *host);
/* The progress thread's spin, for traffic that the program takes no part in. True if it goes on. */
bool attendance_spin(struct host *host);

int progress_open(struct host *host, struct refusal *why);
int progress_start(struct host *host, struct refusal *why);
void progress_stop(struct host *host);
/* Closes every descriptor, the watched ones too. */
void progress_close(struct host *host);
/* Stops watching a descriptor for a while, or goes on. */
void progress_mute(struct host *host, struct host_watch *watch, bool is_muted);
/* For a poller, at the poll that this has named: does what the thread would wake up for. */
void progress_stand_in(struct host *host);
/* Has the thread take the lock by @deadline. */
void progress_wake_by(struct host *host, uint64_t deadline);

static inline uint64_t host_deadline(const struct host *host)
{
	const struct host_service *service = host->link.service;
	uint64_t deadline = MIN(nic_deadline(&host->nic), host->attendance.look_again_at);

	deadline = MIN(deadline, host->tap.injector.deadline);
	/* Pollers see to the wire's timers, which are too short for a thread that sleeps. */
	if (unlikely(host->udp.deadline != NEVER) && !host->udp.is_muted)
		deadline = MIN(deadline, host->udp.deadline);
	return service ? MIN(deadline, service->deadline) : deadline;
}
