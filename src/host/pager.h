/*
 * The pager: threads that have the OS resolve on-demand pages, so that a slow page holds up only
 * the transfer that needs it. One starts whenever a fault finds the others busy.
 */
#pragma once

#include "base/list.h"
#include "nic/nic.h"

#include <pthread.h>
#include <semaphore.h>

#define PAGER_THREADS 8

struct host;

struct pager {
	struct list faults; /* under the host's lock */
	sem_t work;
	pthread_t threads[PAGER_THREADS];
	unsigned thread_count;
	unsigned unresolved; /* faults in the list, and in the threads' hands */
	bool should_stop;
};

void pager_init(struct pager *pager);
/* Called without the lock. */
void pager_stop(struct host *host);

/* This is nic_ops.resolve_pages. */
void pager_resolve(struct nic *nic, const struct page_fault *fault);
/* For the progress thread: does the pager's work if that could not be started. */
void pager_cover(struct host *host);
