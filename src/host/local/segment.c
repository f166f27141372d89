#include "host/local/segment.h"

#include "host/system.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

void *segment_map(int fd, size_t least, size_t *size)
{
	struct stat status;

	if (fstat(fd, &status))
		return NULL;
	if ((size_t)status.st_size < least) {
		errno = EPROTO;
		return NULL;
	}

	void *memory = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, status.st_size, MADV_DONTFORK);
	madvise(memory, status.st_size, MADV_DONTDUMP);
	*size = status.st_size;
	return memory;
}

int segment_create(const char *name, size_t size, int *fd, void **memory, struct refusal *why)
{
	struct rlimit limit;

	/* The kernel's answer to this would be a fatal signal. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size)
		return refuse(why, EFBIG, "ulimit -f is below the %zu bytes of a shared segment",
			      size);

	*fd = above_stdio(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (*fd < 0)
		return refuse_errno(why, "create shared memory");
	/* Sealed, so that no peer can make our accesses fault. */
	if (!ftruncate(*fd, (off_t)size) && !fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL)) {
		*memory = segment_map(*fd, size, &size);
		if (*memory)
			return 0;
	}

	int error = refuse_errno(why, "map shared memory");

	close(*fd);
	return error;
}

void segment_unmap(void *memory, size_t size)
{
	if (memory)
		munmap(memory, size);
}
