#include "cli/program.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#define DEFAULT_PATH "/bin:/usr/bin"
/* The kernel's limits on the first line of a script, and on scripts that interpret scripts. */
#define SCRIPT_LINE_SIZE 256
#define SCRIPT_DEPTH 5

/* The linker's name for the ELF header of this very program. */
extern const Elf64_Ehdr own_header __asm__("__ehdr_start");

static int check_executable(const char *path)
{
	struct stat status;

	if (stat(path, &status) != 0)
		return errno;
	if (S_ISDIR(status.st_mode))
		return EISDIR;
	return S_ISREG(status.st_mode) && eaccess(path, X_OK) == 0 ? 0 : EACCES;
}

int program_find(const char *name, char path[PATH_MAX])
{
	const char *folder = getenv("PATH") ?: DEFAULT_PATH;
	int result = ENOENT;

	if (strchr(name, '/')) {
		if (snprintf(path, PATH_MAX, "%s", name) >= PATH_MAX)
			return ENAMETOOLONG;
		return check_executable(path);
	}
	do {
		int length = (int)strcspn(folder, ":");

		/* An empty entry stands for the current directory. */
		if (snprintf(path, PATH_MAX, "%.*s/%s", length ?: 1, length ? folder : ".", name) <
		    PATH_MAX) {
			int error = check_executable(path);

			if (!error)
				return 0;
			if (error == EACCES && access(path, F_OK) == 0)
				result = EACCES;
		}
		folder += length;
	} while (*folder++);
	return result;
}

static bool read_at(int fd, void *buffer, size_t size, uint64_t offset)
{
	return pread(fd, buffer, size, (off_t)offset) == (ssize_t)size;
}

/* The loader itself names no interpreter either, but unlike a static program it has a SONAME. */
static bool has_soname(int fd, const Elf64_Phdr *dynamic)
{
	Elf64_Dyn entry;

	for (uint64_t at = 0; at < dynamic->p_filesz; at += sizeof(entry)) {
		if (!read_at(fd, &entry, sizeof(entry), dynamic->p_offset + at))
			break;
		if (entry.d_tag == DT_SONAME)
			return true;
	}
	return false;
}

static bool is_static(int fd, const Elf64_Ehdr *header)
{
	Elf64_Phdr segment;

	for (unsigned i = 0; i < header->e_phnum; i++) {
		if (!read_at(fd, &segment, sizeof(segment), header->e_phoff + i * sizeof(segment)))
			return false;
		if (segment.p_type == PT_INTERP ||
		    (segment.p_type == PT_DYNAMIC && has_soname(fd, &segment)))
			return false;
	}
	return header->e_phnum > 0;
}

/* What is wrong with the file's contents, or NULL. What is not ELF is left for exec to judge. */
static const char *format_obstacle(int fd)
{
	Elf64_Ehdr header;

	if (!read_at(fd, &header, sizeof(header), 0) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
		return NULL;
	if (header.e_ident[EI_CLASS] != own_header.e_ident[EI_CLASS] ||
	    header.e_machine != own_header.e_machine)
		return "is built for another architecture";
	return is_static(fd, &header) ? "is statically linked" : NULL;
}

/* The loader ignores LD_PRELOAD in a program that gains privileges by being started. */
static const char *privilege_obstacle(const char *path)
{
	const mode_t setgid = S_ISGID | S_IXGRP;
	struct statvfs mount;
	struct stat status;

	if (stat(path, &status) != 0 || statvfs(path, &mount) != 0 || mount.f_flag & ST_NOSUID)
		return NULL;
	if (getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0)
		return "has file capabilities";
	if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
		return NULL;
	if (status.st_mode & S_ISUID && status.st_uid != getuid())
		return "is setuid";
	if ((status.st_mode & setgid) == setgid && status.st_gid != getgid())
		return "is setgid";
	return NULL;
}

/* If @path is a script, replaces it with the interpreter that its first line names. */
static bool follow_script(char path[PATH_MAX])
{
	char line[SCRIPT_LINE_SIZE] = "";
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	bool is_script;

	if (fd < 0)
		return false;
	is_script = read(fd, line, sizeof(line) - 1) > 0 && sscanf(line, "#!%255s", path) == 1;
	close(fd);
	return is_script;
}

int program_check_preloadable(const char *path, struct refusal *why)
{
	const char *obstacle;
	char loaded[PATH_MAX];
	int depth = 0, fd;

	snprintf(loaded, sizeof(loaded), "%s", path);
	while (depth < SCRIPT_DEPTH && follow_script(loaded))
		depth++;
	obstacle = privilege_obstacle(loaded);
	fd = open(loaded, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd >= 0) {
		obstacle = obstacle ?: format_obstacle(fd);
		close(fd);
	}
	if (!obstacle)
		return 0;
	return refuse(why, ENOEXEC, "%s%s %s, so the library cannot be preloaded into it",
		      depth ? "its interpreter " : "it", depth ? loaded : "", obstacle);
}
