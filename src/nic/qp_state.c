/* The QP state machine: which transitions exist, and which attributes each takes. */
#include "nic/emit.h"
#include "nic/reliability.h"
#include "nic/request.h"
#include "nic/responder.h"
#include "nic/stale.h"

#include <string.h>

#define TO_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS)
#define RESPONDER_LIMITS (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define REQUESTER_LIMITS (IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY)
#define RELIABILITY (RESPONDER_LIMITS | REQUESTER_LIMITS | IBV_QP_TIMEOUT)
#define CONNECTION (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define MIGRATION (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
#define WHILE_SENDING \
	(IBV_QP_CUR_STATE | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER | MIGRATION)

#define STATES (IBV_QPS_ERR + 1)

/* For all types of QP at once. Each type then leaves out the attributes that it does not have. */
static const struct transition {
	bool exists;
	int required, optional, optional_if_reliable;
} transitions[STATES][STATES] = {
	[IBV_QPS_RESET][IBV_QPS_INIT] = { true, TO_INIT },
	[IBV_QPS_INIT][IBV_QPS_INIT] = { true, 0, TO_INIT },
	[IBV_QPS_INIT][IBV_QPS_RTR] = { true, CONNECTION | RESPONDER_LIMITS,
					IBV_QP_PKEY_INDEX | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS |
						IBV_QP_ALT_PATH },
	[IBV_QPS_RTR][IBV_QPS_RTS] = { true, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | REQUESTER_LIMITS,
				       WHILE_SENDING },
	[IBV_QPS_RTS][IBV_QPS_RTS] = { true, 0, WHILE_SENDING },
	[IBV_QPS_RTS][IBV_QPS_SQD] = { true, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY },
	[IBV_QPS_SQD][IBV_QPS_RTS] = { true, 0, WHILE_SENDING },
	[IBV_QPS_SQD][IBV_QPS_SQD] = { true, 0,
				       IBV_QP_PKEY_INDEX | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS |
					       IBV_QP_AV | MIGRATION | RELIABILITY,
				       IBV_QP_PORT },
	[IBV_QPS_SQE][IBV_QPS_RTS] = { true, 0,
				       IBV_QP_CUR_STATE | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS },
};

static const struct transition *find_transition(enum ibv_qp_state from, enum ibv_qp_state to)
{
	static const struct transition always = { true };

	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
		return &always;
	return &transitions[from][to];
}

static const int foreign_attributes[] = {
	[TRANSPORT_RC] = IBV_QP_QKEY,
	[TRANSPORT_XRC] = IBV_QP_QKEY,
	[TRANSPORT_UC] = IBV_QP_QKEY | RELIABILITY,
	[TRANSPORT_UD] = IBV_QP_ACCESS_FLAGS | CONNECTION | MIGRATION | RELIABILITY,
};

/* Each half of XRC passes over the other's attributes. */
static int ignored_attributes(enum ibv_qp_type type)
{
	if (type == IBV_QPT_XRC_SEND)
		return RESPONDER_LIMITS;
	return type == IBV_QPT_XRC_RECV ? REQUESTER_LIMITS : 0;
}

#define FIELD(bit, field, ...)                                                   \
	{                                                                        \
		bit, #bit, #field, offsetof(struct ibv_qp_attr, field),          \
			sizeof(((struct ibv_qp_attr *)NULL)->field), __VA_ARGS__ \
	}

/* Where each attribute lives, and the range of those that have a fixed one. */
static const struct attribute {
	int bit;
	const char *bit_name, *field_name;
	size_t offset, size;
	bool is_checked;
	uint32_t least, most;
} attributes[] = {
	FIELD(IBV_QP_CUR_STATE, cur_qp_state, false),
	FIELD(IBV_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify, false),
	FIELD(IBV_QP_ACCESS_FLAGS, qp_access_flags, false),
	FIELD(IBV_QP_PKEY_INDEX, pkey_index, true, 0, 0),
	FIELD(IBV_QP_PORT, port_num, true, PORT_NUMBER, PORT_NUMBER),
	FIELD(IBV_QP_QKEY, qkey, false),
	FIELD(IBV_QP_AV, ah_attr, false),
	FIELD(IBV_QP_PATH_MTU, path_mtu, true, IBV_MTU_256, IBV_MTU_4096),
	FIELD(IBV_QP_TIMEOUT, timeout, true, 0, 31),
	FIELD(IBV_QP_RETRY_CNT, retry_cnt, true, 0, 7),
	FIELD(IBV_QP_RNR_RETRY, rnr_retry, true, 0, 7),
	FIELD(IBV_QP_RQ_PSN, rq_psn, false),
	FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, false),
	FIELD(IBV_QP_ALT_PATH, alt_ah_attr, false),
	FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer, true, 0, 31),
	FIELD(IBV_QP_SQ_PSN, sq_psn, false),
	FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, false),
	FIELD(IBV_QP_PATH_MIG_STATE, path_mig_state, true, IBV_MIG_MIGRATED, IBV_MIG_ARMED),
	FIELD(IBV_QP_CAP, cap, false),
	FIELD(IBV_QP_DEST_QPN, dest_qp_num, true, 0, QPN_MASK),
	FIELD(IBV_QP_RATE_LIMIT, rate_limit, false),
};

