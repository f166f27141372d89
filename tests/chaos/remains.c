#include "chaos/remains.h"

#include "chaos/chaos.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define HOME "/run/home"
/* Buffers are touched at random, and so come to be resident only by and by. */
#define SLACK_KIB 1024

static char folders[128] = HOME;

/* The mounts are in-network's own. */
void remains_prepare(void)
{
	static const char *const shared[] = { "/dev/shm", "/tmp", "/var/tmp" };

	for (size_t i = 0; i < ARRAY_SIZE(shared); i++) {
		if (!strncmp(VERBATIM_COMMAND, shared[i], strlen(shared[i])))
			continue;
		assert_return_code(mount("tmpfs", shared[i], "tmpfs", 0, NULL), errno);
		snprintf(strchr(folders, '\0'), sizeof(folders) - strlen(folders), " %s",
			 shared[i]);
	}
	assert_return_code(mkdir(HOME, 0700), errno);
	assert_return_code(chdir(HOME), errno);
	setenv("HOME", HOME, true);
	setenv("TMPDIR", HOME, true);
	setenv("XDG_RUNTIME_DIR", HOME, true);
}

void remains_expect_none(void)
{
	assert_string_equal(shell("find %s -mindepth 1", folders), "");
	for (unsigned host = 1; host <= HOSTS; host++)
		assert_string_equal(shell("on h%u ss --no-header --all --unix --udp --tcp", host),
				    "");
}

#define COMBINE(choose, a, b)                                                                     \
	((struct holdings){ choose((a).descriptors, (b).descriptors),                             \
			    choose((a).threads, (b).threads), choose((a).mappings, (b).mappings), \
			    choose((a).resident_kib, (b).resident_kib) })

void growth_sample(struct growth *growth, pid_t pid, unsigned quarter)
{
	struct holdings held = holdings_of(pid), *least = &growth->least[quarter];

	*least = least->threads ? COMBINE(MIN, *least, held) : held;
	growth->most[quarter] = COMBINE(MAX, growth->most[quarter], held);
}

bool growth_is_flat(const struct growth *growth, const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(growth->least); i++) {
		const struct holdings *least = &growth->least[i], *most = &growth->most[i];

		printf("%s, quarter %zu: %zu-%zu KiB, %zu-%zu descriptors, %zu-%zu mappings\n",
		       name, i + 1, least->resident_kib, most->resident_kib, least->descriptors,
		       most->descriptors, least->mappings, most->mappings);
	}
	return holdings_are_within(growth->least[3], growth->most[1]) &&
	       growth->least[3].resident_kib <= growth->most[1].resident_kib + SLACK_KIB;
}
