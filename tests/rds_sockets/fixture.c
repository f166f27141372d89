#include "rds_sockets/fixture.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

int rds_close_all(void **state)
{
	closefrom(STDERR_FILENO + 1);
	return 0;
}

bool between_hosts(void)
{
	return getenv("RDS_TEST_HOSTS");
}

struct sockaddr_in name_of(const char *address, uint16_t port)
{
	return (struct sockaddr_in){ AF_INET, htons(port), { inet_addr(address) } };
}

struct sockaddr_in name_at(enum place place, uint16_t port)
{
	static const char *const hosts[] = { "192.0.2.1", "192.0.2.2", "192.0.2.99" };
	static const char *const loopback[] = { "127.0.0.1", "127.0.0.2", "192.0.2.99" };

	return name_of((between_hosts() ? hosts : loopback)[place], port);
}

static void move_to(const char *path)
{
	int fd = open(path, O_RDONLY);

	assert_return_code(setns(fd, CLONE_NEWNET), errno);
	close(fd);
}

int open_socket(int family, enum place place)
{
	bool moves = between_hosts() && place == THERE;

	if (moves)
		move_to("/run/netns/h2");

	int fd = socket(family, family == AF_RDS ? SOCK_SEQPACKET : SOCK_DGRAM, 0);

	assert_return_code(fd, errno);
	if (moves)
		move_to("/run/netns/h1");
	return fd;
}

struct end open_end(int family, enum place place)
{
	struct end end = { open_socket(family, place), name_at(place, 0) };

	assert_return_code(bind(end.fd, NAME_OF(end)), errno);
	assert_return_code(
		getsockname(end.fd, (struct sockaddr *)&end.name, &(socklen_t){ sizeof(end.name) }),
		errno);
	return end;
}

ssize_t send_to(struct end from, struct end to, const void *data, size_t length, int flags)
{
	return sendto(from.fd, data, length, flags, NAME_OF(to));
}

void send_text(struct end from, struct end to, const char *text)
{
	assert_int_equal(send_to(from, to, text, strlen(text), 0), strlen(text));
}

void expect_text(int fd, const char *text)
{
	char got[64] = "";

	assert_int_equal(recv(fd, got, sizeof(got) - 1, 0), strlen(text));
	assert_string_equal(got, text);
}

void set_int(int fd, int level, int option, int value)
{
	assert_return_code(setsockopt(fd, level, option, &value, sizeof(value)), errno);
}

int get_int(int fd, int level, int option)
{
	int value = 12345;

	assert_return_code(getsockopt(fd, level, option, &value, &(socklen_t){ sizeof(value) }),
			   errno);
	return value;
}

void set_timeout(int fd, int option, int milliseconds)
{
	struct timeval time = { milliseconds / 1000, milliseconds % 1000 * 1000 };

	assert_return_code(setsockopt(fd, SOL_SOCKET, option, &time, sizeof(time)), errno);
}

int events_of(int fd)
{
	struct pollfd descriptor = { fd, POLLIN | POLLOUT | POLLRDHUP };

	assert_return_code(poll(&descriptor, 1, 0), errno);
	return descriptor.revents;
}

void await_events(int fd, int events)
{
	assert_int_equal(poll(&(struct pollfd){ fd, events }, 1, 20000), 1);
}

unsigned unread_at(struct end end)
{
	static struct rds_info_message messages[4096];
	socklen_t length = sizeof(messages);
	unsigned count = 0;

	assert_int_equal(getsockopt(end.fd, SOL_RDS, RDS_INFO_RECV_MESSAGES, messages, &length),
			 sizeof(messages[0]));
	for (size_t i = 0; i < length / sizeof(messages[0]); i++)
		count += messages[i].lport == end.name.sin_port;
	return count;
}

bool is_stalled(struct end end)
{
	char row[64];

	snprintf(row, sizeof(row), "address=%s port=%u cause=", inet_ntoa(end.name.sin_addr),
		 ntohs(end.name.sin_port));
	return strstr(proc_text("info"), row);
}

void stall(struct end from, struct end to)
{
	static const char kilobyte[1000];

	set_int(to.fd, SOL_SOCKET, SO_RCVBUF, 4096);
	for (unsigned count = 1; count <= 5; count++) {
		assert_int_equal(send_to(from, to, kilobyte, sizeof(kilobyte), MSG_DONTWAIT), 1000);
		EVENTUALLY(unread_at(to) == count);
	}
	EVENTUALLY(is_stalled(to));
}

unsigned drain(int fd)
{
	unsigned count = 0;

	while (recv(fd, NULL, 0, MSG_DONTWAIT) >= 0)
		count++;
	assert_int_equal(errno, EAGAIN);
	return count;
}

static const char *read_text(const char *path)
{
	static char text[1 << 20];
	FILE *file = fopen(path, "r");

	assert_non_null(file);
	text[0] = '\n';
	text[1 + fread(text + 1, 1, sizeof(text) - 2, file)] = '\0';
	fclose(file);
	return text;
}

const char *proc_text(const char *file)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/driver/rds/%s", file);
	return read_text(path);
}

uint64_t proc_number(const char *file, const char *name)
{
	char label[64];
	int length = snprintf(label, sizeof(label), "\n%s = ", name);
	const char *line = strstr(proc_text(file), label);

	assert_non_null(line);
	return strtoull(line + length, NULL, 10);
}

void configure(const char *text)
{
	int fd = open("/proc/driver/rds/config", O_WRONLY);

	assert_int_equal(write(fd, text, strlen(text)), strlen(text));
	close(fd);
}

void attach_control(struct msghdr *message, void *room, int level, int type, const void *data,
		    size_t size)
{
	struct cmsghdr *header = room;

	*header = (struct cmsghdr){ CMSG_LEN(size), level, type };
	memcpy(CMSG_DATA(header), data, size);
	message->msg_control = room;
	message->msg_controllen = CMSG_SPACE(size);
}

void *control_of(struct msghdr *message, int level, int type)
{
	for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
	     header = CMSG_NXTHDR(message, header)) {
		if (header->cmsg_level == level && header->cmsg_type == type)
			return CMSG_DATA(header);
	}
	return NULL;
}

pid_t start_child(void)
{
	pid_t child = fork();

	assert_return_code(child, errno);
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		setenv("CMOCKA_TEST_ABORT", "1", true);
	}
	return child;
}

void expect_exit(pid_t child)
{
	int status;

	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

void kill_child(pid_t child)
{
	int status;

	kill(child, SIGKILL);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, SIGKILL);
}

void await_sleep(pid_t task)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/stat", task);
	EVENTUALLY(strstr(read_text(path), ") S "));
}

uint64_t clock_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * UINT64_C(1000) + now.tv_nsec / 1000000;
}
