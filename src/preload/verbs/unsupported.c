/* The verbs that this device does not have. Each answers EOPNOTSUPP and names what is missing. */
#include "preload/verbs/context.h"

#define COUNTERS "completion counters"
#define DMA_BUF "dma-buf"
#define DMA_HANDLES "DMA handles"
#define FLOWS "flow steering"
#define IMPORTS "sharing objects between processes"
#define WORK_QUEUES "receive-side scaling"

static COLD int unsupported(const char *verb, const char *feature)
{
	struct refusal why;

	return verb_failed(refuse(&why, EOPNOTSUPP, "the device has no support for %s", feature),
			   &why, "%s()", verb);
}

/*
 * One line defines a verb, by how it reports failure. None reads its arguments, so none declares
 * them, and the headers of any release will do.
 */
#define DEFINE(type, verb, feature, failure)           \
	type unsupported_##verb(void) EXPORT_AS(verb); \
	type unsupported_##verb(void)                  \
	{                                              \
		unsupported(#verb, feature);           \
		return failure;                        \
	}
#define GIVES_ERRNO(verb, feature) DEFINE(int, verb, feature, EOPNOTSUPP)
#define GIVES_MINUS_ONE(verb, feature) DEFINE(int, verb, feature, -1)
#define GIVES_NULL(verb, feature) DEFINE(void *, verb, feature, NULL)
#define GIVES_NOTHING(verb, feature) DEFINE(void, verb, feature, )

GIVES_NULL(ibv_import_device, IMPORTS)
GIVES_NULL(ibv_import_pd, IMPORTS)
GIVES_NULL(ibv_import_mr, IMPORTS)
GIVES_NULL(ibv_import_dm, IMPORTS)
GIVES_NOTHING(ibv_unimport_pd, IMPORTS)
GIVES_NOTHING(ibv_unimport_mr, IMPORTS)
GIVES_NOTHING(ibv_unimport_dm, IMPORTS)
GIVES_MINUS_ONE(ibv_dm_export_dmabuf_fd, DMA_BUF)
GIVES_NULL(ibv_alloc_dmah, DMA_HANDLES)
GIVES_ERRNO(ibv_dealloc_dmah, DMA_HANDLES)
GIVES_NULL(ibv_create_comp_cntr, COUNTERS)
GIVES_ERRNO(ibv_destroy_comp_cntr, COUNTERS)
GIVES_ERRNO(ibv_set_comp_cntr, COUNTERS)
GIVES_ERRNO(ibv_set_err_comp_cntr, COUNTERS)
GIVES_ERRNO(ibv_inc_comp_cntr, COUNTERS)
GIVES_ERRNO(ibv_inc_err_comp_cntr, COUNTERS)
GIVES_ERRNO(ibv_read_comp_cntr, COUNTERS)
GIVES_ERRNO(ibv_read_err_comp_cntr, COUNTERS)
GIVES_ERRNO(ibv_qp_attach_comp_cntr, COUNTERS)
GIVES_MINUS_ONE(ibv_resolve_eth_l2_from_gid, "Ethernet addresses")
GIVES_NOTHING(ibv_register_driver, "providers")

/* Without a descriptor, it is only the way that UCX and NCCL ask whether there is dma-buf. */
EXPORT struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
					uint64_t iova, int fd, int access)
{
	errno = fd < 0 ? EOPNOTSUPP : unsupported("ibv_reg_dmabuf_mr", DMA_BUF);
	return NULL;
}

/* These two are silent: librdmacm asks on every connection, and is content with this answer. */
EXPORT int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	return errno = EOPNOTSUPP;
}

EXPORT int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	return errno = EOPNOTSUPP;
}

/* The header would refuse these itself if they were NULL, but without a word. */

static struct ibv_flow *create_flow(struct ibv_qp *qp, struct ibv_flow_attr *attr)
{
	return unsupported("ibv_create_flow", FLOWS), NULL;
}

static struct ibv_flow_action *create_flow_action(struct ibv_context *context,
						  struct ibv_flow_action_esp_attr *attr)
{
	return unsupported("ibv_create_flow_action_esp", FLOWS), NULL;
}

static struct ibv_counters *create_counters(struct ibv_context *context,
					    struct ibv_counters_init_attr *attr)
{
	return unsupported("ibv_create_counters", FLOWS), NULL;
}

static struct ibv_wq *create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
	return unsupported("ibv_create_wq", WORK_QUEUES), NULL;
}

static struct ibv_rwq_ind_table *create_rwq_ind_table(struct ibv_context *context,
						      struct ibv_rwq_ind_table_init_attr *attr)
{
	return unsupported("ibv_create_rwq_ind_table", WORK_QUEUES), NULL;
}

static int modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
	return unsupported("ibv_modify_cq", "CQ moderation");
}

static int modify_qp_rate_limit(struct ibv_qp *qp, struct ibv_qp_rate_limit_attr *attr)
{
	return unsupported("ibv_modify_qp_rate_limit", "packet pacing");
}

static int post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad_wr)
{
	*bad_wr = wr;
	return unsupported("ibv_post_srq_ops", "tag matching");
}

void install_unsupported_ops(struct verbs_context *verbs)
{
	verbs->ibv_create_flow = create_flow;
	verbs->create_flow_action_esp = create_flow_action;
	verbs->create_counters = create_counters;
	verbs->create_wq = create_wq;
	verbs->create_rwq_ind_table = create_rwq_ind_table;
	verbs->modify_cq = modify_cq;
	verbs->modify_qp_rate_limit = modify_qp_rate_limit;
	verbs->post_srq_ops = post_srq_ops;
}
