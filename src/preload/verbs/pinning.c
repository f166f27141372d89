#include "preload/verbs/pinning.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

/* Follows the mappings, which are listed in order, from @next up to @end. */
static int check_mappings(FILE *maps, uintptr_t next, uintptr_t end, bool for_write,
			  struct refusal *why)
{
	uintptr_t first, after;
	char rights[5];

	while (next < end &&
	       /* NOLINTNEXTLINE(cert-err34-c): the kernel wrote the numbers. */
	       fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %4s%*[^\n]", &first, &after, rights) == 3) {
		if (after <= next)
			continue;
		if (first > next)
			break;
		if (for_write && rights[0] == 'r' && rights[1] != 'w')
			return refuse(why, EFAULT,
				      "the memory at %#" PRIxPTR
				      " is read-only, and the device is to write it",
				      next);
		if (rights[for_write] == '-')
			return refuse(why, EFAULT, "the memory at %#" PRIxPTR " is protected (%s)",
				      next, rights);
		next = after;
	}
	if (next < end)
		return refuse(why, EFAULT, "nothing is mapped at %#" PRIxPTR, next);
	return 0;
}

/*
 * The kernel's errno does not say where the trouble is, and EINVAL also comes of memory that is
 * fine but cannot be populated. The mappings decide.
 */
static COLD int explain_failure(int error, uintptr_t address, size_t length, bool for_write,
				struct refusal *why)
{
	FILE *maps;

	if (error == EFAULT)
		return refuse(why, EFAULT, "part of the memory lies beyond the end of its file");
	maps = fopen("/proc/self/maps", "re");
	if (!maps)
		return refuse(why, EFAULT, "part of the memory is unmapped or protected");
	error = check_mappings(maps, address, address + length, for_write, why);
	fclose(maps);
	return error;
}

int pages_fault_in(uintptr_t address, size_t length, bool for_write, struct refusal *why)
{
	size_t offset = address % (size_t)getpagesize();
	int saved_errno = errno, error = 0;

	if (length && madvise((void *)(address - offset), offset + length,
			      for_write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
		error = explain_failure(errno, address, length, for_write, why);
	errno = saved_errno;
	return error;
}
