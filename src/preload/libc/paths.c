/* Other questions about a path: rights, links and extended attributes. */
#undef _FORTIFY_SOURCE /* it defines readlink() and realpath() */

#include "host/next.h"
#include "preload/sysfs/view.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

/* What fortified programs call. */
ssize_t __readlink_chk(const char *path, char *target, size_t size, size_t room);
ssize_t __readlinkat_chk(int fd, const char *path, char *target, size_t size, size_t room);
char *__realpath_chk(const char *path, char *resolved, size_t room);

INTERPOSER int access(const char *path, int mode)
{
	return OURS_OR_NEXT(AT_FDCWD, path, view_access(&lookup, mode), access, lookup.path, mode);
}

INTERPOSER int euidaccess(const char *path, int mode)
{
	return OURS_OR_NEXT(AT_FDCWD, path, view_access(&lookup, mode), euidaccess, lookup.path,
			    mode);
}
INTERPOSER_TWIN(eaccess, euidaccess);

INTERPOSER int faccessat(int fd, const char *path, int mode, int flags)
{
	return OURS_OR_NEXT(fd, path, view_access(&lookup, mode), faccessat, fd, lookup.path, mode,
			    flags);
}

/* No node is a link. */
static ssize_t read_link(const struct lookup *lookup)
{
	return view_found(lookup) ? view_fail(EINVAL) : -1;
}

INTERPOSER ssize_t readlink(const char *path, char *target, size_t size)
{
	return OURS_OR_NEXT(AT_FDCWD, path, read_link(&lookup), readlink, lookup.path, target,
			    size);
}

INTERPOSER ssize_t readlinkat(int fd, const char *path, char *target, size_t size)
{
	return OURS_OR_NEXT(fd, path, read_link(&lookup), readlinkat, fd, lookup.path, target,
			    size);
}

INTERPOSER ssize_t __readlink_chk(const char *path, char *target, size_t size, size_t room)
{
	return OURS_OR_NEXT(AT_FDCWD, path, read_link(&lookup), __readlink_chk, lookup.path, target,
			    size, room);
}

INTERPOSER ssize_t __readlinkat_chk(int fd, const char *path, char *target, size_t size,
				    size_t room)
{
	return OURS_OR_NEXT(fd, path, read_link(&lookup), __readlinkat_chk, fd, lookup.path, target,
			    size, room);
}

static char *real_path(const struct lookup *lookup, char *resolved)
{
	char path[VIEW_PATH_SIZE];

	if (!view_found(lookup))
		return NULL;
	view_path(lookup->node, path);
	return resolved ? memcpy(resolved, path, strlen(path) + 1) : strdup(path);
}

INTERPOSER char *realpath(const char *path, char *resolved)
{
	/* Before glibc 2.36, the next realpath() is its oldest version, which does not allocate. */
	if (!resolved)
		return canonicalize_file_name(path);
	return OURS_OR_NEXT(AT_FDCWD, path, real_path(&lookup, resolved), realpath, lookup.path,
			    resolved);
}

INTERPOSER char *__realpath_chk(const char *path, char *resolved, size_t room)
{
	if (room < PATH_MAX) /* which is libc's to report */
		return NEXT(__realpath_chk)(path, resolved, room);
	return realpath(path, resolved);
}

INTERPOSER char *canonicalize_file_name(const char *path)
{
	return OURS_OR_NEXT(AT_FDCWD, path, real_path(&lookup, NULL), canonicalize_file_name,
			    lookup.path);
}

/* No node has extended attributes. */
static ssize_t get_attribute(const struct lookup *lookup)
{
	return view_found(lookup) ? view_fail(ENODATA) : -1;
}

static ssize_t list_attributes(const struct lookup *lookup)
{
	return view_found(lookup) ? 0 : -1;
}

INTERPOSER ssize_t getxattr(const char *path, const char *name, void *value, size_t size)
{
	return OURS_OR_NEXT(AT_FDCWD, path, get_attribute(&lookup), getxattr, lookup.path, name,
			    value, size);
}

INTERPOSER ssize_t lgetxattr(const char *path, const char *name, void *value, size_t size)
{
	return OURS_OR_NEXT(AT_FDCWD, path, get_attribute(&lookup), lgetxattr, lookup.path, name,
			    value, size);
}

INTERPOSER ssize_t listxattr(const char *path, char *names, size_t size)
{
	return OURS_OR_NEXT(AT_FDCWD, path, list_attributes(&lookup), listxattr, lookup.path, names,
			    size);
}

INTERPOSER ssize_t llistxattr(const char *path, char *names, size_t size)
{
	return OURS_OR_NEXT(AT_FDCWD, path, list_attributes(&lookup), llistxattr, lookup.path,
			    names, size);
}
