#include "host/trace/file.h"

#include "host/custody.h"
#include "host/system.h"
#include "host/trace/format.h"
#include "host/write.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/*
 * Chunks grow with the trace, so that little of it is padding. They get large because each pause
 * for a new one has the peer ring for our progress thread.
 */
#define SMALLEST_CHUNK 4096
#define LARGEST_CHUNK (1 << 20)
#define PADDING_SIZE 65536
#define CHUNK_SHARE 16

/* Above every pid, and easy to read off. */
#define WRITER_STEP 10000000

/* Whether it is empty, or a trace to add to. */
static bool is_ours(int fd, const struct stat *status)
{
	char found[] = TRACE_OPENING;

	return S_ISREG(status->st_mode) && pread(fd, found, strlen(found), 0) >= 0 &&
	       !memcmp(found, TRACE_OPENING, sizeof(found));
}

/* A file system without locks still serves one PID namespace. */
static uint32_t join_writers(int fd)
{
	uint32_t writer = getpid();

	TEMP_FAILURE_RETRY(trace_lock(fd, F_OFD_SETLKW, F_RDLCK, TRACE_IN_USE_BYTE));
	while (trace_lock(fd, F_OFD_SETLK, F_WRLCK, writer) && errno == EAGAIN &&
	       writer < UINT32_MAX - WRITER_STEP)
		writer += WRITER_STEP;
	return writer;
}

int trace_file_open(struct trace_file *file, const char *path, struct refusal *why)
{
	int fd = above_stdio(open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0666));
	struct stat status;

	if (fd < 0)
		return refuse_errno(why, "open the file of --trace");
	if (fstat(fd, &status) || !is_ours(fd, &status)) {
		close(fd);
		return refuse(why, EINVAL, "--trace: %.160s is not a trace to add to", path);
	}
	*file = (struct trace_file){ .fd = fd, .inode = status.st_ino, .writer = join_writers(fd) };
	file->padding = malloc(PADDING_SIZE);
	if (!file->padding) {
		close(fd);
		return refuse_out_of_memory(why);
	}
	memset(file->padding, ' ', PADDING_SIZE);
	file->ticket = custody_hide(fd);
	return 0;
}

/* A bare system call may have closed it, and given its number to another file. */
static bool is_still_open(const struct trace_file *file, struct stat *status)
{
	return !fstat(file->fd, status) && status->st_ino == file->inode;
}

/* Returns 0 and where the chunk ends, or an errno. */
static int append_chunk(struct trace_file *file, struct iovec line, size_t size, off_t *end)
{
	struct iovec pieces[2 + LARGEST_CHUNK / PADDING_SIZE] = { line }, *last = pieces;
	struct rlimit limit;
	struct stat status;

	if (!is_still_open(file, &status))
		return EBADF;
	/* Otherwise a write that is cut short would pass for a full disk. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && status.st_size + size > limit.rlim_cur)
		return EFBIG;
	for (size_t rest = size - line.iov_len - 1; rest; rest -= last->iov_len)
		*++last = (struct iovec){ file->padding, MIN(rest, PADDING_SIZE) };
	*++last = (struct iovec){ "\n", 1 };

	ssize_t written = write_without_signal(file->fd, pieces, last + 1 - pieces);

	if (written < 0)
		return errno;
	*end = lseek(file->fd, 0, SEEK_CUR);
	if ((size_t)written == size)
		return 0;
	if (lseek(file->fd, 0, SEEK_END) == *end && ftruncate(file->fd, *end - written))
		return errno;
	return ENOSPC;
}

static void unmap(struct trace_file *file)
{
	if (file->mapping)
		munmap(file->mapping, file->mapped);
	file->mapping = file->next = file->limit = NULL;
}

static COLD int start_chunk(struct trace_file *file, const char *line, size_t length)
{
	UNDISTURBED_SCOPE;
	size_t wanted = MAX(file->written / CHUNK_SHARE, length + TRACE_LAST_LINE_SIZE + 1);
	size_t size = MAX(round_up_to_power_of_two(MIN(wanted, LARGEST_CHUNK)), SMALLEST_CHUNK);
	off_t end = 0;
	int error = append_chunk(file, (struct iovec){ (char *)line, length }, size, &end);

	if (error)
		return error;

	size_t mapped = size + (end - size) % getpagesize();
	char *mapping =
		mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, end - mapped);

	if (mapping == MAP_FAILED)
		return errno;
	/* One call costs less than a fault for each page. Linux has it since 5.14. */
	madvise(mapping, mapped, MADV_POPULATE_WRITE);
	unmap(file);
	file->mapping = mapping;
	file->mapped = mapped;
	file->next = mapping + mapped - size + length;
	file->limit = mapping + mapped - 1 - TRACE_LAST_LINE_SIZE;
	file->written += size;
	return 0;
}

int trace_file_add(struct trace_file *file, const char *line, size_t length)
{
	if (unlikely(!trace_file_has_room(file, length)))
		return start_chunk(file, line + 1, length - 1);
	/* Somebody has cut the file short, or its file system found no room after all. */
	if (unlikely(guard_copy(file->next, line, length)))
		return EIO;
	file->next += length;
	return 0;
}

void trace_file_end(struct trace_file *file, const char *line, size_t length)
{
	if (file->next && length <= TRACE_LAST_LINE_SIZE)
		guard_copy(file->next, line, length);
	trace_file_close(file);
}

void trace_file_close(struct trace_file *file)
{
	UNDISTURBED_SCOPE;
	struct stat status;

	if (!file->padding)
		return;
	if (is_still_open(file, &status))
		custody_close(file->fd);
	else if (custody_holds(file->fd, file->ticket))
		custody_forget(file->fd);
	unmap(file);
	free(file->padding);
	file->padding = NULL;
}
