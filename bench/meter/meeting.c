#include "meeting.h"

#include <assert.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define APART _Alignas(2 * CACHE_LINE) /* CPUs fetch lines in pairs */

static struct meeting {
	struct seat {
		APART _Atomic long arrivals;
		APART uint8_t note[MEETING_NOTE_SIZE];
		APART uint8_t spare[MEETING_SPARE_SIZE];
	} seats[2];
	APART _Atomic long ball;
	APART _Atomic uint32_t is_woken;
} * meeting;

void meeting_open(const char *path)
{
	int fd = open(path, O_RDWR | O_CLOEXEC);

	require(fd >= 0 && !ftruncate(fd, sizeof(*meeting)), path);
	meeting = mmap(NULL, sizeof(*meeting), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	require(meeting != MAP_FAILED, "mmap");
	close(fd);
}

void meeting_arrive(const struct end *end)
{
	meeting->seats[end->is_client].arrivals++;
}

static long lead_of_other(const struct end *end)
{
	return meeting->seats[!end->is_client].arrivals - meeting->seats[end->is_client].arrivals;
}

bool meeting_is_complete(const struct end *end)
{
	return lead_of_other(end) >= 0;
}

bool meeting_is_awaited(const struct end *end)
{
	return lead_of_other(end) > 0;
}

void meet(const struct end *end)
{
	meeting_arrive(end);
	while (!meeting_is_complete(end))
		sched_yield();
}

void meeting_swap(const struct end *end, void *note, size_t size)
{
	assert(size <= MEETING_NOTE_SIZE);
	memcpy(meeting->seats[end->is_client].note, note, size);
	meet(end);
	memcpy(note, meeting->seats[!end->is_client].note, size);
	meet(end);
}

void meeting_sleep(void)
{
	while (!atomic_exchange(&meeting->is_woken, false))
		syscall(SYS_futex, &meeting->is_woken, FUTEX_WAIT, false, NULL);
}

void meeting_wake(void)
{
	meeting->is_woken = true;
	syscall(SYS_futex, &meeting->is_woken, FUTEX_WAKE, 1);
}

enum distance meeting_distance(const struct end *end)
{
	if (end->is_client)
		return distance_serve(&meeting->ball);
	distance_answer(&meeting->ball);
	return DISTANCES;
}

void *meeting_spare(bool of_client)
{
	return meeting->seats[of_client].spare;
}