COLD const char *qp_state_name(enum ibv_qp_state state)
{
	static const char *const names[STATES] = { "RESET", "INIT", "RTR", "RTS",
						   "SQD",   "SQE",  "ERR" };

	return (unsigned)state < STATES ? names[state] : "an unknown state";
}

COLD const char *qp_type_name(enum ibv_qp_type type)
{
	static const char *const names[] = {
		[IBV_QPT_RC] = "RC",
		[IBV_QPT_UC] = "UC",
		[IBV_QPT_UD] = "UD",
		[IBV_QPT_RAW_PACKET] = "RAW_PACKET",
		[IBV_QPT_XRC_SEND] = "XRC_SEND",
		[IBV_QPT_XRC_RECV] = "XRC_RECV",
	};

	return type < ARRAY_SIZE(names) && names[type] ? names[type] : "unknown type";
}

/* The name of one of the bits. */
static const char *name_in(int mask)
{
	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
		if (mask & attributes[i].bit)
			return attributes[i].bit_name;
	}
	return "an unknown bit";
}

static int check_mask(const struct qp *qp, enum ibv_qp_state to, int mask, struct refusal *why)
{
	if ((unsigned)to >= STATES)
		return refuse(why, EINVAL, "qp_state %d is not a state", to);

	const struct transition *transition = find_transition(qp->state, to);
	int present = ~(foreign_attributes[qp->transport] | ignored_attributes(qp->type));
	int required = transition->required & present;
	int allowed = IBV_QP_STATE | required | (transition->optional & present);

	if (transport_is_reliable(qp->transport))
		allowed |= transition->optional_if_reliable;
	if (!transition->exists)
		return refuse(why, EINVAL, "a QP cannot go from %s to %s", qp_state_name(qp->state),
			      qp_state_name(to));
	if (required & ~mask)
		return refuse(why, EINVAL, "attr_mask lacks %s", name_in(required & ~mask));
	if (mask & ~allowed)
		return refuse(
			why, EINVAL,
			"attr_mask has %s, which this transition does not take for this type of QP",
			name_in(mask & ~allowed));
	return 0;
}

static uint32_t value_of(const struct attribute *attribute, const struct ibv_qp_attr *attr)
{
	const void *field = (const char *)attr + attribute->offset;

	if (attribute->size == sizeof(uint8_t))
		return *(const uint8_t *)field;
	return attribute->size == sizeof(uint16_t) ? *(const uint16_t *)field :
						     *(const uint32_t *)field;
}

static int check_values(const struct qp *qp, const struct ibv_qp_attr *attr, int mask,
			struct refusal *why)
{
	uint32_t most_reads = qp->nic->config.limits.max_rd_atomic;

	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
		const struct attribute *attribute = &attributes[i];

		if (!(mask & attribute->bit) || !attribute->is_checked)
			continue;

		uint32_t value = value_of(attribute, attr);

