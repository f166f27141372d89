/* Serves the requests of socket/request.h. */
#include "host/registry.h"
#include "host/system.h"
#include "node/node.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* A connection, which brings one request. */
struct caller {
	struct watch watch;
	struct list link;	/* in flushers, while it waits */
	uint64_t flush_through; /* the number of the last message that it waits for */
};

static struct list flushers = { &flushers, &flushers };

/* A request, and the makings of its reply. */
struct errand {
	const struct request *request;
	struct node_socket *socket;
	int given_fd;
	struct reply reply;
	struct fd_parcel parcel;
	int spent_fd; /* closed after the reply has taken it along */
};

static int serve_open(struct errand *errand)
{
	struct node_socket *socket;
	int error = socket_open(errand->request, &socket, &errand->spent_fd, &errand->reply.why);

	if (!error) {
		errand->parcel = PARCEL(errand->spent_fd, socket->segment_fd, node.board_fd);
		errand->reply.segment_offset = socket->segment_offset;
	}
	return error;
}

/* What a report says must not lag behind calls that have returned. */
static void catch_up(void)
{
	list_for_each(link, &node.sockets)
		socket_check_closed(container_of(link, struct node_socket, link));
	sending_take_all();
}

static int serve_file(struct errand *errand)
{
	const struct request *request = errand->request;
	int fd = memfd_create("verbatim-rds-report", MFD_CLOEXEC), error = 0;
	int copy = fd < 0 ? -1 : dup(fd);
	FILE *file = copy < 0 ? NULL : fdopen(copy, "w");

	errand->spent_fd = fd;
	if (!file) {
		error = refuse_errno(&errand->reply.why, "write a report in the RDS node");
		if (copy >= 0)
			close(copy);
		return error;
	}
	catch_up();
	if (request->kind == REQUEST_INFO)
		error = info_write(request->info, file, &errand->reply.value);
	else
		report_write(request->report, file);
	if (fclose(file) && !error)
		error = refuse_errno(&errand->reply.why, "write a report in the RDS node");
	errand->parcel = PARCEL(fd);
	return error;
}

static int serve_configure(struct errand *errand)
{
	const struct request *request = errand->request;

	return configure(request->text, strnlen(request->text, sizeof(request->text)),
			 &errand->reply.why);
}

static int serve_open_config(struct errand *errand)
{
	int error = configure_open(errand->given_fd, &errand->spent_fd, &errand->reply.why);

	errand->parcel = PARCEL(errand->spent_fd);
	return error;
}

/* Called once all has been delivered or lost. */
static int serve_flush(struct errand *errand)
{
	errand->reply.value = node.counters[COUNTER_LOST];
	errand->reply.why = node.last_loss;
	node.has_untold_loss = false;
	return 0;
}

static int serve_retire(struct errand *errand)
{
	catch_up();
	if (node.stays || !list_is_empty(&node.sockets) || !list_is_empty(&node.messages))
		return refuse(&errand->reply.why, EBUSY,
			      "this fabric already has a node, pid %d, which %s", getpid(),
			      node.stays ? "runs in the foreground" : "programs are using");
	node_retire();
	return 0;
}

static int serve_attach(struct errand *errand)
{
	errand->parcel = PARCEL(errand->socket->segment_fd, node.board_fd);
	errand->reply.segment_offset = errand->socket->segment_offset;
	return 0;
}

static int serve_bind(struct errand *errand)
{
	return names_bind(errand->socket, &errand->request->name, &errand->reply.why);
}

static int serve_route(struct errand *errand)
{
	const struct rds_name *name = &errand->request->name;
	struct node_socket *socket = names_find(&name->address, name->port);
	enum route route;
	int error = names_route(&name->address, &route, &errand->reply.why);

	if (socket && !socket_check_closed(socket)) {
		errand->parcel = warden_lend(socket) ?
					 PARCEL(socket->segment_fd, socket->far_end.fd) :
					 PARCEL(socket->segment_fd);
		errand->reply.segment_offset = socket->segment_offset;
	} else if (!error && route == ROUTE_SOCKET) {
		route = name->port ? ROUTE_NOBODY : ROUTE_NODE;
		node.counters[COUNTER_DROPPED_NO_SOCKET] += route == ROUTE_NOBODY;
	}
	errand->reply.value = route;
	return error;
}

static int serve_cancel(struct errand *errand)
{
	sending_cancel(errand->socket, &errand->request->name);
	return 0;
}

static int serve_agent(struct errand *errand)
{
	int segment, error = agent_open(&errand->reply.value, &segment, &errand->reply.why);

	if (!error) {
		errand->spent_fd = segment;
		errand->parcel = PARCEL(segment, node.board_fd);
	}
	return error;
}

