/*
 * The asynchronous I/O of <verbatim/rds.h>. An operation is tried when it is submitted. One that
 * has to wait joins a line, and the queue's thread tries it again whenever its socket stirs.
 */
#include "base/list.h"
#include "cm/hash_table.h"
#include "host/custody.h"
#include "host/event_fd.h"
#include "host/host.h"
#include "host/process.h"
#include "host/system.h"
#include "preload/rds/rds.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <verbatim/rds.h>

/* Neither the relief of a port nor a message gives an edge to a socket that is readable already. */
#define RETRY_MS 10

struct submission {
	struct list link;
	struct msghdr *message;
	int flags;
	struct verbatim_rds_completion completion;
};

/* Operations that have to keep their order: a socket's receives, or its sends to one place. */
struct line {
	struct list link, operations;
	bool is_sending;
	struct rds_name to;
};

/* A socket with operations that wait. */
struct station {
	struct list link, lines;
	struct hash_node by_inode;
	int fd;	      /* a copy of our own */
	bool is_deaf; /* it has news that its operations do not take */
};

struct verbatim_rds_queue {
	pthread_mutex_t lock;
	pthread_t thread;
	int epoll_fd, nudge_fd;
	struct event_fd events; /* one, for all that has completed */
	struct hash_table by_inode;
	struct list stations, completed;
	unsigned operations, sending_lines, deaf_stations;
	bool is_stopping;
};

static void complete(struct verbatim_rds_queue *queue, struct submission *operation, int64_t result)
{
	operation->completion.result = result;
	list_remove(&operation->link);
	if (list_is_empty(&queue->completed))
		event_fd_add(&queue->events);
	list_append(&queue->completed, &operation->link);
}

/* False if it has to wait. */
static bool attempt(struct verbatim_rds_queue *queue, const struct rds_call *call, bool is_sending,
		    struct submission *operation)
{
	int flags = operation->flags | MSG_DONTWAIT;
	ssize_t result = call->error ? -call->error :
			 is_sending  ? rds_sendmsg(call, operation->message, flags) :
				       rds_recvmsg(call, operation->message, flags);

	if (result == -EAGAIN || (is_sending && result == -ENOBUFS))
		return false;
	complete(queue, operation, result);
	return true;
}

static struct submission *first_of(const struct list *operations)
{
	return list_is_empty(operations) ? NULL :
					   container_of(operations->next, struct submission, link);
}

static struct station *find_station(const struct verbatim_rds_queue *queue, uint64_t inode)
{
	struct hash_node *entry = hash_table_find(&queue->by_inode, (struct hash_key){ inode });

	return entry ? container_of(entry, struct station, by_inode) : NULL;
}

static void set_deaf(struct verbatim_rds_queue *queue, struct station *station, bool is_deaf)
{
	queue->deaf_stations += is_deaf - station->is_deaf;
	station->is_deaf = is_deaf;
}

static bool needs_retries(const struct verbatim_rds_queue *queue)
{
	return queue->sending_lines || queue->deaf_stations;
}

/* Frees the lines that are empty, and the station if all are. */
static void tidy(struct verbatim_rds_queue *queue, struct station *station)
{
	list_for_each(link, &station->lines) {
		struct line *line = container_of(link, struct line, link);

		if (list_is_empty(&line->operations)) {
			queue->sending_lines -= line->is_sending;
			list_remove(link);
			free(line);
		}
	}
	if (!list_is_empty(&station->lines))
		return;
	set_deaf(queue, station, false);
	epoll_ctl(queue->epoll_fd, EPOLL_CTL_DEL, station->fd, NULL);
	custody_forget(station->fd);
	verbatim_rds_close(station->fd);
	hash_table_remove(&queue->by_inode, &station->by_inode);
	list_remove(&station->link);
	free(station);
}

static void serve(struct verbatim_rds_queue *queue, struct station *station)
{
	struct rds_call call;

	rds_enter_surely(station->fd, &call);
	list_for_each(link, &station->lines) {
		struct line *line = container_of(link, struct line, link);

		while (!list_is_empty(&line->operations) &&
		       attempt(queue, &call, line->is_sending, first_of(&line->operations)))
			continue;
	}
	set_deaf(queue, station, call.socket && socket_has_news(call.socket));
	rds_leave(&call, 0);
	tidy(queue, station);
}

