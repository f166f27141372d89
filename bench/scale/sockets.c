/* Many RDS sockets in one process. */
#include "scale/group.h"
#include "scale/workloads.h"

#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FIRST_PORT 2000
#define OTHER_DESCRIPTORS 300

struct trial {
	unsigned count;
	struct cost cost;
};

static struct rlimit most_descriptors(void)
{
	struct rlimit limit;

	require(!getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
	return (struct rlimit){ limit.rlim_max, limit.rlim_max };
}

unsigned possible_sockets(unsigned wanted)
{
	/* The node needs a descriptor for each socket, and a few for their memory. */
	return MIN(wanted, (most_descriptors().rlim_max - OTHER_DESCRIPTORS) / 5 * 4);
}

static struct sockaddr_in address_of(unsigned index)
{
	return (struct sockaddr_in){ AF_INET,
				     htons(FIRST_PORT + index),
				     { htonl(INADDR_LOOPBACK) } };
}

static int open_socket(void)
{
	int fd = socket(AF_RDS, SOCK_SEQPACKET, 0);

	require(fd >= 0, "socket");
	return fd;
}

/* It made the Unix socket that stands for ours, which the kernel tells if libc is left out. */
static pid_t node_behind(int fd)
{
	struct ucred maker;

	require(!syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &maker,
			 &(socklen_t){ sizeof(maker) }),
		"SO_PEERCRED");
	return maker.pid;
}

static void pass_word(const int *fds, unsigned from, unsigned to)
{
	struct sockaddr_in address = address_of(to);
	unsigned word;

	require(sendto(fds[from], &from, sizeof(from), 0, (struct sockaddr *)&address,
		       sizeof(address)) == sizeof(from),
		"sendto");
	require(recv(fds[to], &word, sizeof(word), 0) == sizeof(word) && word == from, "recv");
}

static void open_many(unsigned rank, void *state)
{
	struct trial *trial = state;
	unsigned count = trial->count;
	struct rlimit limit = most_descriptors();
	int *fds = map_private(count * sizeof(int));
	double *seconds = trial->cost.seconds;
	pid_t node = node_behind(open_socket());
	double before = resident_bytes(getpid()) + resident_bytes(node), start = seconds_now();

	require(!setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
	for (unsigned i = 0; i < count; i++)
		fds[i] = open_socket();
	seconds[PHASE_CREATE] = lap(&start) / count;
	for (unsigned i = 0; i < count; i++) {
		struct sockaddr_in address = address_of(i);

		require(!bind(fds[i], (struct sockaddr *)&address, sizeof(address)), "bind");
	}
	seconds[PHASE_CONNECT] = lap(&start) / count;
	for (unsigned i = 0; i < count; i++)
		pass_word(fds, i, (i + 1) % count);
	seconds[PHASE_USE] = lap(&start) / count;
	trial->cost.bytes = (resident_bytes(getpid()) + resident_bytes(node) - before) / count;
	lap(&start);
	for (unsigned i = 0; i < count; i++)
		require(!close(fds[i]), "close");
	/* The node answers this once it has seen to those. */
	open_socket();
	seconds[PHASE_DESTROY] = lap(&start) / count;
}

struct cost cost_of_sockets(unsigned count)
{
	struct trial trial = { count };

	group_run(1, open_many, &trial, sizeof(trial));
	return trial.cost;
}
