#include "host/guard.h"
#include "preload/rds/rds.h"

#include <limits.h>

int user_copy(void *to, const void *from, size_t length)
{
	return !length || likely(guard_copy(to, from, length) == CAUSE_NONE) ? 0 : -EFAULT;
}

ssize_t user_length(const struct iovec *pieces, size_t count)
{
	size_t total = 0;

	if (count > IOV_MAX)
		return -EMSGSIZE;
	for (size_t i = 0; i < count; i++) {
		size_t length;

		if (user_copy(&length, &pieces[i].iov_len, sizeof(length)))
			return -EFAULT;
		if (length > SSIZE_MAX)
			return -EINVAL;
		total = MIN(total + length, INT_MAX);
	}
	return (ssize_t)total;
}

/* Another thread may have changed the pieces since they were measured, so they may fall short. */
static int walk(char *ours, const struct iovec *pieces, size_t count, size_t length, bool is_gather)
{
	for (size_t i = 0; i < count && length; i++) {
		struct iovec piece;

		if (user_copy(&piece, &pieces[i], sizeof(piece)))
			return -EFAULT;

		size_t part = MIN(piece.iov_len, length);

		if (is_gather ? user_copy(ours, piece.iov_base, part) :
				user_copy(piece.iov_base, ours, part))
			return -EFAULT;
		ours += part;
		length -= part;
	}
	return length ? -EFAULT : 0;
}

int user_gather(void *to, const struct iovec *pieces, size_t count, size_t length)
{
	return walk(to, pieces, count, length, true);
}

int user_scatter(const struct iovec *pieces, size_t count, const void *from, size_t length)
{
	return walk((char *)from, pieces, count, length, false);
}
