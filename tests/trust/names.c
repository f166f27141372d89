#include "trust/names.h"

#include "verbs/fixture.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

struct names names_list(const char *part)
{
	FILE *sockets = fopen("/proc/net/unix", "re");
	struct names names = { 0 };
	char line[256];

	assert_non_null(sockets);
	while (fgets(line, sizeof(line), sockets)) {
		const char *name = strchr(line, '@');

		if (!name || !strstr(line, " 00010000 ") || !strstr(name, part))
			continue;
		assert_true(names.count < ARRAY_SIZE(names.at));
		snprintf(names.at[names.count++], sizeof(*names.at), "%.*s",
			 (int)strcspn(name + 1, "\n"), name + 1);
	}
	fclose(sockets);
	return names;
}

const char *name_make(const char *name, uint32_t member)
{
	static char text[sizeof(struct sockaddr_un)];
	bool is_everywhere = *name == '*';

	snprintf(text, sizeof(text), "verbatim/%u/%s%s%s/%x.1", geteuid(),
		 is_everywhere ? "" : getenv("VERBATIM_FABRIC"), is_everywhere ? "" : "/", name,
		 member);
	return text;
}

static int open_to(const char *name, int (*call)(int, __CONST_SOCKADDR_ARG, socklen_t))
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address = { AF_UNIX };
	int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%s", name);

	if (!call(fd, (struct sockaddr *)&address,
		  offsetof(struct sockaddr_un, sun_path) + 1 + length)) {
		fcntl(fd, F_SETFL, 0);
		return fd;
	}
	assert_int_equal(errno, EAGAIN);
	close(fd);
	return -1;
}

int name_bind(const char *name)
{
	return open_to(name, bind);
}

int name_listen(const char *name, int backlog)
{
	int fd = name_bind(name);

	assert_int_equal(listen(fd, backlog), 0);
	return fd;
}

int name_connect(const char *name)
{
	return open_to(name, connect);
}
