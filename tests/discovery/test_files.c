/* The views in /sys and /dev, through each entry point of libc. Runs with two devices. */
#include "verbs/fixture.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define CLASS "/sys/class/infiniband"
#define DEVICE CLASS "/verbatim0"
#define PORT DEVICE "/ports/1"

/* Calls a function by name, as a program built with other headers would. */
#pragma GCC diagnostic ignored "-Wstrict-prototypes"
#define CALL(type, name, ...) ((type(*)())dlsym(RTLD_DEFAULT, name))(__VA_ARGS__)

#define assert_fails(call, error)               \
	do {                                    \
		assert_int_equal(call, -1);     \
		assert_int_equal(errno, error); \
	} while (0)

static const char *read_and_close(int fd)
{
	static char text[256];
	ssize_t length = read(fd, text, sizeof(text) - 1);

	assert_true(length >= 0);
	text[length] = '\0';
	assert_int_equal(close(fd), 0);
	return text;
}

static const char *text_of(const char *directory, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	return read_and_close(open(path, O_RDONLY));
}

static void every_way_to_open(void **state)
{
	static const char *const opens[] = { "open", "open64", "__open_2", "__open64_2" };
	static const char *const openats[] = { "openat", "openat64", "__openat_2", "__openat64_2" };
	int port = open(PORT, O_RDONLY | O_DIRECTORY);

	for (size_t i = 0; i < ARRAY_SIZE(opens); i++) {
		assert_string_equal(read_and_close(CALL(int, opens[i], PORT "/state", O_RDONLY)),
				    "4: ACTIVE\n");
		assert_string_equal(read_and_close(CALL(int, openats[i], port, "state", O_RDONLY)),
				    "4: ACTIVE\n");
	}
	for (int wide = 0; wide < 2; wide++) {
		FILE *stream = CALL(FILE *, wide ? "fopen64" : "fopen", PORT "/link_layer", "re");
		char line[32];

		assert_string_equal(fgets(line, sizeof(line), stream), "Ethernet\n");
		assert_int_equal(fcntl(fileno(stream), F_GETFD), FD_CLOEXEC);
		stream = CALL(FILE *, wide ? "freopen64" : "freopen", PORT "/phys_state", "r",
			      stream);
		assert_string_equal(fgets(line, sizeof(line), stream), "5: LinkUp\n");
		fclose(stream);
	}
	close(port);
}

#define assert_type(call, type)                                 \
	do {                                                    \
		struct stat status = { 0 };                     \
		assert_int_equal(call, 0);                      \
		assert_int_equal(status.st_mode &S_IFMT, type); \
	} while (0)

static void check_every_stat(const char *path, mode_t type)
{
	int opened = open(path, O_RDONLY), fd = type == S_IFDIR ? dup(opened) : opened;
	struct statx extended;

	for (int wide = 0; wide < 2; wide++) {
#define EITHER(name, ...) CALL(int, wide ? name "64" : name, __VA_ARGS__)
		assert_type(EITHER("stat", path, &status), type);
		assert_type(EITHER("lstat", path, &status), type);
		assert_type(EITHER("fstat", fd, &status), type);
		assert_type(EITHER("fstatat", AT_FDCWD, path, &status, 0), type);
		assert_type(EITHER("fstatat", fd, "", &status, AT_EMPTY_PATH), type);
		assert_type(EITHER("__xstat", 1, path, &status), type);
		assert_type(EITHER("__lxstat", 1, path, &status), type);
		assert_type(EITHER("__fxstat", 1, fd, &status), type);
		assert_type(EITHER("__fxstatat", 1, AT_FDCWD, path, &status, 0), type);
	}
	assert_int_equal(statx(AT_FDCWD, path, 0, STATX_TYPE, &extended), 0);
	assert_int_equal(extended.stx_mode & S_IFMT, type);
	assert_int_equal(statx(fd, "", AT_EMPTY_PATH, STATX_TYPE, &extended), 0);
	assert_int_equal(extended.stx_mode & S_IFMT, type);
	if (fd != opened)
		close(fd);
	close(opened);
}

