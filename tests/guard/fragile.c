#include "guard/fragile.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * The kernel fills the address space from the top, or from the bottom, so it leaves alone a hole
 * in the middle of a much larger one.
 */
#define MARGIN ((size_t)1 << 30)

static void must(bool succeeded)
{
	if (!succeeded)
		abort();
}

struct fragile fragile_create(size_t length)
{
	struct fragile memory = { .length = length, .fd = memfd_create("fragile", MFD_CLOEXEC) };
	uint8_t *space = mmap(NULL, 2 * MARGIN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	must(space != MAP_FAILED && !munmap(space, 2 * MARGIN) && !ftruncate(memory.fd, length));
	memory.bytes =
		mmap(space + MARGIN, length, PROT_READ | PROT_WRITE, MAP_SHARED, memory.fd, 0);
	must(memory.bytes != MAP_FAILED);
	return memory;
}

void fragile_spoil(const struct fragile *memory, size_t offset, enum damage damage)
{
	uint8_t *start = memory->bytes + offset;
	size_t length = memory->length - offset;

	if (damage == DAMAGE_UNMAPPED)
		must(!munmap(start, length));
	else if (damage == DAMAGE_UNMAPPED_UNSEEN)
		must(!syscall(SYS_munmap, start, length));
	else if (damage == DAMAGE_PROTECTED)
		must(!mprotect(start, length, PROT_NONE));
	else
		must(!ftruncate(memory->fd, offset));
}

void fragile_destroy(const struct fragile *memory)
{
	must(!munmap(memory->bytes, memory->length) && !close(memory->fd));
}
