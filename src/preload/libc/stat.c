/* The stat() family. On 64-bit Linux all but statx() fill in the same struct. */
#include "host/next.h"
#include "preload/sysfs/view.h"

#include <fcntl.h>
#include <sys/sysmacros.h>

static int stat_node(const struct lookup *lookup, struct stat *status)
{
	if (!view_found(lookup))
		return -1;
	node_stat(lookup->node, status);
	return 0;
}

/* Replaces the kernel's answer if the descriptor turns out to be one of ours. */
static bool correct(int fd, struct stat *status)
{
	struct node node;

	if (likely(!view_recognise(fd, status, &node)))
		return false;
	node_stat(node, status);
	return true;
}

INTERPOSER int stat(const char *path, struct stat *status)
{
	return OURS_OR_NEXT(AT_FDCWD, path, stat_node(&lookup, status), stat, lookup.path, status);
}
INTERPOSER_TWIN(stat64, stat);

INTERPOSER int lstat(const char *path, struct stat *status)
{
	return OURS_OR_NEXT(AT_FDCWD, path, stat_node(&lookup, status), lstat, lookup.path, status);
}
INTERPOSER_TWIN(lstat64, lstat);

INTERPOSER int fstat(int fd, struct stat *status)
{
	if (NEXT(fstat)(fd, status))
		return -1;
	correct(fd, status);
	return 0;
}
INTERPOSER_TWIN(fstat64, fstat);

INTERPOSER int fstatat(int fd, const char *path, struct stat *status, int flags)
{
	struct lookup lookup;

	if (view_lookup(fd, path, &lookup))
		return stat_node(&lookup, status);
	if (NEXT(fstatat)(fd, lookup.path, status, flags))
		return -1;
	if (flags & AT_EMPTY_PATH)
		correct(fd, status);
	return 0;
}
INTERPOSER_TWIN(fstatat64, fstatat);

static struct statx extend(const struct stat *status)
{
	return (struct statx){
		.stx_mask = STATX_BASIC_STATS,
		.stx_blksize = status->st_blksize,
		.stx_nlink = status->st_nlink,
		.stx_mode = status->st_mode,
		.stx_ino = status->st_ino,
		.stx_size = status->st_size,
		.stx_rdev_major = major(status->st_rdev),
		.stx_rdev_minor = minor(status->st_rdev),
	};
}

INTERPOSER int statx(int fd, const char *path, int flags, unsigned mask, struct statx *extended)
{
	struct lookup lookup;
	struct stat status;

	if (view_lookup(fd, path, &lookup)) {
		if (stat_node(&lookup, &status))
			return -1;
		*extended = extend(&status);
		return 0;
	}
	/* What view_recognise() goes by. A caller may always be given more than it asked for. */
	if (flags & AT_EMPTY_PATH)
		mask |= STATX_TYPE | STATX_NLINK | STATX_MTIME;
	if (NEXT(statx)(fd, lookup.path, flags, mask, extended))
		return -1;
	status = (struct stat){
		.st_mode = extended->stx_mode,
		.st_nlink = extended->stx_nlink,
		.st_mtim = { extended->stx_mtime.tv_sec, extended->stx_mtime.tv_nsec },
	};
	if (flags & AT_EMPTY_PATH && correct(fd, &status))
		*extended = extend(&status);
	return 0;
}

/* What programs built for glibc before 2.33 call. Each architecture has one version. */
int __xstat(int version, const char *path, struct stat *status);
int __lxstat(int version, const char *path, struct stat *status);
int __fxstat(int version, int fd, struct stat *status);
int __fxstatat(int version, int fd, const char *path, struct stat *status, int flags);

INTERPOSER int __xstat(int version, const char *path, struct stat *status)
{
	return stat(path, status);
}
INTERPOSER_TWIN(__xstat64, __xstat);

INTERPOSER int __lxstat(int version, const char *path, struct stat *status)
{
	return lstat(path, status);
}
INTERPOSER_TWIN(__lxstat64, __lxstat);

INTERPOSER int __fxstat(int version, int fd, struct stat *status)
{
	return fstat(fd, status);
}
INTERPOSER_TWIN(__fxstat64, __fxstat);

INTERPOSER int __fxstatat(int version, int fd, const char *path, struct stat *status, int flags)
{
	return fstatat(fd, path, status, flags);
}
INTERPOSER_TWIN(__fxstatat64, __fxstatat);