		if (value != attribute->least && attribute->least == attribute->most)
			return refuse(why, EINVAL, "%s is %u, and must be %u",
				      attribute->field_name, value, attribute->least);
		if (value < attribute->least || value > attribute->most)
			return refuse(why, EINVAL, "%s is %u, and must be from %u to %u",
				      attribute->field_name, value, attribute->least,
				      attribute->most);
	}
	if ((mask & IBV_QP_CUR_STATE) && attr->cur_qp_state != qp->state)
		return refuse(why, EINVAL, "cur_qp_state is %s, and the QP is in %s",
			      qp_state_name(attr->cur_qp_state), qp_state_name(qp->state));
	if ((mask & IBV_QP_PATH_MTU) && attr->path_mtu > qp->port->mtu)
		return refuse(why, EINVAL, "path_mtu is above the port's MTU of %u",
			      1U << mtu_shift_of(qp->port->mtu));
	if ((mask & IBV_QP_MAX_QP_RD_ATOMIC) && attr->max_rd_atomic > most_reads)
		return refuse(why, EINVAL, "max_rd_atomic is %u, and the device's limit is %u",
			      attr->max_rd_atomic, most_reads);
	if ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) && attr->max_dest_rd_atomic > most_reads)
		return refuse(why, EINVAL, "max_dest_rd_atomic is %u, and the device's limit is %u",
			      attr->max_dest_rd_atomic, most_reads);
	if ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) && qp->responder.replies_owed)
		return refuse(why, EBUSY,
			      "max_dest_rd_atomic cannot change while READs are answered");
	return 0;
}

static void set_attributes(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	struct requester *requester = &qp->requester;

	if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
		responder_forget_replies(qp);
	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
		if (mask & attributes[i].bit)
			memcpy((char *)&qp->attr + attributes[i].offset,
			       (const char *)attr + attributes[i].offset, attributes[i].size);
	}
	if (mask & IBV_QP_ALT_PATH) {
		qp->attr.alt_pkey_index = attr->alt_pkey_index;
		qp->attr.alt_port_num = attr->alt_port_num;
		qp->attr.alt_timeout = attr->alt_timeout;
	}
	if (mask & IBV_QP_PATH_MTU)
		qp->mtu_shift = mtu_shift_of(attr->path_mtu);
	if (mask & IBV_QP_RQ_PSN)
		responder_set_sequence(qp, attr->rq_psn);
	if (mask & IBV_QP_SQ_PSN) {
		requester->unacked_psn = attr->sq_psn;
		requester->next_psn = attr->sq_psn;
		requester->new_psn = attr->sq_psn;
		stale_begin_life(qp);
	}
	if (mask & (IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY))
		reliability_reload(qp);
}

static void enter(struct qp *qp, enum ibv_qp_state state, int mask)
{
	enum ibv_qp_state from = qp->state;

	if (state == IBV_QPS_ERR) {
		qp_enter_error(qp);
		return;
	}
	emit_activity(qp->nic, EVENT_QP_CHANGING, .qp = qp, .state = state);
	if (state == IBV_QPS_RESET) {
		qp_reset(qp);
		return;
	}
	qp->state = state;
	if (state == IBV_QPS_SQD && from == IBV_QPS_RTS) {
		if (!(mask & IBV_QP_EN_SQD_ASYNC_NOTIFY))
			qp->attr.en_sqd_async_notify = 0;
		qp->requester.is_draining = true;
		reliability_check_drained(qp);
	} else if (state == IBV_QPS_RTS && from == IBV_QPS_SQD) {
		qp->requester.is_draining = false;
		schedule(qp);
	} else if (from == IBV_QPS_SQE) {
		qp->has_reported_error = false;
	}
	responder_update_gate(qp);
}

int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask, struct refusal *why)
{
	enum ibv_qp_state state = mask & IBV_QP_STATE ? attr->qp_state : qp->state;
	struct nic *nic = qp->nic;
	struct path path = qp->path;

	mask &= ~ignored_attributes(qp->type);

	int error = check_mask(qp, state, mask, why);

	if (!error && state == IBV_QPS_SQD && qp->requester.is_draining)
		error = refuse(why, EINVAL, "the send queue has not drained yet");
	if (!error)
		error = check_values(qp, attr, mask, why);
	if (!error && (mask & IBV_QP_AV))
		error = port_resolve_path(nic, qp->port, "ah_attr", &attr->ah_attr, &path, why);
	if (error)
		return error;

	qp->path = path;
	set_attributes(qp, attr, mask);
	if ((mask & IBV_QP_AV) && nic->config.ops.connect)
		nic->config.ops.connect(nic, qp);
	request_prepare(qp);
	enter(qp, state, mask);
	return 0;
}

void qp_query(const struct qp *qp, struct ibv_qp_attr *attr)
{
	*attr = qp->attr;
	attr->qp_state = qp->state;
	attr->cur_qp_state = qp->state;
	attr->sq_psn = qp->requester.new_psn & PSN_MASK;
	attr->rq_psn = sequence_psn(responder_sequence(qp));
	attr->sq_draining = qp->requester.is_draining;
	if (qp->transport == TRANSPORT_UD)
		attr->path_mtu = qp->port->mtu;
}
