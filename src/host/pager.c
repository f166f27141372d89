#include "host/engine.h"
#include "host/system.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct queued_fault {
	struct list link;
	struct page_fault fault;
};

/* Returns 0 or an errno. A kernel too old for this leaves the pages for the copy to touch. */
static int populate(const struct page_fault *fault)
{
	uintptr_t start = fault->address & -(uintptr_t)getpagesize();
	int advice = fault->for_write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

	return madvise((void *)start, fault->address + fault->length - start, advice) ? errno : 0;
}

/* Drops the lock meanwhile. */
static void resolve_oldest(struct host *host)
{
	struct queued_fault *queued =
		container_of(list_pop(&host->pager.faults), struct queued_fault, link);

	host_leave(host);
	populate(&queued->fault);
	host_enter(host);
	host->pager.unresolved--;
	nic_pages_resolved(&host->nic, &queued->fault);
	free(queued);
}

static void *run(void *argument)
{
	struct host *host = argument;
	struct pager *pager = &host->pager;

	for (bool should_stop = false; !should_stop;) {
		sem_wait(&pager->work);
		host_enter(host);
		should_stop = pager->should_stop;
		if (!should_stop && !list_is_empty(&pager->faults))
			resolve_oldest(host);
		host_leave(host);
	}
	return NULL;
}

void pager_cover(struct host *host)
{
	while (!host->pager.thread_count && !list_is_empty(&host->pager.faults))
		resolve_oldest(host);
}

void pager_resolve(struct nic *nic, const struct page_fault *fault)
{
	UNDISTURBED_SCOPE;
	struct host *host = host_of(nic);
	struct pager *pager = &host->pager;
	struct queued_fault *queued;
	struct refusal why;

	/* A first touch is never an error, and the page itself needs memory too. */
	while (!(queued = malloc(sizeof(*queued))))
		sleep_for(MILLISECOND);
	queued->fault = *fault;
	list_append(&pager->faults, &queued->link);

	if (++pager->unresolved > pager->thread_count && pager->thread_count < PAGER_THREADS &&
	    !thread_start(&pager->threads[pager->thread_count], "verbatim pager", run, host, &why))
		pager->thread_count++;
	sem_post(&pager->work);
	if (!pager->thread_count)
		progress_wake_by(host, 0);
}

int host_prefetch(struct host *host, const struct page_fault *fault, bool wait)
{
	UNDISTURBED_SCOPE;
	int error = wait ? populate(fault) : 0;

	if (error == ENOMEM || error == EFAULT)
		return EFAULT;
	if (!host_enter(host))
		return EIO;
	if (wait)
		nic_pages_resolved(&host->nic, fault);
	else
		pager_resolve(&host->nic, fault);
	host_leave(host);
	return 0;
}

void pager_init(struct pager *pager)
{
	*pager = (struct pager){ 0 };
	list_init(&pager->faults);
	sem_init(&pager->work, 0, 0);
}

void pager_stop(struct host *host)
{
	struct pager *pager = &host->pager;

	host_enter(host);
	pager->should_stop = true;
	while (!list_is_empty(&pager->faults))
		free(container_of(list_pop(&pager->faults), struct queued_fault, link));
	host_leave(host);
	for (unsigned i = 0; i < pager->thread_count; i++)
		sem_post(&pager->work);
	for (unsigned i = 0; i < pager->thread_count; i++)
		pthread_join(pager->threads[i], NULL);
	sem_destroy(&pager->work);
}
