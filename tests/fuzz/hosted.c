#include "hosted.h"

#include "host/custody.h"
#include "host/engine.h"
#include "preload/cm/device_file.h"

#include <sys/mman.h>
#include <unistd.h>

#define GUARD_SIZE 4096
#define GUARD_BYTE 0xa5
#define HOLE_SIZE (4 << 20)
#define MTU 4200
#define MOST_PASSES 8

struct netns hosts[2];
uint8_t *memory;

void hosted_start(const char *settings)
{
	uint8_t *guard = mmap(NULL, GUARD_SIZE + MEMORY_SIZE + HOLE_SIZE, PROT_NONE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *all;

	check(netns_open_pair(hosts, MTU) && netns_enter(&hosts[0]));
	check(!mprotect(guard, GUARD_SIZE + MEMORY_SIZE, PROT_READ | PROT_WRITE));
	memory = (uint8_t *)memset(guard, GUARD_BYTE, GUARD_SIZE) + GUARD_SIZE;
	check(asprintf(&all, "%s,%s", settings, getenv("VERBATIM_SET") ?: "") > 0);
	setenv("VERBATIM_SET", all, true);
	setenv("VERBATIM_LOG", "/dev/null", false);
	free(all);
}

void hosted_drive(void)
{
	struct host *host;

	must_succeed(host_find(&host, &why));
	host_enter(host);
	for (unsigned pass = 0; pass < MOST_PASSES && drive(host); pass++)
		continue;
	host_leave(host);
}

void hosted_check(void)
{
	const uint8_t *guard = memory - GUARD_SIZE;

	check(*guard == GUARD_BYTE && !memcmp(guard, guard + 1, GUARD_SIZE - 1));
}

uint8_t *take_place(struct input *input, size_t length)
{
	size_t last = MEMORY_SIZE - MIN(length, MEMORY_SIZE);

	return memory +
	       take_one_of(input, 0, 0, 0, last, last / 16 * 8, last / 3, last + 1, MEMORY_SIZE);
}

void hosted_close_channel(int fd)
{
	custody_forget(fd);
	cm_file_release(fd);
	close(fd);
}
