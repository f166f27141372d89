#include "host/registry.h"

#include "host/process.h"
#include "host/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)
#define SOCKET_LISTING "/proc/thread-self/net/unix"
#define USER_PREFIX "@verbatim/%u/"
#define CLAIM_ATTEMPTS 8

static int write_prefix(char *buffer, size_t size, const char *name)
{
	if (name[0] == EVERY_FABRIC[0])
		return snprintf(buffer, size, USER_PREFIX "%s", geteuid(), name);
	return snprintf(buffer, size, USER_PREFIX "%s/%s", geteuid(), process_settings()->fabric,
			name);
}

static socklen_t address_of(const struct holder *holder, struct sockaddr_un *address)
{
	char *path = address->sun_path;
	int length = write_prefix(path, sizeof(address->sun_path), holder->name);

	length += snprintf(path + length, sizeof(address->sun_path) - length, "/%x.%x",
			   holder->member, holder->nonce);
	address->sun_family = AF_UNIX;
	path[0] = '\0';
	/* A stranger's name may come out longer than it was listed. */
	return MIN(offsetof(struct sockaddr_un, sun_path) + length, sizeof(*address));
}

static bool is_our_user(int fd)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.uid == geteuid();
}

static int connect_to(const struct sockaddr_un *address, socklen_t length,
		      const struct holder *mention, int *fd)
{
	struct sockaddr_un own;

	*fd = above_stdio(socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0));
	if (*fd < 0)
		return errno;
	/* The connection serves without it. */
	if (mention)
		(void)bind(*fd, (struct sockaddr *)&own, address_of(mention, &own));

	int error = connect(*fd, (const struct sockaddr *)address, length) ? errno : 0;

	if (error == EPROTOTYPE || (!error && !is_our_user(*fd)))
		error = ECONNREFUSED;
	if (error)
		close(*fd);
	return error;
}

int registry_connect_mentioning(const struct holder *holder, const struct holder *mention, int *fd)
{
	struct sockaddr_un address;
	socklen_t length = address_of(holder, &address);

	return connect_to(&address, length, mention, fd);
}

int registry_connect(const struct holder *holder, int *fd)
{
	return registry_connect_mentioning(holder, NULL, fd);
}

int registry_accept(int listener)
{
	int fd = above_stdio(accept4(listener, NULL, NULL, SOCKET_FLAGS));

	if (fd < 0 || is_our_user(fd))
		return fd;
	close(fd);
	errno = EAGAIN;
	return -1;
}

/* From "NAME/MEMBER.NONCE". Anybody can have chosen it. */
static bool parse_holder(const char *text, struct holder *holder)
{
	const char *slash = strrchr(text, '/');
	char *end;

	if (!slash || (size_t)(slash - text) >= sizeof(holder->name))
		return false;
	snprintf(holder->name, sizeof(holder->name), "%.*s", (int)(slash - text), text);
	holder->member = strtoul(slash + 1, &end, 16);
	if (*end != '.')
		return false;
	holder->nonce = strtoul(end + 1, &end, 16);
	return *end == '\n';
}

static bool append(struct holder **holders, size_t *count, const struct holder *holder)
{
	if (powerof2(*count)) {
		struct holder *more = reallocarray(*holders, MAX(2 * *count, 1), sizeof(*more));

		if (!more)
			return false;
		*holders = more;
	}
	(*holders)[(*count)++] = *holder;
	return true;
}

static int list(const char *prefix, bool with_mentions, struct holder **holders, size_t *count,
		struct refusal *why)
{
	/* Accepted sockets are listed under their listener's name too, but without this flag. */
	static const char listening[] = " 00010000 ";
	char wanted[sizeof(struct sockaddr_un)], line[256];
	FILE *sockets = fopen(SOCKET_LISTING, "re");
	int error = 0;

	*holders = NULL;
	*count = 0;
	if (!sockets)
		return refuse_errno(why, "list the host's sockets in /proc/net/unix");

	size_t name_offset = write_prefix(wanted, sizeof(wanted), prefix) - strlen(prefix);

	while (!error && fgets(line, sizeof(line), sockets)) {
		const char *path = strstr(line, wanted);
		struct holder holder;

		if (path && (with_mentions || strstr(line, listening)) &&
		    parse_holder(path + name_offset, &holder) && !append(holders, count, &holder))
			error = refuse_out_of_memory(why);
	}
	/* Half a list would make a name that is taken look free. */
	if (!error && ferror(sockets))
		error = refuse_errno(why, "list the host's sockets in /proc/net/unix");
	fclose(sockets);
	if (error) {
		free(*holders);
		*holders = NULL;
		*count = 0;
	}
	return error;
}

