/*
 * The engine in a real process: one for all its devices, behind one lock, until threads contend for
 * that (branch.h).
 *
 * Threads that post and poll drive the engine themselves. A progress thread covers for a program
 * that is busy elsewhere. Everything between host_enter() and host_leave() keeps errno and is no
 * cancellation point.
 */
#pragma once

#include "base/refusal.h"
#include "host/system.h"
#include "nic/cq.h"

struct host;

/* The first reference starts the engine and its thread; the last stops them. */
int host_acquire(struct host **host, struct refusal *why);
/* Every object that the caller created has been destroyed. */
void host_release(struct host *host);

/*
 * exit() lingers to answer the network, and other threads run on that would be dead by then. One
 * that finds its descriptor closed calls this, so that it does not live to report an error.
 */
void host_outwait_exit(void);

/* Takes the lock. NULL, without the lock, in a child that inherited @host through fork(). */
struct nic *host_enter(struct host *host);
/* Sends what the call has made ready, and drops the lock. */
void host_leave(struct host *host);

/* The same, and quicker, after a call that can have sent nothing and armed no timer. */
void host_leave_quietly(struct host *host);

/*
 * For the verbs of the data path, which enter only the trunk or the branch that has their object.
 * @home is the field in which that names its engine. NULL as for host_enter().
 */
struct host *host_enter_home(struct nic *const *home);
/*
 * They try first without a call, a loop or a refusal. This fails unless the lock favours the
 * thread. After it, a verb that has left no work may leave at once.
 */
struct host *host_enter_at_once(struct nic *const *home);
void host_leave_at_once(struct host *host);

/*
 * The next six are called with the lock held. Two may drop it for a moment, and return the host
 * that they are in afterwards.
 */

/* Before cq_poll(): drives the engine if the CQ is empty, or a poll is owed. */
struct host *host_poll(struct host *host, struct cq *cq);
/* In its place, if the CQ is not empty and no poll is owed. */
void host_note_catch(struct host *host);
bool host_is_owed_a_poll(const struct host *host, const struct cq *cq);
/* Before ringing the doorbell for signalled work: the program is likely to poll next. */
void host_expect_poll(struct host *host);
/* After arming a CQ: the program is likely to sleep next. */
void host_expect_sleep(struct host *host);
/*
 * Before blocking for an event: drives the engine for a moment, as long as that has been paying
 * off, until *@has_arrived. @home is NULL for a service.
 */
struct host *host_spin(struct host *host, struct nic *const *home, const bool *has_arrived);

/* Resolves on-demand pages, now or in the background. Called without the lock. */
int host_prefetch(struct host *host, const struct page_fault *fault, bool wait);

/*
 * The program is about to unmap this memory or map over it. Callable from anywhere at any time;
 * next to free while no region exists.
 */
void host_memory_unmapped(uintptr_t address, size_t length);
/* Under the same rules: whether a region may overlap it. */
bool host_memory_is_registered(uintptr_t address, size_t length);

/* Before reading a port's counters, from anywhere. */
void host_collect_counters(void);

/*
 * A service shares the host's lock, thread, clock and local link: the connection manager is one.
 * A member, which is a process on the fabric, is addressed by any QP number that it owns. The
 * callbacks and the functions below run with the lock held.
 */
struct host_service {
	void (*receive)(struct host_service *service, const void *message, size_t length,
			const struct path *path, uint32_t from_member);
	/* After its last message. @member is as receive() gave it: see host_member_of(). */
	void (*member_gone)(struct host_service *service, uint32_t member);
	/* The network has returned a message to another host, for the reason that @error gives. */
	void (*bounce)(struct host_service *service, const void *message, int error);
	void (*expire)(struct host_service *service, uint64_t now);
	uint64_t deadline; /* for expire(), or NEVER; the service keeps it up to date */
};

/* There is at most one; NULL removes it. */
void host_set_service(struct host *host, struct host_service *service);
/* The address of this process. */
uint32_t host_member(const struct host *host);
/* The one address by which the owner of @qpn is known here, or 0 if there is no such process. */
uint32_t host_member_of(struct host *host, uint32_t qpn);
/* Sends up to 4096 bytes to a member's service, or our own. 0, EHOSTUNREACH, or EAGAIN if full. */
int host_send(struct host *host, uint32_t member, const void *message, size_t length,
	      const struct path *path);

/* Hears what happens to a device's port. With the lock held; list_remove() ends it. */
struct port_listener {
	struct list link;
	unsigned device;
	void (*hear)(struct port_listener *listener, enum ibv_event_type type);
};

void host_add_port_listener(struct host *host, struct port_listener *listener);
void host_port_event(struct host *host, unsigned device, enum ibv_event_type type);

/* Has the progress thread call ready() while @fd is readable. */
struct host_watch {
	int fd;
	void (*ready)(struct host_watch *watch);
	bool spares_branches; /* they need not rejoin for that */
	struct list link;     /* the host's */
};

/* On success the host takes the descriptor: host_unwatch() closes it, as does a forked child. */
int host_watch(struct host *host, struct host_watch *watch, struct refusal *why);
/* The same for the result of a call that was to do @task. Takes the descriptor in any case. */
int host_watch_new(struct host *host, struct host_watch *watch, const char *task,
		   struct refusal *why);
void host_unwatch(struct host *host, struct host_watch *watch);

/*
 * For a program of ours that has a loop of its own, which then stands in for the progress thread.
 * The first comes before the engine starts, and the others are called with the lock held.
 */
int host_forgo_thread(struct refusal *why);
/* On each turn of the loop: sees to the descriptors and the timers. host_poll() does the rest. */
void host_do_chores(struct host *host, uint64_t now);
/* The loop may sleep until *@fd, unless it is -1, is readable, or the time that this returns. */
uint64_t host_prepare_to_sleep(struct host *host, int *fd);

/* With the lock held, under --net: serves a device that process_add_interface() has given. */
int host_serve_device(struct host *host, unsigned device, struct refusal *why);
/* Closes its socket. Its port is down and has no address until it is served again. */
void host_leave_device(struct host *host, unsigned device);

/* Unpredictable. */
uint32_t host_random(struct host *host);
