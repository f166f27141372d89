/* Helpers that libibverbs exports for librdmacm and others that talk to the kernel themselves. */
#include "preload/verbs/call.h"

#include <fcntl.h>
#include <infiniband/sa.h>
#include <limits.h>
#include <rdma/ib_user_sa.h>
#include <rdma/ib_user_verbs.h>
#include <stdio.h>
#include <unistd.h>

/* No installed header declares these. */
EXPORT void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *to, struct ib_uverbs_ah_attr *from);
EXPORT void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to, struct ib_uverbs_qp_attr *from);
EXPORT void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *to, struct ib_user_path_rec *from);
EXPORT void ibv_copy_path_rec_to_kern(struct ib_user_path_rec *to, struct ibv_sa_path_rec *from);
EXPORT const char *ibv_get_sysfs_path(void);
EXPORT int ibv_read_sysfs_file(const char *folder, const char *name, char *text, size_t size);
EXPORT int ibv_dontfork_range(void *address, size_t length);
EXPORT int ibv_dofork_range(void *address, size_t length);

/* The two sides name their fields alike, and differ in order and width. */
#define COPY(field) (to->field = from->field)
#define COPY_GID(field) memcpy(&to->field, &from->field, sizeof(union ibv_gid))
#define COPY_CAP(field) (to->cap.field = from->field)

void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *to, struct ib_uverbs_ah_attr *from)
{
	COPY_GID(grh.dgid);
	COPY(grh.flow_label), COPY(grh.sgid_index), COPY(grh.hop_limit), COPY(grh.traffic_class);
	COPY(dlid), COPY(sl), COPY(src_path_bits), COPY(static_rate);
	COPY(is_global), COPY(port_num);
}

void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to, struct ib_uverbs_qp_attr *from)
{
	COPY(cur_qp_state), COPY(path_mig_state), COPY(en_sqd_async_notify), COPY(sq_draining);
	COPY(qkey), COPY(rq_psn), COPY(sq_psn), COPY(dest_qp_num), COPY(qp_access_flags);
	COPY(max_rd_atomic), COPY(max_dest_rd_atomic);
	COPY(min_rnr_timer), COPY(retry_cnt), COPY(rnr_retry);
	COPY_CAP(max_send_wr), COPY_CAP(max_send_sge), COPY_CAP(max_inline_data);
	COPY_CAP(max_recv_wr), COPY_CAP(max_recv_sge);
	COPY(path_mtu), COPY(pkey_index), COPY(port_num), COPY(timeout);
	COPY(alt_pkey_index), COPY(alt_port_num), COPY(alt_timeout);
	ibv_copy_ah_attr_from_kern(&to->ah_attr, &from->ah_attr);
	ibv_copy_ah_attr_from_kern(&to->alt_ah_attr, &from->alt_ah_attr);
}

#define COPY_PATH_RECORD()                                                                         \
	(COPY_GID(dgid), COPY_GID(sgid), COPY(dlid), COPY(slid), COPY(raw_traffic),                \
	 COPY(flow_label), COPY(hop_limit), COPY(traffic_class), COPY(reversible),                 \
	 COPY(numb_path), COPY(pkey), COPY(sl), COPY(mtu_selector), COPY(mtu),                     \
	 COPY(rate_selector), COPY(rate), COPY(packet_life_time_selector), COPY(packet_life_time), \
	 COPY(preference))

void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *to, struct ib_user_path_rec *from)
{
	COPY_PATH_RECORD();
}

void ibv_copy_path_rec_to_kern(struct ib_user_path_rec *to, struct ibv_sa_path_rec *from)
{
	COPY_PATH_RECORD();
}

const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

/* The length of the text without its newline, or -1. The open() is ours, so our views show. */
int ibv_read_sysfs_file(const char *folder, const char *name, char *text, size_t size)
{
	char path[PATH_MAX];
	ssize_t length;
	int fd;

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -1;
	length = read(fd, text, size);
	close(fd);
	if (length > 0 && text[length - 1] == '\n')
		length--;
	if (length < 0 || (size_t)length == size)
		return -1;
	text[length] = '\0';
	return (int)length;
}

/* Nothing is pinned, so fork() cannot part the device from the program's pages. */

EXPORT int ibv_fork_init(void)
{
	return 0;
}

EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

int ibv_dontfork_range(void *address, size_t length)
{
	return 0;
}

int ibv_dofork_range(void *address, size_t length)
{
	return 0;
}
