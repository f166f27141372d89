#include "preload/rds/rds.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_MAPPINGS (2 * MAX_SOCKETS)
/* Descriptors are the program's to use up. Beyond these, the node rings for us. */
#define MAX_BELLS 128
/* Out of the way of programs that expect the lowest numbers, or use select(). */
#define FIRST_BELL_FD 768

/* A pool, so that a thread may try for a reference while another drops the last. */
static struct mapping mappings[MAX_MAPPINGS];
static _Atomic unsigned first_free, bell_count;

uint64_t socket_inode_of(int fd)
{
	struct stat status;

	return !syscall(SYS_fstat, fd, &status) && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

/* Unlike the local link's segments, these go to children, which have the descriptor too. */
static void *map(int fd, uint64_t offset, size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);

	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, size, MADV_DONTDUMP);
	return memory;
}

static struct mapping *take_free(void)
{
	for (unsigned tries = 0, i = first_free; tries < MAX_MAPPINGS; tries++, i++) {
		struct mapping *mapping = &mappings[i % MAX_MAPPINGS];
		uint32_t none = 0;

		if (atomic_compare_exchange_strong(&mapping->references, &none, 1)) {
			first_free = i % MAX_MAPPINGS;
			return mapping;
		}
	}
	errno = ENOMEM;
	return NULL;
}

struct mapping *mapping_open(int segment_fd, uint64_t offset, int board_fd)
{
	struct mapping *mapping = take_free();

	if (!mapping)
		return NULL;
	mapping->bell = -1;
	mapping->talks_to_node = false;
	mapping->had_backlog = false;
	mapping->socket = map(segment_fd, offset, SEGMENT_SIZE);
	mapping->board = board_fd < 0 ? NULL : map(board_fd, 0, sizeof(struct board));
	if (mapping->socket && (mapping->board || board_fd < 0))
		return mapping;

	int error = errno;

	mapping_put(mapping);
	errno = error;
	return NULL;
}

struct mapping *mapping_get(struct mapping *_Atomic *slot)
{
	for (struct mapping *mapping; (mapping = *slot);) {
		uint32_t references = mapping->references;

		if (!references || !atomic_compare_exchange_weak(&mapping->references, &references,
								 references + 1))
			continue;
		if (likely(*slot == mapping))
			return mapping;
		mapping_put(mapping);
	}
	return NULL;
}

int mapping_bell(const struct mapping *mapping)
{
	return mapping->bell >= 0 && socket_inode_of(mapping->bell) == mapping->bell_inode ?
		       mapping->bell :
		       -1;
}

static COLD void unmap(const struct mapping *mapping)
{
	if (mapping->socket)
		munmap(mapping->socket, SEGMENT_SIZE);
	if (mapping->board)
		munmap(mapping->board, sizeof(struct board));
	if (mapping_bell(mapping) >= 0)
		syscall(SYS_close, mapping->bell);
	bell_count -= mapping->bell >= 0;
}

void mapping_put(struct mapping *mapping)
{
	/* After the last reference the struct is the next taker's. */
	struct mapping last = { .socket = mapping->socket,
				.board = mapping->board,
				.bell = mapping->bell,
				.bell_inode = mapping->bell_inode };

	if (likely(--mapping->references))
		return;
	if (mapping - mappings < first_free)
		first_free = mapping - mappings;
	unmap(&last);
}

void mapping_keep_bell(struct mapping *mapping, int far_end)
{
	if (bell_count >= MAX_BELLS)
		return;
	mapping->bell = (int)syscall(SYS_fcntl, far_end, F_DUPFD_CLOEXEC, FIRST_BELL_FD);
	mapping->bell_inode = socket_inode_of(far_end);
	bell_count += mapping->bell >= 0;
}
