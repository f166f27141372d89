#include "preload/sysfs/view.h"

#include "preload/cm/device_file.h"
#include "preload/rds/rds.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The modification time of our memfds, in seconds; the nanoseconds are the node's number. */
#define STAMP 0x76657262

_Atomic bool view_has_opened_directory;

int view_fail(int error)
{
	errno = error;
	return -1;
}

static bool is_directory(struct node node)
{
	return node_type(node) == NODE_DIRECTORY || node_type(node) == NODE_HOST_DIRECTORY;
}

void view_path(struct node node, char path[VIEW_PATH_SIZE])
{
	char *start = &path[VIEW_PATH_SIZE - 1], name[NODE_NAME_SIZE];

	*start = '\0';
	for (; node_number(node); node = node_parent(node)) {
		node_name(node, name);
		start -= strlen(name);
		memcpy(start, name, strlen(name));
		*--start = '/';
	}
	memmove(path, start, strlen(start) + 1);
}

/* The rest of the path is the host's, from the real directory that the lookup has come to. */
static bool leave_tree(struct lookup *lookup, const char *rest)
{
	size_t used;

	view_path(lookup->node, lookup->rewritten);
	used = strlen(lookup->rewritten);
	lookup->path = lookup->rewritten;
	if ((size_t)snprintf(lookup->rewritten + used, VIEW_PATH_SIZE - used, "/%s", rest) >=
	    VIEW_PATH_SIZE - used)
		lookup->error = ENAMETOOLONG;
	return lookup->error;
}

static bool step(struct node *node, const char *name, size_t length)
{
	struct node child;

	if (length == 1 && name[0] == '.')
		return true;
	if (length == 2 && name[0] == '.' && name[1] == '.')
		child = node_parent(*node);
	else if (!node_find(*node, name, length, &child))
		return false;
	*node = child;
	return true;
}

/* The tree has no symbolic links, so a path means what it says. */
static bool walk(struct node start, const char *path, struct lookup *lookup)
{
	bool has_entered = false;

	lookup->node = start;
	lookup->error = 0;
	for (;;) {
		enum node_type type = node_type(lookup->node);
		size_t length;

		has_entered |= type != NODE_HOST_DIRECTORY;
		if (type == NODE_HIDDEN || (*path && !is_directory(lookup->node))) {
			lookup->error = type == NODE_HIDDEN ? ENOENT : ENOTDIR;
			return true;
		}
		path += strspn(path, "/");
		length = strcspn(path, "/");
		if (!length || !step(&lookup->node, path, length)) {
			if (type == NODE_HOST_DIRECTORY)
				return has_entered && leave_tree(lookup, path);
			lookup->error = length ? ENOENT : 0;
			return true;
		}
		path += length;
	}
}

bool view_may_hold(const char *path)
{
	return !strncmp(path, "/sys/", strlen("/sys/")) ||
	       !strncmp(path, "/dev/i", strlen("/dev/i")) ||
	       !strncmp(path, "/proc/driver/", strlen("/proc/driver/"));
}

bool view_lookup(int directory_fd, const char *path, struct lookup *lookup)
{
	struct node start = { 0 };
	int saved_errno;
	bool is_ours;

	lookup->path = path;
	if (!path || !*path)
		return false;
	if (likely(*path == '/' ? !view_may_hold(path) :
				  !view_recognise_directory(directory_fd, &start)))
		return false;
	saved_errno = errno;
	is_ours = walk(start, path, lookup);
	errno = saved_errno;
	return is_ours;
}

bool view_found(const struct lookup *lookup)
{
	if (lookup->error)
		errno = lookup->error;
	return !lookup->error;
}

static int open_snapshot(struct node node, int flags)
{
	const struct timespec times[2] = { { .tv_nsec = UTIME_OMIT },
					   { STAMP, node_number(node) } };
	int fd = memfd_create("verbatim-sysfs",
			      MFD_ALLOW_SEALING | (flags & O_CLOEXEC ? MFD_CLOEXEC : 0));

	if (fd < 0)
		return -1;
	if ((!is_directory(node) && node_write(node, fd) < 0) || lseek(fd, 0, SEEK_SET) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) ||
	    futimens(fd, times)) {
		int error = errno;

		close(fd);
		return view_fail(error);
	}
	if (is_directory(node))
		view_has_opened_directory = true;
	return fd;
}

int view_open(const struct lookup *lookup, int flags)
{
	struct node node = lookup->node;

	if (lookup->error)
		return view_fail(lookup->error == ENOENT && flags & O_CREAT ? EACCES :
									      lookup->error);
	if (flags & O_CREAT && flags & O_EXCL)
		return view_fail(EEXIST);
	if (flags & O_DIRECTORY && !is_directory(node))
		return view_fail(ENOTDIR);
	if (node_type(node) == NODE_RDMA_CM)
		return cm_file_open(flags);
	/* Programs open it to see whether they may; commands go through the verbs. */
	if (node_type(node) == NODE_UVERBS)
		return NEXT(open)("/dev/null", flags & ~O_CREAT);
	if (node_type(node) == NODE_RDS_CONFIG && (flags & O_ACCMODE) != O_RDONLY)
		return rds_config_open(flags);
	if ((flags & O_ACCMODE) != O_RDONLY)
		return view_fail(is_directory(node) ? EISDIR : EACCES);
	return open_snapshot(node, flags);
}

/* Everybody has the rights of "others". */
int view_access(const struct lookup *lookup, int mode)
{
	struct stat status;

	if (!view_found(lookup))
		return -1;
	node_stat(lookup->node, &status);
	return mode & ~(status.st_mode & S_IRWXO) ? view_fail(EACCES) : 0;
}

bool view_recognise(int fd, const struct stat *status, struct node *node)
{
	struct lookup lookup;

	if (S_ISSOCK(status->st_mode) && cm_file_owns(fd) &&
	    walk((struct node){ 0 }, CM_FILE_PATH, &lookup)) {
		*node = lookup.node;
		return true;
	}
	return status->st_mtim.tv_sec == STAMP && !status->st_nlink &&
	       node_of_number(status->st_mtim.tv_nsec, node);
}

bool view_recognise_directory(int fd, struct node *node)
{
	int saved_errno;
	struct stat status;
	bool is_ours;

	if (fd < 0 || !view_has_opened_directory)
		return false;
	saved_errno = errno;
	is_ours = !NEXT(fstat)(fd, &status) && view_recognise(fd, &status, node) &&
		  is_directory(*node);
	errno = saved_errno;
	return is_ours;
}
