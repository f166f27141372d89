/*
 * Messages for the user, written from inside somebody else's process.
 *
 * A program that fails in a loop must not flood its log. Lines that differ only in their numbers
 * have the same shape. Of each shape the first few distinct lines are written; the others are
 * counted, and one is written whenever the count reaches a power of ten. A shape starts afresh
 * after a pause.
 *
 * There is no lock, so a fork at any moment is safe; a race costs at most one line too many. The
 * system calls are raw: libc's are cancellation points, and this library interposes them.
 */
#include "host/process.h"
#include "host/write.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define TEXT_SIZE 1024
#define SHAPES 256
#define LINES_PER_SHAPE 16
#define PAUSE_SECONDS 10

#define FNV_BASIS UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

static struct shape {
	_Atomic uint64_t lines[LINES_PER_SHAPE]; /* hashes of those written */
	_Atomic uint64_t folded;
	_Atomic time_t last_seen;
	_Atomic pid_t pid; /* a forked child starts afresh too */
} shapes[SHAPES + 1];	   /* the last is shared by all that find no room */
static _Atomic uint64_t shape_hashes[SHAPES];

static uint64_t hash_bytes(uint64_t hash, const char *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		hash = (hash ^ (uint8_t)bytes[i]) * FNV_PRIME;
	return hash;
}

/* Leaves out every word with a digit in it: counts, keys, addresses and GIDs. */
static uint64_t hash_shape(const char *text)
{
	uint64_t hash = FNV_BASIS;

	while (*text) {
		size_t length = strcspn(text, " ");

		if (strcspn(text, "0123456789") >= length)
			hash = hash_bytes(hash, text, length);
		text += length + strspn(text + length, " ");
	}
	return hash;
}

/* The index of @hash in @set, to which it is added if there is room; otherwise @size. */
static size_t find_or_add(_Atomic uint64_t *set, size_t size, uint64_t hash, bool *was_added)
{
	for (size_t i = 0; i < size; i++) {
		uint64_t found = atomic_load(&set[i]);

		*was_added = !found && atomic_compare_exchange_strong(&set[i], &found, hash);
		if (*was_added || found == hash)
			return i;
	}
	return size;
}

static struct shape *shape_of(const char *text, pid_t pid)
{
	bool is_new;
	struct shape *shape = &shapes[find_or_add(shape_hashes, SHAPES, hash_shape(text), &is_new)];
	struct timespec now;
	time_t last_seen;
	pid_t last_pid;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	last_seen = atomic_exchange(&shape->last_seen, now.tv_sec);
	last_pid = atomic_exchange(&shape->pid, pid);
	if (last_pid && (last_pid != pid || now.tv_sec - last_seen > PAUSE_SECONDS)) {
		for (size_t i = 0; i < LINES_PER_SHAPE; i++)
			shape->lines[i] = 0;
		shape->folded = 0;
	}
	return shape;
}

static bool is_power_of_ten(uint64_t n)
{
	while (n >= 100 && n % 10 == 0)
		n /= 10;
	return n == 10;
}

/* Whether to write @text, and the remark to put after it. */
static bool passes_folding(const char *text, pid_t pid, char *remark, size_t size)
{
	struct shape *shape = shape_of(text, pid);
	uint64_t hash = hash_bytes(FNV_BASIS, text, strlen(text)), folded;
	bool is_new;
	size_t index = find_or_add(shape->lines, LINES_PER_SHAPE, hash, &is_new);

	if (is_new) {
		snprintf(remark, size, "%s",
			 index == LINES_PER_SHAPE - 1 ? " (more like this will be folded)" : "");
		return true;
	}
	folded = ++shape->folded;
	snprintf(remark, size, " (%" PRIu64 " like this folded so far)", folded);
	return is_power_of_ten(folded);
}

/* Opened for each line, because a descriptor that we kept could be closed or reused under us. */
static long open_log(const struct settings *settings, pid_t pid)
{
	char path[sizeof(settings->log)];

	if (!settings_file_path(settings->log, pid, path))
		return -1;
	return syscall(SYS_openat, AT_FDCWD, path,
		       O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0666);
}

static struct iovec part_of(const char *text)
{
	return (struct iovec){ (void *)text, strlen(text) };
}

static void write_message(const struct settings *settings, const char *text, const char *remark)
{
	const struct iovec parts[] = { part_of("verbatim: "), part_of(text), part_of(remark),
				       part_of("\n") };
	long fd = open_log(settings, getpid());

	write_without_signal(fd < 0 ? STDERR_FILENO : (int)fd, parts, ARRAY_SIZE(parts));
	if (fd >= 0)
		syscall(SYS_close, fd);
}

void log_line(const char *format, ...)
{
	const struct settings *settings = process_settings();
	int saved_errno = errno;
	char text[TEXT_SIZE], remark[64];
	va_list arguments;

	if (settings->quiet)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (passes_folding(text, getpid(), remark, sizeof(remark)))
		write_message(settings, text, remark);
	errno = saved_errno;
}

void log_block(const char *text)
{
	int saved_errno = errno;

	write_message(process_settings(), text, "");
	errno = saved_errno;
}

void tell_runs(const char *files, const char *text)
{
	const struct iovec line[] = { part_of(text), part_of("\n") };
	char *rest = strdupa(files);
	int saved_errno = errno;

	for (const char *path; (path = strsep(&rest, "\n"));) {
		long fd = syscall(SYS_openat, AT_FDCWD, path,
				  O_WRONLY | O_APPEND | O_CLOEXEC | O_NOFOLLOW);

		/* If the file is gone, so is the run. */
		if (fd < 0 ? errno != ENOENT : syscall(SYS_writev, fd, line, ARRAY_SIZE(line)) < 0)
			log_line("cannot tell `verbatim run` of '%s': %s: %m", text, path);
		if (fd >= 0)
			syscall(SYS_close, fd);
	}
	errno = saved_errno;
}
