/* Opening a file by name. */
#undef _FORTIFY_SOURCE /* it defines open() */

#include "host/next.h"
#include "preload/sysfs/view.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The mode is in a register whether it is given or not, and va_start() forbids a tail call. */
int open_file(const char *path, int flags, mode_t mode) __asm__("open");
int open_file_at(int directory_fd, const char *path, int flags, mode_t mode) __asm__("openat");

INTERPOSER int open_file(const char *path, int flags, mode_t mode)
{
	return OURS_OR_NEXT(AT_FDCWD, path, view_open(&lookup, flags), open, lookup.path, flags,
			    mode);
}
INTERPOSER_TWIN(open64, open);

INTERPOSER int open_file_at(int directory_fd, const char *path, int flags, mode_t mode)
{
	return OURS_OR_NEXT(directory_fd, path, view_open(&lookup, flags), openat, directory_fd,
			    lookup.path, flags, mode);
}
INTERPOSER_TWIN(openat64, openat);

/* What fortified programs call when the flags are not constant. */
int __open_2(const char *path, int flags);
int __openat_2(int directory_fd, const char *path, int flags);

INTERPOSER int __open_2(const char *path, int flags)
{
	return OURS_OR_NEXT(AT_FDCWD, path, view_open(&lookup, flags), __open_2, lookup.path,
			    flags);
}
INTERPOSER_TWIN(__open64_2, __open_2);

INTERPOSER int __openat_2(int directory_fd, const char *path, int flags)
{
	return OURS_OR_NEXT(directory_fd, path, view_open(&lookup, flags), __openat_2, directory_fd,
			    lookup.path, flags);
}
INTERPOSER_TWIN(__openat64_2, __openat_2);

static int open_for_stream(const struct lookup *lookup, const char *mode)
{
	int flags = mode[0] == 'r' && !strchr(mode, '+') ? O_RDONLY : O_RDWR;

	return view_open(lookup, strchr(mode, 'e') ? flags | O_CLOEXEC : flags);
}

INTERPOSER FILE *fopen(const char *path, const char *mode)
{
	struct lookup lookup;
	FILE *stream;
	int fd;

	if (!view_lookup(AT_FDCWD, path, &lookup))
		return NEXT(fopen)(lookup.path, mode);
	fd = open_for_stream(&lookup, mode);
	if (fd < 0)
		return NULL;
	stream = fdopen(fd, mode);
	if (!stream)
		close(fd);
	return stream;
}
INTERPOSER_TWIN(fopen64, fopen);

INTERPOSER FILE *freopen(const char *path, const char *mode, FILE *stream)
{
	struct lookup lookup;
	int fd;

	if (!view_lookup(AT_FDCWD, path, &lookup))
		return NEXT(freopen)(lookup.path, mode, stream);
	fd = open_for_stream(&lookup, mode);
	if (fd < 0)
		return NULL;
	snprintf(lookup.rewritten, sizeof(lookup.rewritten), "/proc/self/fd/%d", fd);
	stream = NEXT(freopen)(lookup.rewritten, mode, stream);
	close(fd);
	return stream;
}
INTERPOSER_TWIN(freopen64, freopen);
