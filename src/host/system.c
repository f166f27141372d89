#include "host/system.h"

#include <fcntl.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

struct undisturbed undisturbed_begin(void)
{
	struct undisturbed saved = { .error = errno };

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved.cancel_state);
	return saved;
}

void undisturbed_end(const struct undisturbed *saved)
{
	pthread_setcancelstate(saved->cancel_state, NULL);
	errno = saved->error;
}

int refuse_errno(struct refusal *why, const char *task)
{
	int error = errno;

	return refuse(why, error ? error : EIO, "cannot %s: %s", task, strerrordesc_np(error));
}

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
		 struct refusal *why)
{
	pthread_attr_t attributes;
	sigset_t all;

	sigfillset(&all);
	pthread_attr_init(&attributes);
	errno = pthread_attr_setsigmask_np(&attributes, &all);
	if (!errno)
		errno = pthread_create(thread, &attributes, run, argument);

	int error = errno ? refuse_errno(why, "start a thread") : 0;

	pthread_attr_destroy(&attributes);
	if (!error)
		pthread_setname_np(*thread, name);
	return error;
}

const char *read_words(const char *path, char *text, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? 0 : read(fd, text, size);

	if (fd >= 0)
		close(fd);
	for (ssize_t i = 0; i < length; i++)
		text[i] = text[i] ?: ' ';
	text[MAX(length, 1) - 1] = '\0';
	return text;
}

void sleep_for(uint64_t nanoseconds)
{
	UNDISTURBED_SCOPE;

	nanosleep(&(struct timespec){ nanoseconds / SECOND, nanoseconds % SECOND }, NULL);
}

uint64_t host_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

int above_stdio(int fd)
{
	if (fd < 0 || fd > STDERR_FILENO)
		return fd;

	int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

	if (moved < 0)
		return fd;
	close(fd);
	return moved;
}
