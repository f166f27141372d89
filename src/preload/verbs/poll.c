/* Polling and arming completion queues, by the classic interface and the extended one. */
#include "preload/verbs/objects.h"

#include <time.h>

#define to_cq_ex(public) container_of(public, struct verbs_cq, ex)

static COLD int fail_inherited(const char *verb, const struct verbs_cq *cq)
{
	struct refusal why;

	return verb_failed(refuse_inherited(&why), &why, "%s(CQ %#x)", verb, cq->object.number);
}

static COLD int judge(const char *verb, const struct verbs_cq *cq)
{
	struct refusal why;
	int error = object_check_verb(&cq->object, verb, &why);

	return verb_result(error, &why, "%s(CQ %#x)", verb, cq->object.number);
}

static FLAT int drive_and_poll(struct ibv_cq *ibv, int most, struct ibv_wc *completions)
{
	struct verbs_cq *cq = to_cq(ibv);
	struct host *host;
	int count;

	if (unlikely(tap_may_fail_verbs()) && judge("ibv_poll_cq", cq))
		return -errno;
	host = host_enter_home(&cq->engine->nic);
	if (unlikely(!host))
		return -fail_inherited("ibv_poll_cq", cq);
	host = host_poll(host, cq->engine);
	count = cq_poll(cq->engine, most, completions);
	host_leave_quietly(host);
	return count;
}

/* NULL unless there is nothing to do but take completions. */
static struct host *enter_if_ready(struct cq *cq)
{
	struct host *host = cq_looks_ready(cq) ? host_enter_at_once(&cq->nic) : NULL;

	if (!host ||
	    likely(!nic_is_observed(cq->nic, EVENT_POLLED) && !host_is_owed_a_poll(host, cq)))
		return host;
	host_leave_at_once(host);
	return NULL;
}

static FLAT int poll_cq(struct ibv_cq *ibv, int most, struct ibv_wc *completions)
{
	struct cq *cq = to_cq(ibv)->engine;
	struct host *host = enter_if_ready(cq);

	if (!host)
		return drive_and_poll(ibv, most, completions);

	int count = cq_take(cq, most, completions);

	host_note_catch(host);
	host_leave_at_once(host);
	return count;
}

static int req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	struct verbs_cq *cq = to_cq(ibv);
	struct host *host;

	if (unlikely(tap_may_fail_verbs()) && judge("ibv_req_notify_cq", cq))
		return errno;
	host = host_enter_home(&cq->engine->nic);
	if (unlikely(!host))
		return fail_inherited("ibv_req_notify_cq", cq);
	cq_arm(cq->engine, solicited_only);
	host_expect_sleep(host);
	host_leave(host);
	return 0;
}

void install_poll_ops(struct verbs_context *verbs)
{
	verbs->context.ops.poll_cq = poll_cq;
	verbs->context.ops.req_notify_cq = req_notify_cq;
}

/* One entry at a time, since the program may stop at any. */
static int take_current(struct verbs_cq *cq)
{
	cq->timestamp = cq_next_timestamp(cq->engine);
	if (!cq_poll(cq->engine, 1, &cq->current))
		return ENOENT;
	cq->ex.wr_id = cq->current.wr_id;
	cq->ex.status = cq->current.status;
	return 0;
}

static FLAT int drive_and_take(struct verbs_cq *cq)
{
	struct host *host = host_enter_home(&cq->engine->nic);
	int error;

	if (unlikely(!host))
		return fail_inherited("ibv_start_poll", cq);
	host = host_poll(host, cq->engine);
	error = take_current(cq);
	host_leave_quietly(host);
	return error;
}

static FLAT int next_poll(struct ibv_cq_ex *ex)
{
	struct verbs_cq *cq = to_cq_ex(ex);
	struct host *host = enter_if_ready(cq->engine);

	if (!host)
		return drive_and_take(cq);

	int error = take_current(cq);

	host_note_catch(host);
	host_leave_at_once(host);
	return error;
}

static void end_poll(struct ibv_cq_ex *ex)
{
	if (to_cq_ex(ex)->needs_lock)
		lock_drop(&to_cq_ex(ex)->lock);
}

static COLD int fail_poll_attr(const struct verbs_cq *cq, const struct ibv_poll_cq_attr *attr)
{
	struct refusal why;

	return verb_failed(check_bits("comp_mask", attr->comp_mask, 0, EINVAL, &why), &why,
			   "ibv_start_poll(CQ %#x)", cq->object.number);
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	struct verbs_cq *cq = to_cq_ex(ex);
	int error;

	if (unlikely(attr && attr->comp_mask))
		return fail_poll_attr(cq, attr);
	if (unlikely(tap_may_fail_verbs()) && judge("ibv_poll_cq", cq))
		return errno;
	if (cq->needs_lock)
		lock_take(&cq->lock);
	error = next_poll(ex);
	if (error)
		end_poll(ex);
	return error;
}

#define DEFINE_READER(type, field)                     \
	static type read_##field(struct ibv_cq_ex *ex) \
	{                                              \
		return to_cq_ex(ex)->current.field;    \
	}

DEFINE_READER(enum ibv_wc_opcode, opcode)
DEFINE_READER(uint32_t, vendor_err)
DEFINE_READER(uint32_t, byte_len)
DEFINE_READER(__be32, imm_data)
DEFINE_READER(uint32_t, qp_num)
DEFINE_READER(uint32_t, src_qp)
DEFINE_READER(unsigned, wc_flags)
DEFINE_READER(uint32_t, slid)
DEFINE_READER(uint8_t, sl)
DEFINE_READER(uint8_t, dlid_path_bits)

static uint64_t read_completion_ts(struct ibv_cq_ex *ex)
{
	return to_cq_ex(ex)->timestamp;
}

static uint64_t read_completion_wallclock_ns(struct ibv_cq_ex *ex)
{
	struct timespec wall;

	clock_gettime(CLOCK_REALTIME, &wall);
	return (uint64_t)wall.tv_sec * SECOND + (uint64_t)wall.tv_nsec -
	       (host_now() - to_cq_ex(ex)->timestamp);
}

void poll_init_extended(struct verbs_cq *cq)
{
	struct ibv_cq_ex *ex = &cq->ex;

	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_poll;
	ex->read_opcode = read_opcode;
	ex->read_vendor_err = read_vendor_err;
	ex->read_byte_len = read_byte_len;
	ex->read_imm_data = read_imm_data;
	ex->read_qp_num = read_qp_num;
	ex->read_src_qp = read_src_qp;
	ex->read_wc_flags = read_wc_flags;
	ex->read_slid = read_slid;
	ex->read_sl = read_sl;
	ex->read_dlid_path_bits = read_dlid_path_bits;
	ex->read_completion_ts = read_completion_ts;
	ex->read_completion_wallclock_ns = read_completion_wallclock_ns;
}
