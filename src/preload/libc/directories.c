/* Listing a directory. A DIR pointer of ours has its lowest bit set, which none of libc's has. */
#include "host/next.h"
#include "preload/sysfs/view.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* readdir_r() */

struct listing {
	int fd;
	struct node directory;
	long position; /* 0 is ".", 1 is "..", and the children follow */
	struct dirent entry;
};

static struct listing *listing_of(DIR *stream)
{
	return (uintptr_t)stream & 1 ? (struct listing *)((char *)stream - 1) : NULL;
}

static DIR *start_listing(int fd, struct node directory)
{
	struct listing *listing = malloc(sizeof(*listing));

	if (!listing)
		return NULL;
	*listing = (struct listing){ fd, directory };
	return (DIR *)((char *)listing + 1);
}

static struct dirent *next_entry(struct listing *listing)
{
	struct dirent *entry = &listing->entry;
	struct node node = listing->directory;
	struct stat status;

	if (listing->position == 0) {
		strcpy(entry->d_name, ".");
	} else if (listing->position == 1) {
		strcpy(entry->d_name, "..");
		node = node_parent(node);
	} else if (node_child(listing->directory, listing->position - 2, &node)) {
		node_name(node, entry->d_name);
	} else {
		return NULL;
	}
	node_stat(node, &status);
	entry->d_ino = status.st_ino;
	entry->d_type = IFTODT(status.st_mode);
	entry->d_off = ++listing->position;
	entry->d_reclen = round_up(offsetof(struct dirent, d_name) + strlen(entry->d_name) + 1,
				   _Alignof(struct dirent));
	return entry;
}

INTERPOSER DIR *opendir(const char *path)
{
	struct lookup lookup;
	DIR *stream;
	int fd;

	if (!view_lookup(AT_FDCWD, path, &lookup))
		return NEXT(opendir)(lookup.path);
	fd = view_open(&lookup, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return NULL;
	stream = start_listing(fd, lookup.node);
	if (!stream)
		close(fd);
	return stream;
}

INTERPOSER DIR *fdopendir(int fd)
{
	struct node node;

	return view_recognise_directory(fd, &node) ? start_listing(fd, node) : NEXT(fdopendir)(fd);
}

INTERPOSER int closedir(DIR *stream)
{
	struct listing *listing = listing_of(stream);
	int fd;

	if (!listing)
		return NEXT(closedir)(stream);
	fd = listing->fd;
	free(listing);
	return close(fd);
}

INTERPOSER struct dirent *readdir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	return listing ? next_entry(listing) : NEXT(readdir)(stream);
}
INTERPOSER_TWIN(readdir64, readdir);

INTERPOSER int readdir_r(DIR *stream, struct dirent *entry, struct dirent **result)
{
	struct listing *listing = listing_of(stream);

	if (!listing)
		return NEXT(readdir_r)(stream, entry, result);
	*result = next_entry(listing) ? memcpy(entry, &listing->entry, listing->entry.d_reclen) :
					NULL;
	return 0;
}
INTERPOSER_TWIN(readdir64_r, readdir_r);

INTERPOSER int dirfd(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	return listing ? listing->fd : NEXT(dirfd)(stream);
}

INTERPOSER long telldir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	return listing ? listing->position : NEXT(telldir)(stream);
}

INTERPOSER void seekdir(DIR *stream, long position)
{
	struct listing *listing = listing_of(stream);

	if (listing)
		listing->position = position;
	else
		NEXT(seekdir)(stream, position);
}

INTERPOSER void rewinddir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	if (listing)
		listing->position = 0;
	else
		NEXT(rewinddir)(stream);
}

typedef int entry_filter(const struct dirent *entry);
typedef int entry_order(const struct dirent **a, const struct dirent **b);

static int compare_entries(const void *a, const void *b, void *order)
{
	return ((entry_order *)order)((const struct dirent **)a, (const struct dirent **)b);
}

static bool append_entry(struct dirent ***entries, int count, const struct dirent *entry)
{
	struct dirent **grown = reallocarray(*entries, count + 1, sizeof(struct dirent *));

	if (!grown)
		return false;
	*entries = grown;
	grown[count] = malloc(sizeof(*entry));
	if (grown[count])
		*grown[count] = *entry;
	return grown[count];
}

static int scan(const struct lookup *lookup, struct dirent ***result, entry_filter *filter,
		entry_order *order)
{
	struct listing listing = { .directory = lookup->node };
	struct dirent **entries = NULL;
	int count = 0;

	if (!view_found(lookup))
		return -1;
	if (node_type(lookup->node) != NODE_DIRECTORY)
		return view_fail(ENOTDIR);
	while (next_entry(&listing)) {
		if (filter && !filter(&listing.entry))
			continue;
		if (!append_entry(&entries, count, &listing.entry)) {
			while (count)
				free(entries[--count]);
			free(entries);
			return view_fail(ENOMEM);
		}
		count++;
	}
	if (order && count)
		qsort_r(entries, count, sizeof(struct dirent *), compare_entries, order);
	*result = entries;
	return count;
}

INTERPOSER int scandir(const char *path, struct dirent ***entries, entry_filter *filter,
		       entry_order *order)
{
	struct lookup lookup;

	if (view_lookup(AT_FDCWD, path, &lookup))
		return scan(&lookup, entries, filter, order);
	return NEXT(scandir)(lookup.path, entries, filter, order);
}
INTERPOSER_TWIN(scandir64, scandir);

INTERPOSER int scandirat(int fd, const char *path, struct dirent ***entries, entry_filter *filter,
			 entry_order *order)
{
	struct lookup lookup;

	if (view_lookup(fd, path, &lookup))
		return scan(&lookup, entries, filter, order);
	return NEXT(scandirat)(fd, lookup.path, entries, filter, order);
}
INTERPOSER_TWIN(scandirat64, scandirat);

static void *open_for_glob(const char *path)
{
	return opendir(path);
}

static struct dirent *read_for_glob(void *stream)
{
	return readdir(stream);
}

static void close_for_glob(void *stream)
{
	closedir(stream);
}

/* libc's glob() reads directories from the inside, unless it is given functions to do it with. */
INTERPOSER int glob(const char *pattern, int flags, int (*on_error)(const char *path, int error),
		    glob_t *matches)
{
	int result;

	if (flags & GLOB_ALTDIRFUNC || !view_may_hold(pattern))
		return NEXT(glob)(pattern, flags, on_error, matches);
	matches->gl_opendir = open_for_glob;
	matches->gl_readdir = read_for_glob;
	matches->gl_closedir = close_for_glob;
	matches->gl_stat = stat;
	matches->gl_lstat = lstat;
	result = NEXT(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, matches);
	matches->gl_flags &= ~GLOB_ALTDIRFUNC;
	return result;
}
INTERPOSER_TWIN(glob64, glob);