static void every_way_to_stat(void **state)
{
	check_every_stat(CLASS, S_IFDIR);
	check_every_stat(PORT "/state", S_IFREG);
	check_every_stat("/dev/infiniband/uverbs1", S_IFCHR);
	check_every_stat("/dev/infiniband/rdma_cm", S_IFCHR);
	check_every_stat("/sys/class", S_IFDIR);
	check_every_stat("/dev/null", S_IFCHR);
}

static void rights_links_and_attributes(void **state)
{
	char path[PATH_MAX], *allocated;

	assert_int_equal(access("/dev/infiniband/uverbs0", R_OK | W_OK), 0);
	assert_int_equal(eaccess(PORT, R_OK | X_OK), 0);
	assert_fails(faccessat(AT_FDCWD, PORT "/state", W_OK, 0), EACCES);

	assert_fails(readlink(DEVICE, path, sizeof(path)), EINVAL);
	assert_fails(readlinkat(AT_FDCWD, DEVICE, path, sizeof(path)), EINVAL);
	assert_fails(CALL(ssize_t, "__readlink_chk", DEVICE, path, 8UL, 8UL), EINVAL);
	assert_fails(CALL(ssize_t, "__readlinkat_chk", AT_FDCWD, DEVICE, path, 8UL, 8UL), EINVAL);
	assert_string_equal(realpath(PORT "/.././/../device/", path), DEVICE "/device");
	assert_string_equal(CALL(char *, "__realpath_chk", PORT "/.", path, sizeof(path)), PORT);
	allocated = canonicalize_file_name(CLASS "/..");
	assert_string_equal(allocated, "/sys/class");
	free(allocated);
	allocated = realpath("/usr/.", NULL);
	assert_string_equal(allocated, "/usr");
	free(allocated);

	assert_fails(getxattr(DEVICE, "system.posix_acl_access", NULL, 0), ENODATA);
	assert_fails(lgetxattr(DEVICE, "security.selinux", NULL, 0), ENODATA);
	assert_int_equal(listxattr(DEVICE, NULL, 0), 0);
	assert_int_equal(llistxattr(DEVICE, NULL, 0), 0);
}