int registry_list(const char *prefix, struct holder **holders, size_t *count, struct refusal *why)
{
	return list(prefix, false, holders, count, why);
}

/* @path is as the kernel lists it, with '@' for the leading zero. */
static bool is_held(const char *path)
{
	struct sockaddr_un address = { AF_UNIX };
	size_t length = MIN(strcspn(path, "\n"), sizeof(address.sun_path));
	int fd;

	memcpy(address.sun_path + 1, path + 1, length - 1);
	if (connect_to(&address, offsetof(struct sockaddr_un, sun_path) + length, NULL, &fd))
		return false;
	close(fd);
	return true;
}

bool registry_find_other_fabric(const char *prefix, char fabric[FABRIC_NAME_MAX + 1])
{
	FILE *sockets = fopen(SOCKET_LISTING, "re");
	char user[32], line[256];
	int user_length = snprintf(user, sizeof(user), USER_PREFIX, geteuid());
	bool is_found = false;

	if (!sockets)
		return false;
	while (!is_found && fgets(line, sizeof(line), sockets)) {
		const char *path = strstr(line, user);
		const char *name = path ? strchr(path + user_length, '/') : NULL;

		if (!name || strncmp(name + 1, prefix, strlen(prefix)) != 0)
			continue;
		snprintf(fabric, FABRIC_NAME_MAX + 1, "%.*s", (int)(name - path - user_length),
			 path + user_length);
		is_found = strcmp(fabric, process_settings()->fabric) != 0 && is_held(path);
	}
	fclose(sockets);
	return is_found;
}

/* Refuses if a socket of our user's, other than @ours, holds the name. */
static int check_free(const struct holder *ours, bool heeds_mentions, struct refusal *why)
{
	struct holder *holders;
	size_t count;
	int fd, error = list(ours->name, heeds_mentions, &holders, &count, why);

	for (size_t i = 0; i < count && !error; i++) {
		if (strcmp(holders[i].name, ours->name) != 0 || holders[i].nonce == ours->nonce)
			continue;
		if (heeds_mentions) {
			error = refuse(why, EADDRINUSE, "it is still remembered on this fabric");
			break;
		}
		errno = registry_connect(&holders[i], &fd);
		if (!errno) {
			close(fd);
			error = refuse(why, EADDRINUSE, "it is in use on this fabric");
		} else if (!registry_is_nobody(errno)) {
			error = refuse_errno(why, "reach another process of the fabric");
		}
	}
	free(holders);
	return error;
}

static int listen_as(const struct holder *holder, int *fd, struct refusal *why)
{
	struct sockaddr_un address;
	socklen_t length = address_of(holder, &address);

	*fd = above_stdio(socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0));
	if (*fd >= 0 && !bind(*fd, (struct sockaddr *)&address, length) && !listen(*fd, SOMAXCONN))
		return 0;

	int error = refuse_errno(why, "listen on a Unix socket");

	if (*fd >= 0)
		close(*fd);
	return error;
}

int registry_join(const char *name, uint32_t member, int *fd, struct refusal *why)
{
	struct holder ours = { .member = member };

	snprintf(ours.name, sizeof(ours.name), "%s", name);
	if (getrandom(&ours.nonce, sizeof(ours.nonce), 0) < 0)
		return refuse_errno(why, "get random bytes");
	return listen_as(&ours, fd, why);
}

/*
 * Whoever listens and then sees no rival has the name, since of two claimants at least one sees
 * the other. If both do, both step back for a random time.
 */
static int claim(const char *name, uint32_t member, bool heeds_mentions, int *fd,
		 struct refusal *why)
{
	struct holder ours = { .member = member };
	int error = EADDRINUSE;

	snprintf(ours.name, sizeof(ours.name), "%s", name);
	for (int attempt = 0; attempt < CLAIM_ATTEMPTS && error == EADDRINUSE; attempt++) {
		if (getrandom(&ours.nonce, sizeof(ours.nonce), 0) < 0)
			return refuse_errno(why, "get random bytes");
		if (attempt) {
			sleep_for(ours.nonce % MILLISECOND);
			error = check_free(&ours, heeds_mentions, why);
			if (error)
				break;
		}
		error = listen_as(&ours, fd, why);
		if (error)
			break;
		error = check_free(&ours, heeds_mentions, why);
		if (error)
			close(*fd);
	}
	return error;
}

int registry_claim(const char *name, uint32_t member, int *fd, struct refusal *why)
{
	return claim(name, member, false, fd, why);
}

int registry_claim_fresh(const char *name, uint32_t member, int *fd, struct refusal *why)
{
	return claim(name, member, true, fd, why);
}
