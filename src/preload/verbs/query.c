/* What a device says of itself. None of it needs the engine, so a forked child may ask too. */
#include "host/ports.h"
#include "preload/verbs/context.h"

#include <endian.h>
#include <limits.h>
#include <unistd.h>

/* Capabilities that older headers do not name. */
#define ODP_SUPPORT_FLUSH (1U << 6)
#define ODP_SUPPORT_ATOMIC_WRITE (1U << 7)

#define ODP_UD (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV)
#define ODP_UC (ODP_UD | IBV_ODP_SUPPORT_WRITE)
#define ODP_RC                                                                        \
	(ODP_UC | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC | ODP_SUPPORT_FLUSH | \
	 ODP_SUPPORT_ATOMIC_WRITE)

#define DEVICE_CAPABILITIES                                                                     \
	(IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN | \
	 IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |        \
	 IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_XRC)

/* The private enum ibv_gid_type_sysfs, which ibv_devinfo and pyverbs use. */
enum sysfs_gid_type {
	SYSFS_GID_IB_OR_ROCE_V1,
	SYSFS_GID_ROCE_V2,
};

int query_oldest_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
	EXPORT_AS(ibv_query_port);
int query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
	EXPORT_AS(ibv_query_port_speed);
int query_gid_type(struct ibv_context *context, uint8_t port, unsigned index,
		   enum sysfs_gid_type *type) EXPORT_AS(ibv_query_gid_type);
int query_counter_caps(struct ibv_context *context, void *caps, size_t size)
	EXPORT_AS(_ibv_query_comp_cntr_caps);

static int check_rules(const char *verb, struct ibv_context *context)
{
	struct refusal why;
	int error = context_check_verb(to_context(context), verb, &why);

	return verb_result(error, &why, "%s(%s)", verb, context->device->name);
}

EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const struct nic_limits *limits = &process_settings()->limits;
	__be64 guid = device_guid(to_context(context)->device);
	int error = check_rules("ibv_query_device", context);

	if (error)
		return error;
	*attr = (struct ibv_device_attr){
		.fw_ver = DEVICE_FIRMWARE,
		.node_guid = guid,
		.sys_image_guid = guid,
		.max_mr_size = UINT64_MAX,
		.page_size_cap = -(uint64_t)getpagesize(),
		.vendor_id = DEVICE_VENDOR_ID,
		.vendor_part_id = DEVICE_PART_ID,
		.device_cap_flags = DEVICE_CAPABILITIES,
		.max_qp = (int)limits->max_qp,
		.max_qp_wr = (int)limits->max_qp_wr,
		.max_sge = (int)limits->max_sge,
		.max_sge_rd = (int)limits->max_sge,
		.max_cq = (int)limits->max_cq,
		.max_cqe = (int)limits->max_cqe,
		.max_mr = (int)limits->max_mr,
		.max_mw = (int)limits->max_mr,
		.max_pd = (int)limits->max_pd,
		.max_qp_rd_atom = (int)limits->max_rd_atomic,
		.max_qp_init_rd_atom = (int)limits->max_rd_atomic,
		.max_res_rd_atom = (int)(limits->max_qp * limits->max_rd_atomic),
		.atomic_cap = IBV_ATOMIC_GLOB,
		.max_mcast_grp = NIC_MAX_MULTICAST_GROUPS,
		.max_mcast_qp_attach = NIC_MAX_MULTICAST_MEMBERS,
		.max_total_mcast_qp_attach = NIC_MAX_MULTICAST_GROUPS * NIC_MAX_MULTICAST_MEMBERS,
		.max_ah = INT_MAX,
		.max_srq = (int)limits->max_srq,
		.max_srq_wr = (int)limits->max_srq_wr,
		.max_srq_sge = (int)limits->max_sge,
		.max_pkeys = 1,
		.local_ca_ack_delay = 16,
		.phys_port_cnt = 1,
	};
	return 0;
}

static int query_device_ex(struct ibv_context *context,
			   const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	struct ibv_device_attr_ex ours = {
		.odp_caps.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
		.odp_caps.per_transport_caps = { ODP_RC, ODP_UC, ODP_UD },
		.xrc_odp_caps = ODP_RC,
		.completion_timestamp_mask = UINT64_MAX,
		.hca_core_clock = MILLISECOND, /* in kHz: a tick is a nanosecond */
		.device_cap_flags_ex = DEVICE_CAPABILITIES,
		.max_dm_size = DEVICE_MEMORY_SIZE,
		.phys_port_cnt_ex = 1,
	};

	int error = ibv_query_device(context, &ours.orig_attr);

	if (!error)
		copy_out(attr, size, &ours, sizeof(ours));
	return error;
}

/* There are no completion counters. */
int query_counter_caps(struct ibv_context *context, void *caps, size_t size)
{
	memset(caps, 0, size);
	return 0;
}

/* As a ConnectX does, this gives the whole count of ticks in tv_nsec. */
static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	struct refusal why;
	int error =
		check_bits("comp_mask", values->comp_mask, IBV_VALUES_MASK_RAW_CLOCK, EINVAL, &why);

	if (!error && values->comp_mask)
		values->raw_clock = (struct timespec){ .tv_nsec = (long)host_now() };
	return verb_result(error, &why, "ibv_query_rt_values_ex(%s)", context->device->name);
}