static void *run(void *argument)
{
	struct verbatim_rds_queue *queue = argument;
	uint64_t next_retry = 0;

	pthread_mutex_lock(&queue->lock);
	while (!queue->is_stopping) {
		int timeout = needs_retries(queue) ? RETRY_MS : -1, count;
		struct epoll_event events[64];

		pthread_mutex_unlock(&queue->lock);
		count = epoll_wait(queue->epoll_fd, events, ARRAY_SIZE(events), timeout);
		pthread_mutex_lock(&queue->lock);
		for (int i = 0; i < count; i++) {
			struct station *station = find_station(queue, events[i].data.u64);

			if (station)
				serve(queue, station);
		}
		if (!needs_retries(queue) || host_now() < next_retry)
			continue;
		next_retry = host_now() + RETRY_MS * MILLISECOND;
		list_for_each(link, &queue->stations)
			serve(queue, container_of(link, struct station, link));
	}
	pthread_mutex_unlock(&queue->lock);
	return NULL;
}

/* Not through our epoll_ctl(): we read until EAGAIN, so we need no edge for each message. */
static int watch(const struct verbatim_rds_queue *queue, int fd, uint32_t events, uint64_t inode)
{
	return (int)syscall(SYS_epoll_ctl, queue->epoll_fd, EPOLL_CTL_ADD, fd,
			    &(struct epoll_event){ events | EPOLLET, { .u64 = inode } });
}

static struct station *open_station(struct verbatim_rds_queue *queue, const struct rds_call *call)
{
	struct station *station = calloc(1, sizeof(*station));

