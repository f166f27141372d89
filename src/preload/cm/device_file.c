#include "preload/cm/device_file.h"

#include "host/custody.h"
#include "host/process.h"
#include "host/system.h"
#include "preload/cm/commands.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * Channels lie in a table by descriptor and are never freed, so one may be looked at without the
 * lock, and closed under a thread that waits on it.
 */
/* From a close() at the end of main() to the end of the process, on a busy machine. */
#define TIME_TO_EXIT (500 * MILLISECOND)

#define CHANNELS_PER_PAGE 256
#define PAGES 4096

static struct channel *_Atomic pages[PAGES];
_Atomic bool cm_file_was_opened;

static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static struct cm_file *current_file;

static ino_t socket_inode(int fd)
{
	int saved_errno = errno;
	struct stat status;
	bool is_socket = !syscall(SYS_fstat, fd, &status) && S_ISSOCK(status.st_mode);

	errno = saved_errno;
	return is_socket ? status.st_ino : 0;
}

static struct channel *slot_of(int fd)
{
	unsigned index = (unsigned)fd / CHANNELS_PER_PAGE;
	struct channel *page = index < PAGES ? pages[index] : NULL;

	return page ? &page[fd % CHANNELS_PER_PAGE] : NULL;
}

struct channel *channel_of(int fd)
{
	struct channel *channel = slot_of(fd);
	ino_t inode = channel ? channel->inode : 0;

	return inode && inode == socket_inode(fd) ? channel : NULL;
}

bool cm_file_owns(int fd)
{
	return channel_of(fd) != NULL;
}

static void forget_parent(void)
{
	start_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	current_file = NULL;
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_parent);
}

static int start(struct refusal *why)
{
	struct cm_file *file = calloc(1, sizeof(*file));
	int error;

	if (!file)
		return refuse_out_of_memory(why);
	if (hash_table_init(&file->ids, 0) && hash_table_init(&file->groups, 0))
		error = cm_service_start(&file->service, why);
	else
		error = refuse_out_of_memory(why);
	if (error) {
		hash_table_free(&file->ids);
		hash_table_free(&file->groups);
		free(file);
		return error;
	}
	cm_service_enter(file->service);
	ack_watch_init(&file->ack_watch, file->service);
	file_watch_devices(file);
	cm_service_leave(file->service);
	list_init(&file->spare_events);
	current_file = file;
	return 0;
}

static int get_file(struct cm_file **file, struct refusal *why)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int error = process_check_settings(why);

	if (error)
		return error;
	pthread_once(&once, watch_forks);
	pthread_mutex_lock(&start_lock);
	if (!current_file)
		error = start(why);
	*file = current_file;
	pthread_mutex_unlock(&start_lock);
	return error;
}

static void close_channel(struct channel *channel)
{
	channel_destroy_ids(channel);
	channel->inode = 0;
	event_fd_close(&channel->fd);
}

static int add_channel(struct cm_file *file, const struct event_fd *events, struct refusal *why)
{
	unsigned index = (unsigned)events->fd / CHANNELS_PER_PAGE;
	struct channel *channel;

	if (index >= PAGES)
		return refuse(why, EMFILE, "descriptor %d is too high for a channel", events->fd);
	if (!pages[index])
		pages[index] = calloc(CHANNELS_PER_PAGE, sizeof(*channel));
	channel = slot_of(events->fd);
	if (!channel)
		return refuse_out_of_memory(why);
	/* The last channel with this number was closed by a call that we do not see. */
	if (channel->inode && channel->file == file)
		close_channel(channel);
	channel->fd = *events;
	channel->has_events = false;
	list_init(&channel->ids);
	list_init(&channel->events);
	channel->file = file;
	channel->inode = socket_inode(events->fd);
	return 0;
}

static int open_channel(int flags, int *fd, struct refusal *why)
{
	UNDISTURBED_SCOPE;
	struct event_fd events;
	struct cm_file *file;
	int error = get_file(&file, why);

	if (!error)
		error = event_fd_open(&events, why);
	if (error)
		return error;
	cm_service_enter(file->service);
	error = add_channel(file, &events, why);
	cm_service_leave(file->service);
	if (error)
		event_fd_close(&events);
	else if (flags & O_NONBLOCK)
		fcntl(events.fd, F_SETFL, O_NONBLOCK);
	*fd = events.fd;
	return error;
}

static int fail(int error)
{
	errno = error;
	return -1;
}

int cm_file_open(int flags)
{
	struct refusal why;
	int fd, error;

	cm_file_was_opened = true;
	error = open_channel(flags, &fd, &why);
	if (error)
		log_line("rdma_create_event_channel: %s: %s", strerrorname_np(error), why.text);
	return error ? fail(error) : fd;
}

static struct {
	_Atomic pid_t thread;
	_Atomic uint64_t time;
} last_close;

void cm_file_release(int fd)
{
	UNDISTURBED_SCOPE;
	struct channel *channel = slot_of(fd);
	struct cm_service *service = channel->file->service;

	/* A child's copy is only a descriptor. */
	if (!custody_is_here() || !cm_service_enter(service))
		return;
	last_close.thread = gettid();
	last_close.time = host_now();
	if (channel->inode)
		close_channel(channel);
	cm_service_leave(service);
}

void cm_file_outwait_close(void)
{
	uint64_t end = last_close.time + TIME_TO_EXIT, now = host_now();

	if (last_close.thread != gettid() && now < end)
		sleep_for(end - now);
	host_outwait_exit();
}

/* EBADF if the channel is no longer the one with @inode. */
static int execute(struct channel *channel, ino_t inode, const void *command, size_t length)
{
	UNDISTURBED_SCOPE;
	struct cm_service *service = channel->file->service;
	int error;

	if (!cm_service_enter(service)) {
		log_line("rdma_cm: EACCES: the event channel was inherited through fork(), and a "
			 "child must create its own");
		return EACCES;
	}
	error = channel->inode == inode ? command_execute(channel, command, length) : EBADF;
	if (error == EAGAIN && !(fcntl(channel->fd.fd, F_GETFL) & O_NONBLOCK)) {
		host_spin(service->host, NULL, &channel->has_events);
		if (channel->has_events && channel->inode == inode)
			error = command_execute(channel, command, length);
		else
			host_expect_sleep(service->host);
	}
	cm_service_leave(service);
	return error;
}

ssize_t cm_file_write(int fd, const void *command, size_t length)
{
	struct channel *channel = slot_of(fd);
	ino_t inode = channel->inode;

	if (!inode)
		return fail(EBADF);
	for (;;) {
		int error = execute(channel, inode, command, length);

		if (error != EAGAIN)
			return error ? fail(error) : (ssize_t)length;
		error = event_fd_wait(fd);
		/* Programs close a channel under their event thread, which Linux leaves asleep. */
		if (channel->inode != inode && error != EINTR)
			return pause();
		if (error)
			return fail(error);
	}
}
