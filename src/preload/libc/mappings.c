/*
 * Calls that take pages away from an address. Hardware would go on using the old pages; we would
 * use whatever comes to live there next, so the engine hears of each call before it is made.
 */
#include "host/host.h"
#include "host/next.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

static size_t whole_pages(size_t length)
{
	return round_up(length, getpagesize());
}

/* Ranges that the kernel is going to refuse are left alone. */
static void report(const void *address, size_t length)
{
	uintptr_t begin = (uintptr_t)address, end = begin + whole_pages(length);

	if (begin == whole_pages(begin) && end > begin)
		host_memory_unmapped(begin, end - begin);
}

INTERPOSER int munmap(void *address, size_t length)
{
	report(address, length);
	return NEXT(munmap)(address, length);
}

INTERPOSER void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	if ((flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED)
		report(address, length);
	return NEXT(mmap)(address, length, protection, flags, fd, offset);
}
INTERPOSER_TWIN(mmap64, mmap);

INTERPOSER void *mremap(void *address, size_t old_length, size_t new_length, int flags, ...)
{
	size_t old_size = whole_pages(old_length), new_size = whole_pages(new_length);
	void *target = NULL;

	if (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) {
		va_list arguments;

		va_start(arguments, flags);
		target = va_arg(arguments, void *);
		va_end(arguments);
		report(address, old_size);
		if (flags & MREMAP_FIXED)
			report(target, new_size);
	} else if (new_size && new_size < old_size) {
		report((char *)address + new_size, old_size - new_size);
	} else if (flags & MREMAP_MAYMOVE && new_size > old_size &&
		   host_memory_is_registered((uintptr_t)address, old_size)) {
		/* The kernel too moves it only if it cannot grow where it is. */
		int saved_errno = errno;

		if (NEXT(mremap)(address, old_length, new_length, 0) != MAP_FAILED)
			return address;
		errno = saved_errno;
		report(address, old_size);
	}
	return NEXT(mremap)(address, old_length, new_length, flags, target);
}

/* A line of /proc/self/maps. */
struct mapping {
	uintptr_t begin, end;
	bool is_shared;
	int segment; /* of System V shared memory, or -1 */
};

static struct mapping parse_mapping(char *line)
{
	struct mapping mapping = { .segment = -1 };
	char *field;

	mapping.begin = strtoull(line, &field, 16);
	mapping.end = strtoull(field + 1, &field, 16);
	mapping.is_shared = field[strlen(" rwx")] == 's';
	if (strstr(field, " /SYSV")) {
		/* Past the rights, the offset and the device, the inode is the segment's id. */
		for (int i = 0; i < 3; i++)
			field = strchr(field + 1, ' ');
		mapping.segment = (int)strtol(field, NULL, 10);
	}
	return mapping;
}

/* Allocates nothing, since the caller may be an allocator. Keeps errno. */
static bool find_mapping(const void *address, struct mapping *mapping)
{
	int saved_errno = errno, cancel_state, fd;
	char block[1024], line[128];
	size_t used = 0;
	ssize_t count;

	*mapping = (struct mapping){ 0 };
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
	while (mapping->end <= (uintptr_t)address && (count = read(fd, block, sizeof(block))) > 0) {
		for (ssize_t i = 0; i < count && mapping->end <= (uintptr_t)address; i++) {
			if (block[i] == '\n') {
				line[used] = '\0';
				*mapping = parse_mapping(line);
				used = 0;
			} else if (used < sizeof(line) - 1) {
				line[used++] = block[i];
			}
		}
	}
	close(fd);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
	return mapping->begin <= (uintptr_t)address && (uintptr_t)address < mapping->end;
}

/* MADV_DONTNEED gives a private mapping new pages; a shared one gets the same pages back. */
INTERPOSER int madvise(void *address, size_t length, int advice)
{
	struct mapping mapping;

	if ((advice == MADV_DONTNEED || advice == MADV_REMOVE) &&
	    host_memory_is_registered((uintptr_t)address, length) &&
	    find_mapping(address, &mapping) && mapping.is_shared == (advice == MADV_REMOVE))
		report(address, length);
	return NEXT(madvise)(address, length, advice);
}

static void report_segment(const void *address, int segment)
{
	int saved_errno = errno;
	struct shmid_ds status;

	if (!shmctl(segment, IPC_STAT, &status))
		report(address, status.shm_segsz);
	errno = saved_errno;
}

INTERPOSER void *shmat(int segment, const void *address, int flags)
{
	size_t rounded_off = flags & SHM_RND ? (uintptr_t)address % SHMLBA : 0;

	if (flags & SHM_REMAP)
		report_segment((const char *)address - rounded_off, segment);
	return NEXT(shmat)(segment, address, flags);
}

INTERPOSER int shmdt(const void *address)
{
	struct mapping mapping;

	if (host_memory_is_registered((uintptr_t)address, SIZE_MAX - (uintptr_t)address) &&
	    find_mapping(address, &mapping) && mapping.begin == (uintptr_t)address)
		report_segment(address, mapping.segment);
	return NEXT(shmdt)(address);
}

/*
 * UCX, Open MPI and libfabric hook these by overwriting the function that dlsym() finds, which has
 * to be libc's: else they would miss libc's own calls, and we would miss everybody's. A version
 * that is not the default one is found by the dynamic linker, and passed over by dlsym().
 */
#if defined(__x86_64__)
#define LIBC_VERSION "GLIBC_2.2.5"
#else
#define LIBC_VERSION "GLIBC_2.17"
#endif
#define HIDE_FROM_DLSYM(name) __asm__(".symver " #name ", " #name "@" LIBC_VERSION ", remove")

HIDE_FROM_DLSYM(mmap);
HIDE_FROM_DLSYM(mmap64);
HIDE_FROM_DLSYM(munmap);
HIDE_FROM_DLSYM(mremap);
HIDE_FROM_DLSYM(madvise);
HIDE_FROM_DLSYM(shmat);
HIDE_FROM_DLSYM(shmdt);