static int check_port(const char *verb, struct ibv_context *context, uint32_t port)
{
	struct refusal why;

	if (port == PORT_NUMBER)
		return check_rules(verb, context);
	return verb_failed(refuse(&why, EINVAL, "the device has one port, whose number is 1"), &why,
			   "%s(%s, port %u)", verb, context->device->name, port);
}

static int check_index(const char *verb, struct ibv_context *context, uint32_t port, int index,
		       int table_length)
{
	struct refusal why;
	int error = check_port(verb, context, port);

	if (error || (index >= 0 && index < table_length))
		return error;
	return verb_failed(refuse(&why, EINVAL, "the table's last index is %d", table_length - 1),
			   &why, "%s(%s, index %d)", verb, context->device->name, index);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
		      size_t size)
{
	struct ibv_port_attr ours;
	int error = check_port("ibv_query_port", context, port);

	if (error)
		return error;
	device_query_port(to_context(context)->device, &ours);
	copy_out(attr, size, &ours, sizeof(ours));
	return 0;
}

int query_oldest_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
	return query_port(context, port, (struct ibv_port_attr *)attr,
			  offsetof(struct ibv_port_attr, port_cap_flags2));
}

int query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
	int error = check_port("ibv_query_port_speed", context, port);

	if (!error)
		*speed = 1000; /* in units of 100 Mb/s */
	return error;
}

/* An entry of the table, which may be empty, or NULL once it has said why not. */
static const struct gid_entry *find_gid(const char *verb, struct ibv_context *context,
					uint32_t port, int index)
{
	struct ibv_port_attr attr;

	device_query_port(to_context(context)->device, &attr);
	if (check_index(verb, context, port, index, attr.gid_tbl_len))
		return NULL;
	return port_gid(to_context(context)->port, index);
}

EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	const struct gid_entry *entry = find_gid("ibv_query_gid", context, port, index);

	if (!entry)
		return -1;
	*gid = entry->gid;
	return 0;
}

int query_gid_type(struct ibv_context *context, uint8_t port, unsigned index,
		   enum sysfs_gid_type *type)
{
	const struct gid_entry *entry = find_gid("ibv_query_gid_type", context, port, (int)index);

	if (!entry)
		return -1;
	*type = entry->type == IBV_GID_TYPE_ROCE_V2 ? SYSFS_GID_ROCE_V2 : SYSFS_GID_IB_OR_ROCE_V1;
	return 0;
}

static void copy_gid_out(void *to, size_t size, const struct port *port, uint32_t index)
{
	struct ibv_gid_entry entry = {
		.gid = port->gids[index].gid,
		.gid_index = index,
		.port_num = PORT_NUMBER,
		.gid_type = port->gids[index].type,
		.ndev_ifindex = port->gids[index].ifindex,
	};

	copy_out(to, size, &entry, sizeof(entry));
}

EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_number, uint32_t index,
			     struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	const struct port *port = to_context(context)->port;
	struct refusal why;

	if (check_bits("flags", flags, 0, EINVAL, &why))
		return verb_failed(EINVAL, &why, "ibv_query_gid_ex(%s)", context->device->name);
	if (!find_gid("ibv_query_gid_ex", context, port_number, (int)index))
		return errno;
	/* An answer rather than a failure: programs walk the whole table. */
	if (gid_is_empty(&port_gid(port, index)->gid))
		return errno = ENODATA;
	copy_gid_out(entry, entry_size, port, index);
	return 0;
}

EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
				    size_t room, uint32_t flags, size_t entry_size)
{
	const struct port *port = to_context(context)->port;
	struct refusal why;
	int error = check_bits("flags", flags, 0, EINVAL, &why);
	size_t count = 0;

	for (unsigned i = 0; i < port->gid_count && !error; i++) {
		if (gid_is_empty(&port_gid(port, i)->gid))
			continue;
		if (count == room)
			error = refuse(&why, EINVAL,
				       "max_entries is %zu, but the table has more GIDs", room);
		else
			copy_gid_out((char *)entries + count++ * entry_size, entry_size, port, i);
	}
	if (error)
		return -verb_failed(error, &why, "ibv_query_gid_table(%s)", context->device->name);
	return (ssize_t)count;
}

EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	if (check_index("ibv_query_pkey", context, port, index, 1))
		return -1;
	*pkey = htobe16(DEFAULT_PKEY);
	return 0;
}

EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
	struct refusal why;

	if (check_port("ibv_get_pkey_index", context, port))
		return -1;
	if (be16toh(pkey) == DEFAULT_PKEY)
		return 0;
	verb_failed(refuse(&why, ENOENT, "the only P_Key is %#x", DEFAULT_PKEY), &why,
		    "ibv_get_pkey_index(%s, %#x)", context->device->name, be16toh(pkey));
	return -1;
}

void install_query_ops(struct verbs_context *verbs)
{
	verbs->context.ops._compat_query_device = ibv_query_device;
	verbs->context.ops._compat_query_port = query_oldest_port;
	verbs->query_device_ex = query_device_ex;
	verbs->query_port = query_port;
	verbs->query_rt_values = query_rt_values;
}