static int serve_get_region(struct errand *errand)
{
	return region_open(errand->socket, errand->request, &errand->reply.value,
			   &errand->reply.why);
}

static int serve_check_region(struct errand *errand)
{
	return region_check(errand->socket, errand->request->key, &errand->reply.why);
}

static int serve_free_region(struct errand *errand)
{
	return region_close(errand->socket, errand->request->key, &errand->reply.why);
}

static int (*const servers[REQUEST_KIND_COUNT])(struct errand *errand) = {
	[REQUEST_OPEN] = serve_open,
	[REQUEST_REPORT] = serve_file,
	[REQUEST_CONFIGURE] = serve_configure,
	[REQUEST_OPEN_CONFIG] = serve_open_config,
	[REQUEST_FLUSH] = serve_flush,
	[REQUEST_RETIRE] = serve_retire,
	[REQUEST_ATTACH] = serve_attach,
	[REQUEST_BIND] = serve_bind,
	[REQUEST_ROUTE] = serve_route,
	[REQUEST_CANCEL] = serve_cancel,
	[REQUEST_INFO] = serve_file,
	[REQUEST_AGENT] = serve_agent,
	[REQUEST_GET_REGION] = serve_get_region,
	[REQUEST_CHECK_REGION] = serve_check_region,
	[REQUEST_FREE_REGION] = serve_free_region,
};

static void serve(struct node_socket *socket, const struct request *request, int given_fd,
		  int reply_fd)
{
	struct errand errand = { request, socket, given_fd, { SOCKET_PROTOCOL }, .spent_fd = -1 };
	struct reply *reply = &errand.reply;

	configure_catch_up();
	if (request->protocol != SOCKET_PROTOCOL || request->kind >= REQUEST_KIND_COUNT ||
	    (request->kind >= REQUEST_ATTACH) != (socket != NULL))
		reply->error =
			refuse(&reply->why, EPROTO, "the RDS node does not know this request");
	else
		reply->error = servers[request->kind](&errand);
	send_with_fds(reply_fd, reply, sizeof(*reply), reply->error ? NULL : &errand.parcel);
	if (errand.spent_fd >= 0)
		close(errand.spent_fd);
}

void requests_serve(struct node_socket *socket, const struct request *request, int reply_fd)
{
	serve(socket, request, -1, reply_fd);
}

static void dismiss(struct caller *caller)
{
	watch_stop(&caller->watch);
	list_remove(&caller->link);
	node.callers--;
	free(caller);
}

static void hear_caller(struct watch *watch, uint32_t events)
{
	struct caller *caller = container_of(watch, struct caller, watch);
	struct request request = { 0 };
	struct fd_parcel parcel;
	ssize_t length = receive_with_fds(watch->fd, &request, sizeof(request), &parcel);

	if (length < 0 && errno == EAGAIN)
		return;
	node.was_asked |= length > 0;
	if (length > 0 && request.kind == REQUEST_FLUSH && !list_is_linked(&caller->link)) {
		caller->flush_through = sending_take_all();
		list_append(&flushers, &caller->link);
	} else {
		/* One that gets no answer turns to the next node. */
		if (length > 0 && !node.should_leave)
			serve(NULL, &request, parcel.count ? parcel.fds[0] : -1, watch->fd);
		dismiss(caller);
	}
	parcel_close(&parcel);
}

/* One at a time, with the listener watched anew, so that a stranger cannot keep the loop here. */
void requests_accept(struct watch *listener, uint32_t events)
{
	int fd = registry_accept(listener->fd);
	struct caller *caller = fd < 0 ? NULL : malloc(sizeof(*caller));
	struct refusal why;

	/* Short of descriptors, the rest wait in the backlog for the next sweep. */
	if (fd >= 0 || errno == EAGAIN)
		watch_again(listener);
	if (caller)
		*caller = (struct caller){ { fd, hear_caller }, { &caller->link, &caller->link } };
	if (caller && !watch_start(&caller->watch, &why)) {
		node.callers++;
	} else if (fd >= 0) {
		close(fd);
		free(caller);
	}
}

void requests_end_turn(void)
{
	list_for_each(link, &flushers) {
		struct caller *caller = container_of(link, struct caller, link);

		if (!sending_is_done_through(caller->flush_through))
			return;
		serve(NULL, &(struct request){ SOCKET_PROTOCOL, REQUEST_FLUSH }, -1,
		      caller->watch.fd);
		dismiss(caller);
	}
}
