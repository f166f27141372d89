#include "scale/group.h"

#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE_SECONDS 100

static pthread_barrier_t *barrier;

double lap(double *start)
{
	double before = *start;

	*start = seconds_now();
	return *start - before;
}

static void *map(size_t size, int flags)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);

	require(memory != MAP_FAILED, "mmap");
	return memory;
}

void *map_private(size_t size)
{
	return map(size, MAP_PRIVATE);
}

void *map_shared(size_t size)
{
	return map(size, MAP_SHARED);
}

static double field_in_bytes(const char *text, const char *name)
{
	const char *field = strstr(text, name);

	require(field, name);
	return strtod(field + strlen(name), NULL) * 1024;
}

struct footprint footprint_of(pid_t pid)
{
	char path[64], text[4096] = "";
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/smaps_rollup", pid);
	file = fopen(path, "re");
	require(file && fread(text, 1, sizeof(text) - 1, file), path);
	fclose(file);
	return (struct footprint){ field_in_bytes(text, "Pss_Anon:"),
				   field_in_bytes(text, "Pss_Shmem:") };
}

double resident_bytes(pid_t pid)
{
	struct footprint footprint = footprint_of(pid);

	return footprint.private_bytes + footprint.shared_bytes;
}

bool run_program(char *const *arguments)
{
	int status;
	pid_t pid;

	errno = posix_spawnp(&pid, arguments[0], NULL, NULL, arguments, environ);
	require(!errno && waitpid(pid, &status, 0) == pid, arguments[0]);
	return !status;
}

void group_run(unsigned count, void (*work)(unsigned rank, void *state), void *state, size_t size)
{
	void *shared = memcpy(map_shared(size), state, size);
	pthread_barrierattr_t attributes;
	int status;

	barrier = map_shared(sizeof(*barrier));
	pthread_barrierattr_init(&attributes);
	pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(barrier, &attributes, count);
	fflush(NULL);
	for (unsigned rank = 0; rank < count; rank++) {
		pid_t pid = fork();

		require(pid >= 0, "fork");
		if (pid)
			continue;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		alarm(PATIENCE_SECONDS);
		work(rank, shared);
		group_meet();
		exit(EXIT_SUCCESS);
	}
	while (count--) {
		require(wait(&status) > 0, "wait");
		if (status)
			errx(EXIT_FAILURE, "a process of the workload has failed: %s",
			     WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above");
	}
	memcpy(state, shared, size);
	munmap(shared, size);
	munmap(barrier, sizeof(*barrier));
}

void group_meet(void)
{
	pthread_barrier_wait(barrier);
}

void group_pin(unsigned rank)
{
	cpu_set_t allowed, chosen = { 0 };

	require(!sched_getaffinity(0, sizeof(allowed), &allowed), "sched_getaffinity");
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (CPU_ISSET(cpu, &allowed) && !rank--) {
			CPU_SET(cpu, &chosen);
			require(!sched_setaffinity(0, sizeof(chosen), &chosen),
				"sched_setaffinity");
			return;
		}
	}
}