static void errors_are_a_file_systems(void **state)
{
	assert_fails(open(CLASS "/verbatim2", O_RDONLY), ENOENT);
	assert_fails(open(CLASS "/verbatim", O_RDONLY), ENOENT);
	assert_fails(open(PORT "/gids/256", O_RDONLY), ENOENT);
	assert_fails(open("/dev/infiniband/umad0", O_RDWR), ENOENT);
	assert_fails(open(PORT "/state/", O_RDONLY), ENOTDIR);
	assert_fails(open(PORT "/state", O_RDONLY | O_DIRECTORY), ENOTDIR);
	assert_fails(open(PORT "/state", O_WRONLY), EACCES);
	assert_fails(open(PORT "/new", O_WRONLY | O_CREAT, 0600), EACCES);
	assert_fails(open(PORT, O_RDWR), EISDIR);
	assert_fails(CALL(int, "open", NULL, O_RDONLY), EFAULT);
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static int backwards(const struct dirent **a, const struct dirent **b)
{
	return alphasort(b, a);
}

static void every_way_to_list(void **state)
{
	DIR *stream = fdopendir(open(CLASS, O_RDONLY));
	struct dirent **entries, entry, *result;
	glob_t matches;
	long position;

	assert_string_equal(readdir(stream)->d_name, ".");
	assert_string_equal(readdir64(stream)->d_name, "..");
	position = telldir(stream);
	assert_string_equal(readdir(stream)->d_name, "verbatim0");
	assert_int_equal(readdir(stream)->d_type, DT_DIR);
	errno = 0;
	assert_null(readdir(stream));
	assert_int_equal(errno, 0);
	seekdir(stream, position);
	assert_int_equal(CALL(int, "readdir_r", stream, &entry, &result), 0);
	assert_string_equal(result->d_name, "verbatim0");
	rewinddir(stream);
	assert_string_equal(readdir(stream)->d_name, ".");

	assert_int_equal(scandirat(dirfd(stream), ".", &entries, is_visible, backwards), 2);
	assert_string_equal(entries[0]->d_name, "verbatim1");
	assert_int_equal(scandir(PORT "/gids", &entries, NULL, NULL), 2 + 256);
	assert_int_equal(closedir(stream), 0);

	assert_int_equal(glob(CLASS "/*/ports/?/state", 0, NULL, &matches), 0);
	assert_int_equal(matches.gl_pathc, 2);
	assert_string_equal(matches.gl_pathv[0], PORT "/state");
	globfree(&matches);
}

static void assert_groups(const char *text, const void *bytes, size_t length)
{
	for (size_t i = 0; i < length; i += 2, text += strlen("0000:")) {
		const uint8_t *group = (const uint8_t *)bytes + i;

		assert_int_equal(strtoul(text, NULL, 16), group[0] << 8 | group[1]);
	}
	assert_string_equal(text - 1, "\n");
}

static void files_agree_with_the_verbs(void **state)
{
	struct ibv_context *context = open_device(1);
	struct ibv_device *device = context->device;
	__be64 guid = ibv_get_device_guid(device);
	char name[32];

	assert_groups(text_of(device->ibdev_path, "node_guid"), &guid, sizeof(guid));
	assert_string_equal(text_of(device->dev_path, "ibdev"), "verbatim1\n");
	for (unsigned index = 0; index < 256; index++) {
		struct ibv_gid_entry entry = { 0 };
		bool is_used = !ibv_query_gid_ex(context, 1, index, &entry, 0);

		snprintf(name, sizeof(name), "ports/1/gids/%u", index);
		assert_groups(text_of(device->ibdev_path, name), &entry.gid, sizeof(entry.gid));
		snprintf(name, sizeof(name), "ports/1/gid_attrs/types/%u", index);
		assert_string_equal(text_of(device->ibdev_path, name), is_used ? "RoCE v2\n" : "");
	}
	assert_string_equal(text_of(device->ibdev_path, "ports/1/gid_attrs/ndevs/0"), "lo\n");
	assert_int_equal(ibv_close_device(context), 0);
}

static uint64_t counter(const char *name)
{
	return strtoull(text_of(PORT, name), NULL, 10);
}

static void counters_are_live(void **state)
{
	struct pair pair = pair_open(&default_setup, false);

	assert_int_equal(counter("counters/port_xmit_data"), 0);
	side_receive(pair.b, SPAN(0, 65536));
	side_post(pair.a, IBV_WR_SEND, SPAN(0, 65536));
	side_expect(pair.a, 0, IBV_WC_SUCCESS);
	/* In words of four bytes, and packets of the path's MTU, with room for acknowledgements. */
	assert_in_range(counter("counters/port_xmit_data"), 16384, 20000);
	assert_in_range(counter("counters/port_rcv_data"), 16384, 20000);
	assert_in_range(counter("counters/port_xmit_packets"), 64, 128);
	assert_in_range(counter("counters/port_rcv_packets"), 64, 128);

	assert_int_equal(counter("hw_counters/req_cqe_error"), 0);
	side_post(pair.a, IBV_WR_RDMA_WRITE, SPAN(0, 8), .rkey = ~pair.b->self.rkey);
	side_expect(pair.a, 0, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(counter("hw_counters/req_cqe_error"), 1);
	assert_string_equal(text_of(CLASS, "verbatim1/ports/1/counters/port_xmit_data"), "0\n");
	pair_close(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_way_to_open),
		cmocka_unit_test(every_way_to_stat),
		cmocka_unit_test(rights_links_and_attributes),
		cmocka_unit_test(errors_are_a_file_systems),
		cmocka_unit_test(every_way_to_list),
		cmocka_unit_test(files_agree_with_the_verbs),
		cmocka_unit_test(counters_are_live),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
