/* Finding, opening and closing devices. */
#include "host/custody.h"
#include "host/ports.h"
#include "host/system.h"
#include "preload/verbs/events.h"
#include "preload/verbs/stock.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

static struct device {
	struct ibv_device ibv;
	/*
	 * Where the stock library has its private fields. Vendor libraries find no operations of
	 * theirs here, and answer "not supported"; stock.c has a reference counted here.
	 */
	char private_tail[256];
} devices[MAX_DEVICES];

static void describe_devices(void)
{
	for (unsigned i = 0; i < process_settings()->devices; i++) {
		struct ibv_device *device = &devices[i].ibv;

		device->node_type = IBV_NODE_CA;
		device->transport_type = IBV_TRANSPORT_IB;
		snprintf(device->name, sizeof(device->name), "%s", device_name(i));
		snprintf(device->dev_name, sizeof(device->dev_name), "uverbs%u", i);
		snprintf(device->dev_path, sizeof(device->dev_path),
			 "/sys/class/infiniband_verbs/uverbs%u", i);
		snprintf(device->ibdev_path, sizeof(device->ibdev_path), "/sys/class/infiniband/%s",
			 device_name(i));
	}
}

/* Every list holds the same pointers: librdmacm compares them. */
EXPORT struct ibv_device **ibv_get_device_list(int *count)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	unsigned device_count = process_settings()->devices;
	struct ibv_device **list;
	struct refusal why;
	int error = process_check_settings(&why) ?:
			    ports_check(&why)	 ?:
			    tap_check_verb("ibv_get_device_list", ANY_DEVICE, &why);

	if (count)
		*count = 0;
	if (error)
		return verb_failed_null(error, &why, "ibv_get_device_list()");
	list = calloc(device_count + 1, sizeof(struct ibv_device *));
	if (!list)
		return verb_failed_null(refuse_out_of_memory(&why), &why, "ibv_get_device_list()");
	pthread_once(&once, describe_devices);
	for (unsigned i = 0; i < device_count; i++)
		list[i] = &devices[i].ibv;
	if (count)
		*count = (int)device_count;
	return list;
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

/* MAX_DEVICES if the device is not ours. */
static unsigned device_number(const struct ibv_device *device)
{
	unsigned number = 0;

	while (number < MAX_DEVICES && device != &devices[number].ibv)
		number++;
	return number;
}

EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
	return device_guid(device_number(device));
}

/* The kernel's index, which clients would go on to ask the kernel about. */
EXPORT int ibv_get_device_index(struct ibv_device *device)
{
	return -1;
}

static void fill_public_context(struct context *context, struct ibv_device *device)
{
	struct verbs_context *verbs = &context->verbs;

	verbs->sz = sizeof(*verbs);
	verbs->priv = stock_unsupported_operations(device);
	verbs->context = (struct ibv_context){
		.device = device,
		.cmd_fd = context->command_fd,
		.num_comp_vectors = COMPLETION_VECTORS,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
	};
	install_cq_ops(verbs);
	install_device_memory_ops(verbs);
	install_domain_ops(verbs);
	install_poll_ops(verbs);
	install_post_ops(verbs);
	install_qp_ops(verbs);
	install_query_ops(verbs);
	install_region_ops(verbs);
	install_srq_ops(verbs);
	install_unsupported_ops(verbs);
	install_window_ops(verbs);
	install_xrcd_ops(verbs);
}

/* All of a context that belongs to one process. A refusal changes nothing. */
static int attach_engine(struct context *context, struct refusal *why)
{
	struct event_fd async_fd;
	struct host *host;
	int error = event_fd_open(&async_fd, why);

	if (error)
		return error;
	error = host_acquire(&host, why);
	if (error) {
		event_fd_close(&async_fd);
		return error;
	}
	if (context->host) {
		/* A forked child keeps O_NONBLOCK. */
		if (custody_holds(context->async_fd.fd, context->async_fd.fd_ticket))
			fcntl(async_fd.fd, F_SETFL, fcntl(context->async_fd.fd, F_GETFL));
		event_fd_close(&context->async_fd);
	}
	context->async_fd = async_fd;
	context->nic = host_enter(host);
	events_open(context, host);
	host_leave(host);
	context->verbs.context.async_fd = async_fd.fd;
	context->device_memory_used = 0;
	list_splice(&context->inherited_objects, &context->objects);
	/* Last, for other threads go by it. */
	context->host = host;
	return 0;
}

int context_enter(struct context *context, struct refusal *why)
{
	static pthread_mutex_t attaching = PTHREAD_MUTEX_INITIALIZER;
	struct host *seen;
	int error = 0;

	while (!error && !host_enter(seen = context->host)) {
		UNDISTURBED_SCOPE;

		pthread_mutex_lock(&attaching);
		if (context->host == seen)
			error = attach_engine(context, why);
		pthread_mutex_unlock(&attaching);
	}
	return error;
}

static int open_context(struct context *context, struct ibv_device *device, struct refusal *why)
{
	UNDISTURBED_SCOPE;
	int error;

	context->device = device_number(device);
	if (context->device == MAX_DEVICES)
		return refuse(why, ENODEV, "the device is not one from ibv_get_device_list()");
	error = context_check_verb(context, "ibv_open_device", why);
	if (error)
		return error;
	context->port = &process_ports()[context->device];
	list_init(&context->objects);
	list_init(&context->inherited_objects);
	context->command_fd = above_stdio(eventfd(0, EFD_CLOEXEC));
	if (context->command_fd < 0)
		return refuse_errno(why, "open a descriptor");
	context->command_ticket = custody_show(context->command_fd);
	fill_public_context(context, device);
	error = attach_engine(context, why);
	if (error)
		custody_close(context->command_fd);
	return error;
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct context *context = calloc(1, sizeof(*context));
	struct refusal why;
	int error = context ? open_context(context, device, &why) : refuse_out_of_memory(&why);

	if (error) {
		free(context);
		return verb_failed_null(error, &why, "ibv_open_device(%s)",
					device ? device->name : "NULL");
	}
	return &context->verbs.context;
}

EXPORT int ibv_close_device(struct ibv_context *ibv)
{
	struct context *context = to_context(ibv);
	struct refusal why;
	int error = context_check_verb(context, "ibv_close_device", &why);

	if (error) {
		verb_failed(error, &why, "ibv_close_device(%s)", ibv->device->name);
		return -1;
	}

	UNDISTURBED_SCOPE;

	if (host_enter(context->host)) {
		objects_destroy_all(&context->objects);
		events_close(context);
		host_leave(context->host);
		host_release(context->host);
	} else {
		objects_disown_all(&context->objects);
	}
	objects_disown_all(&context->inherited_objects);
	event_fd_close(&context->async_fd);
	if (custody_holds(context->command_fd, context->command_ticket))
		custody_close(context->command_fd);
	free(context);
	return 0;
}
