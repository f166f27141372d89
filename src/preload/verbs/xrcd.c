/* XRC domains. Opening the same file gives the same domain, within one process. */
#include "host/custody.h"
#include "host/system.h"
#include "preload/verbs/objects.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

struct shared_domain {
	struct xrc_domain engine;
	unsigned opens;
	struct list link; /* on file_domains, if it has a file */
	/* A forked child inherits the list, and has another engine. */
	const struct nic *nic;
	const struct port *port;
	dev_t file_device;
	ino_t file_inode;
	int pin; /* or -1 */
};

static struct list file_domains = { &file_domains, &file_domains };

static struct shared_domain *find_domain(const struct context *context, const struct stat *file)
{
	list_for_each(node, &file_domains) {
		struct shared_domain *domain = container_of(node, struct shared_domain, link);

		if (domain->nic == context->nic && domain->port == context->port &&
		    domain->file_device == file->st_dev && domain->file_inode == file->st_ino)
			return domain;
	}
	return NULL;
}

/*
 * Keeps the inode's number from going to another file, as the kernel does. Closing a mere dup()
 * would drop the program's locks on the file.
 */
static int pin_file(int fd)
{
	UNDISTURBED_SCOPE;
	char path[48];
	int pin;

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	pin = above_stdio(open(path, O_PATH | O_CLOEXEC));
	custody_hide(pin);
	return pin;
}

static struct shared_domain *create_domain(const struct context *context, int fd,
					   const struct stat *file)
{
	struct shared_domain *domain = calloc(1, sizeof(*domain));

	if (!domain)
		return NULL;
	xrc_domain_init(&domain->engine);
	list_init(&domain->link);
	domain->pin = file ? pin_file(fd) : -1;
	if (file) {
		domain->nic = context->nic;
		domain->port = context->port;
		domain->file_device = file->st_dev;
		domain->file_inode = file->st_ino;
		list_append(&file_domains, &domain->link);
	}
	return domain;
}

static int open_domain(struct verbs_xrcd *xrcd, int fd, const struct stat *status, int flags,
		       struct refusal *why)
{
	const struct stat *file = fd == -1 ? NULL : status;
	struct shared_domain *domain = file ? find_domain(xrcd->object.context, file) : NULL;

	if (domain && (flags & O_EXCL))
		return refuse(why, EINVAL, "oflags has O_EXCL, and the file has a domain");
	if (!domain && file && !(flags & O_CREAT))
		return refuse(why, EAGAIN,
			      "oflags lacks O_CREAT, and the file has no domain in this process "
			      "(processes cannot share one)");
	if (!domain)
		domain = create_domain(xrcd->object.context, fd, file);
	if (!domain)
		return refuse_out_of_memory(why);
	domain->opens++;
	xrcd->engine = &domain->engine;
	return 0;
}

static int close_domain(struct object *object, struct refusal *why)
{
	struct shared_domain *domain =
		container_of(((struct verbs_xrcd *)object)->engine, struct shared_domain, engine);

	if (!--domain->opens) {
		UNDISTURBED_SCOPE;

		if (domain->pin >= 0)
			custody_close(domain->pin);
		list_remove(&domain->link);
		free(domain);
	}
	return 0;
}

static const struct object_type xrcd_type = {
	.noun = "XRCD",
	.create_verb = "ibv_open_xrcd",
	.destroy_verb = "ibv_close_xrcd",
	.destroy = close_domain,
};

static int check_attr(const struct ibv_xrcd_init_attr *attr, struct stat *file, struct refusal *why)
{
	const uint32_t both = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;

	if ((attr->comp_mask & both) != both)
		return refuse(why, EINVAL, "comp_mask needs both FD and OFLAGS");
	if (attr->fd != -1 && fstat(attr->fd, file))
		return refuse(why, EBADF, "fd is %d, which is neither open nor -1", attr->fd);
	return check_bits("comp_mask", attr->comp_mask, both, EOPNOTSUPP, why);
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	struct verbs_xrcd *xrcd;
	struct refusal why;
	struct stat file;
	int error = check_attr(attr, &file, &why);

	if (!error) {
		xrcd = object_new(context, &xrcd_type, sizeof(*xrcd));
		error = object_create(xrcd, &why,
				      open_domain(xrcd, attr->fd, &file, attr->oflags, &why), NULL);
	}
	if (error)
		return verb_failed_null(error, &why, "ibv_open_xrcd(%s)", context->device->name);
	xrcd->ibv.context = context;
	return &xrcd->ibv;
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	return object_destroy(&to_xrcd(xrcd)->object);
}

void install_xrcd_ops(struct verbs_context *verbs)
{
	verbs->open_xrcd = open_xrcd;
	verbs->close_xrcd = close_xrcd;
}