	if (!station)
		return NULL;
	station->fd = fcntl(call->fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	if (station->fd < 0 || watch(queue, station->fd, EPOLLIN | EPOLLOUT, call->socket->inode)) {
		if (station->fd >= 0)
			verbatim_rds_close(station->fd);
		free(station);
		return NULL;
	}
	custody_hide(station->fd);
	rds_duplicated(call->fd, station->fd);
	list_init(&station->lines);
	list_append(&queue->stations, &station->link);
	hash_table_insert(&queue->by_inode, &station->by_inode,
			  (struct hash_key){ call->socket->inode });
	return station;
}

static struct line *find_line(const struct station *station, const struct line *like)
{
	list_for_each(link, &station->lines) {
		struct line *line = container_of(link, struct line, link);

		if (line->is_sending == like->is_sending && line->to.port == like->to.port &&
		    gid_equal(&line->to.address, &like->to.address))
			return line;
	}
	return NULL;
}

/* Returns 0 or an errno. */
static int enqueue(struct verbatim_rds_queue *queue, const struct rds_call *call,
		   const struct line *like, struct submission *operation)
{
	struct station *station = find_station(queue, call->socket->inode);
	struct line *line = station ? find_line(station, like) : NULL;

	if (!line) {
		if (attempt(queue, call, like->is_sending, operation))
			return 0;
		line = malloc(sizeof(*line));
		if (!line || (!station && !(station = open_station(queue, call)))) {
			free(line);
			return errno ?: ENOMEM;
		}
		*line = *like;
		list_init(&line->operations);
		list_append(&station->lines, &line->link);
		if (line->is_sending && !queue->sending_lines++)
			eventfd_write(queue->nudge_fd, 1);
	}
	list_append(&line->operations, &operation->link);
	return 0;
}

/* A bad address gives a line of its own, in which the send fails at once. */
static struct line line_for(const struct rds_call *call, const struct msghdr *message,
			    bool is_sending)
{
	struct line line = { .is_sending = is_sending };
	struct msghdr ours;

	if (!is_sending || user_copy(&ours, message, sizeof(ours)))
		return line;
	if (ours.msg_name && ours.msg_namelen)
		name_from_user(ours.msg_name, ours.msg_namelen, NAME_TO_SEND, &line.to);
	else
		line.to = call->socket->peer;
	return line;
}

static int submit_to(struct verbatim_rds_queue *queue, const struct rds_call *call, bool is_sending,
		     const struct submission *model)
{
	UNDISTURBED_SCOPE;
	struct line like = line_for(call, model->message, is_sending);
	struct submission *operation = malloc(sizeof(*operation));
	int error;

	if (!operation)
		return -ENOMEM;
	*operation = *model;
	list_init(&operation->link);
	pthread_mutex_lock(&queue->lock);
	error = queue->operations < VERBATIM_RDS_QUEUE_DEPTH ?
			enqueue(queue, call, &like, operation) :
			EAGAIN;
	queue->operations += !error;
	pthread_mutex_unlock(&queue->lock);
	if (error)
		free(operation);
	return -error;
}

static int submit(struct verbatim_rds_queue *queue, int fd, bool is_sending, struct msghdr *message,
		  int flags, uint64_t token)
{
	struct submission model = { .message = message, .flags = flags, .completion.token = token };
	struct rds_call call;

	rds_enter_surely(fd, &call);
	return (int)rds_leave(&call, call.error ? -call.error :
						  submit_to(queue, &call, is_sending, &model));
}

int verbatim_rds_submit_send(struct verbatim_rds_queue *queue, int fd, const struct msghdr *message,
			     int flags, uint64_t token)
{
	return submit(queue, fd, true, (struct msghdr *)message, flags, token);
}

int verbatim_rds_submit_recv(struct verbatim_rds_queue *queue, int fd, struct msghdr *message,
			     int flags, uint64_t token)
{
	return submit(queue, fd, false, message, flags, token);
}

static int cancel_all(struct verbatim_rds_queue *queue, struct station *station)
{
	int count = 0;

	list_for_each(link, &station->lines) {
		struct line *line = container_of(link, struct line, link);

		for (; !list_is_empty(&line->operations); count++)
			complete(queue, first_of(&line->operations), -ECANCELED);
	}
	tidy(queue, station);
	return count;
}

int verbatim_rds_cancel(struct verbatim_rds_queue *queue, int fd)
{
	uint64_t inode = socket_inode_of(fd);

	if (!inode) {
		errno = ENOTSOCK;
		return -1;
	}

	UNDISTURBED_SCOPE;

	pthread_mutex_lock(&queue->lock);

	struct station *station = find_station(queue, inode);
	int count = station ? cancel_all(queue, station) : 0;

	pthread_mutex_unlock(&queue->lock);
	return count;
}

int verbatim_rds_reap(struct verbatim_rds_queue *queue, struct verbatim_rds_completion *completions,
		      int count)
{
	UNDISTURBED_SCOPE;
	int taken;

	pthread_mutex_lock(&queue->lock);
	/* A program that polls may have the core that the thread needs, so it shares the work. */
	if (list_is_empty(&queue->completed) && !list_is_empty(&queue->stations)) {
		struct list *next = list_pop(&queue->stations);

		list_append(&queue->stations, next);
		serve(queue, container_of(next, struct station, link));
	}
	for (taken = 0; taken < count && !list_is_empty(&queue->completed); taken++) {
		struct submission *operation =
			container_of(list_pop(&queue->completed), struct submission, link);

		completions[taken] = operation->completion;
		free(operation);
		queue->operations--;
	}
	if (taken && list_is_empty(&queue->completed))
		event_fd_take(&queue->events);
	pthread_mutex_unlock(&queue->lock);
	return taken;
}

int verbatim_rds_queue_fd(const struct verbatim_rds_queue *queue)
{
	return queue->events.fd;
}

static void free_queue(struct verbatim_rds_queue *queue)
{
	if (queue->epoll_fd >= 0)
		custody_close(queue->epoll_fd);
	if (queue->nudge_fd >= 0)
		custody_close(queue->nudge_fd);
	hash_table_free(&queue->by_inode);
	free(queue);
}

static int start(struct verbatim_rds_queue *queue, struct refusal *why)
{
	int error;

	*queue = (struct verbatim_rds_queue){ .lock = PTHREAD_MUTEX_INITIALIZER,
					      .epoll_fd = above_stdio(epoll_create1(EPOLL_CLOEXEC)),
					      .nudge_fd = above_stdio(eventfd(0, EFD_CLOEXEC)) };
	custody_hide(queue->epoll_fd);
	custody_hide(queue->nudge_fd);
	list_init(&queue->stations);
	list_init(&queue->completed);
	if (queue->epoll_fd < 0 || queue->nudge_fd < 0 ||
	    watch(queue, queue->nudge_fd, EPOLLIN, 0) || !hash_table_init(&queue->by_inode, 0))
		return refuse_errno(why, "make a queue");
	error = event_fd_open(&queue->events, why);
	if (error)
		return error;
	error = thread_start(&queue->thread, "verbatim-rds-io", run, queue, why);
	if (error)
		event_fd_close(&queue->events);
	return error;
}

struct verbatim_rds_queue *verbatim_rds_queue_create(void)
{
	struct verbatim_rds_queue *queue = malloc(sizeof(*queue));
	struct refusal why;
	int error;

	if (!queue)
		return NULL;
	error = start(queue, &why);
	if (!error)
		return queue;
	log_line("verbatim_rds_queue_create: %s: %s", strerrorname_np(error), why.text);
	free_queue(queue);
	errno = error;
	return NULL;
}

void verbatim_rds_queue_destroy(struct verbatim_rds_queue *queue)
{
	UNDISTURBED_SCOPE;
	struct verbatim_rds_completion dropped;

	if (!queue)
		return;
	pthread_mutex_lock(&queue->lock);
	queue->is_stopping = true;
	list_for_each(link, &queue->stations)
		cancel_all(queue, container_of(link, struct station, link));
	pthread_mutex_unlock(&queue->lock);
	eventfd_write(queue->nudge_fd, 1);
	pthread_join(queue->thread, NULL);
	while (verbatim_rds_reap(queue, &dropped, 1))
		continue;
	event_fd_close(&queue->events);
	free_queue(queue);
}
