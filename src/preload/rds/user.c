#include "host/guard.h"
#include "host/habit.h"
#include "preload/rds/rds.h"

#include <limits.h>

typedef enum cause copy_function(void *to, const void *from, size_t length);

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
static int walk(char *ours, const struct iovec *pieces, size_t count, size_t length,
		copy_function *gather)
{
	for (size_t i = 0; i < count && length; i++) {
		struct iovec piece;

		if (user_copy(&piece, &pieces[i], sizeof(piece)))
			return -EFAULT;

		size_t part = MIN(piece.iov_len, length);

		if (part && (gather ? gather(ours, piece.iov_base, part) :
				      guard_copy(piece.iov_base, ours, part)))
			return -EFAULT;
		ours += part;
		length -= part;
	}
	return length ? -EFAULT : 0;
}

int user_gather(void *to, const struct iovec *pieces, size_t count, size_t length)
{
	return walk(to, pieces, count, length, guard_copy);
}

int user_gather_afar(void *to, const struct iovec *pieces, size_t count, size_t length)
{
	static copy_function *const copies[] = {
		[WAY_STRING] = guard_copy_string,
		[WAY_VECTOR] = guard_copy_vector,
		[WAY_STREAMING] = guard_copy_streaming,
	};
	static THREAD_LOCAL struct habit habit;

	/* Only the first piece is sure to start a cache line. */
	if (length < BULK_COPY_MIN || count > 1)
		return user_gather(to, pieces, count, length);

	int error = walk(to, pieces, count, length, copies[habit_begin(&habit)]);

	habit_end(&habit, length, ARRAY_SIZE(copies));
	return error;
}

int user_scatter(const struct iovec *pieces, size_t count, const void *from, size_t length)
{
	return walk((char *)from, pieces, count, length, NULL);
}
