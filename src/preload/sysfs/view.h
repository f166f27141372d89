/*
 * The tree as a file system: paths lead to nodes, and nodes can be opened.
 *
 * An open node is a sealed memfd that holds the file's text and has the node's number for a time
 * stamp. So nothing is ever on disk, read() and close() need no interposer, and the descriptor is
 * known again after dup() or fork() without any table.
 */
#pragma once

#include "host/next.h"
#include "preload/sysfs/tree.h"

#define VIEW_PATH_SIZE 256

struct lookup {
	/* For a path that is ours: 0 and a node, or why there is none. */
	int error;
	struct node node;
	/* For any other: what to hand to libc. It differs only if ".." led out of the tree. */
	const char *path;
	char rewritten[VIEW_PATH_SIZE];
};

/* Whether an absolute path or a pattern is worth a closer look. */
bool view_may_hold(const char *path);
/* Whether @path, which may be NULL, is ours. Keeps errno. */
bool view_lookup(int directory_fd, const char *path, struct lookup *lookup);

extern _Atomic bool view_has_opened_directory;

/* A first look at a path, which may be NULL even where libc's headers say that it is not. */
static inline bool view_is_far_from(int directory_fd, const char *path)
{
	__asm__("" : "+r"(path));
	if (unlikely(!path))
		return true;
	if (path[0] != '/')
		return directory_fd < 0 || !view_has_opened_directory;
	return (path[1] != 's' && path[1] != 'd' && path[1] != 'p') || !view_may_hold(path);
}

/*
 * Evaluates to @ours if the path is, and else hands on the arguments, with `lookup.path` for it.
 * Most paths end in a tail call: each return after a system call is a mispredicted branch.
 */
#define OURS_OR_NEXT(fd, name, ours, function, ...)                                             \
	(likely(view_is_far_from(fd, name)) ?                                                   \
		 ({                                                                             \
			 const struct {                                                         \
				 const char *path;                                              \
			 } lookup = { name };                                                   \
			 NEXT(function)(__VA_ARGS__);                                           \
		 }) :                                                                           \
		 ({                                                                             \
			 struct lookup lookup;                                                  \
			 view_lookup(fd, name, &lookup) ? (ours) : NEXT(function)(__VA_ARGS__); \
		 }))

/* Sets errno if the lookup found nothing. */
bool view_found(const struct lookup *lookup);

/* These two return as open() and access() do. */
int view_open(const struct lookup *lookup, int flags);
int view_access(const struct lookup *lookup, int mode);

/* Whether @fd is an open node, given what the kernel says of it. */
bool view_recognise(int fd, const struct stat *status, struct node *node);
/* The same for a directory, asking the kernel only if this process has ever opened one. */
bool view_recognise_directory(int fd, struct node *node);

void view_path(struct node node, char path[VIEW_PATH_SIZE]);

/* Sets errno, and returns -1. */
int view_fail(int error);
