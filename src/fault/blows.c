/* Faults that are not about one packet or request: of QPs, queues, ports and devices. */
#include "fault/match.h"

static uint32_t ports_held_by(const struct injector *injector, enum action action)
{
	uint32_t ports = 0;

	list_for_each(node, &injector->rules) {
		if (active_rule_at(node)->rule.action == action)
			ports |= active_rule_at(node)->held_ports;
	}
	return ports;
}

uint32_t injector_downed_ports(const struct injector *injector)
{
	return injector->dead_devices | ports_held_by(injector, ACTION_PORT_DOWN);
}

static bool is_kept_down(const struct injector *injector, unsigned device)
{
	return injector_downed_ports(injector) & 1U << device;
}

static void raise_event(struct injector *injector, unsigned device, enum ibv_event_type type)
{
	if (injector->ops->port_event)
		injector->ops->port_event(injector, device, type);
}

static void set_port(struct injector *injector, unsigned device, bool is_down)
{
	struct port *port = &injector->ports[device];

	if ((port->state == IBV_PORT_DOWN) == is_down)
		return;
	port->state = is_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
	raise_event(injector, device, is_down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
}

static void hold_port(struct injector *injector, struct active_rule *active, unsigned device)
{
	active->held_ports |= 1U << device;
	active->up_at = time_after(injector->ops->now(injector), active->rule.duration);
	injector_wake_by(injector, active->up_at);
}

static void take_port_down(struct injector *injector, struct active_rule *active, unsigned device)
{
	/* One whose interface is down is not ours to bring up. */
	if (injector->ports[device].state == IBV_PORT_DOWN && !is_kept_down(injector, device))
		return;
	hold_port(injector, active, device);
	set_port(injector, device, true);
}

static void change_gids(struct injector *injector, unsigned device)
{
	injector->ports[device].has_lost_gids =
		ports_held_by(injector, ACTION_GID_CHANGE) & 1U << device;
	raise_event(injector, device, IBV_EVENT_GID_CHANGE);
}

static void take_gids(struct injector *injector, struct active_rule *active, unsigned device)
{
	if (active->rule.duration)
		hold_port(injector, active, device);
	change_gids(injector, device);
}

void blow_restore_ports(struct injector *injector, struct active_rule *active)
{
	uint32_t ports = active->held_ports;

	active->held_ports = 0;
	active->up_at = NEVER;
	for (; ports; ports &= ports - 1) {
		unsigned device = __builtin_ctz(ports);

		if (active->rule.action == ACTION_GID_CHANGE)
			change_gids(injector, device);
		else if (!is_kept_down(injector, device))
			set_port(injector, device, false);
	}
}

static void kill_device(struct injector *injector, unsigned device)
{
	if (injector->dead_devices & 1U << device)
		return;
	injector->dead_devices |= 1U << device;
	raise_event(injector, device, IBV_EVENT_DEVICE_FATAL);
	injector->ports[device].state = IBV_PORT_DOWN;
	nic_fail_device(injector->nic, &injector->ports[device]);
}

static void release(struct injector *injector)
{
	packets_release(injector, NULL);
	list_for_each(node, &injector->rules) {
		struct active_rule *active = active_rule_at(node);

		active->is_dormant |= active->rule.action == ACTION_HOLD && active->firings;
	}
}

/* The one that the packet's work would complete on. */
static struct cq *cq_of(const struct occasion *occasion)
{
	const struct qp *qp = occasion->qp;
	bool is_responder =
		occasion->stream == STREAM_REQUESTS_IN || occasion->stream == STREAM_RESPONSES_OUT;

	return (is_responder && qp->receive_cq) || !qp->send_cq ? qp->receive_cq : qp->send_cq;
}

void blow_strike(struct injector *injector, struct active_rule *active,
		 const struct occasion *occasion)
{
	enum action action = active->rule.action;
	struct qp *qp = occasion->qp;

	if (qp && action == ACTION_QP_ERROR)
		nic_fail_qp(qp);
	else if (qp && action == ACTION_CQ_ERROR)
		nic_fail_cq(cq_of(occasion));
	else if (qp && action == ACTION_SRQ_ERROR)
		nic_fail_srq(qp->srq);
	else if (action == ACTION_PORT_DOWN)
		take_port_down(injector, active, occasion->device);
	else if (action == ACTION_GID_CHANGE)
		take_gids(injector, active, occasion->device);
	else if (action == ACTION_ADDR_CHANGE)
		raise_event(injector, occasion->device, PORT_EVENT_FAILOVER);
	else if (action == ACTION_DEVICE_FATAL)
		kill_device(injector, occasion->device);
	else if (action == ACTION_RELEASE)
		release(injector);
}

static void strike_if_aimed(struct injector *injector, struct active_rule *active, struct qp *qp,
			    unsigned device)
{
	struct occasion occasion = {
		.site = SITE_CLOCK,
		.traffic = TRAFFIC_REQUESTS,
		.directions = DIRECTION_BOTH,
		.device = device,
		.psn = NO_PSN,
	};

	if (qp)
		occasion_set_qp(&occasion, qp);
	if (active->firings < active->rule.count && rule_aims_at(injector, active, &occasion)) {
		rule_fire(injector, active, &occasion);
		blow_strike(injector, active, &occasion);
	}
}

static void strike_now(struct injector *injector, struct active_rule *active)
{
	struct rule *rule = &active->rule;
	struct nic *nic = injector->nic;

	if (rule->action == ACTION_RELEASE) {
		if (!list_is_empty(&injector->held))
			strike_if_aimed(injector, active, NULL,
					active->device == ANY_DEVICE ? 0 : active->device);
	} else if (action_is_about_qps(rule->action)) {
		for_each_qp(qp, nic) {
			if (qp->state != IBV_QPS_RESET && qp->state != IBV_QPS_ERR)
				strike_if_aimed(injector, active, qp, ANY_DEVICE);
		}
		/* The QP that it is for has yet to be made. Its first packet will do. */
		if (!active->firings) {
			rule->site = SITE_PACKET;
			rule->directions = DIRECTION_BOTH;
			rule->count = rule->keys & RULE_COUNT ? rule->count : 1;
		}
	} else {
		for (unsigned device = 0; device < nic->config.port_count; device++)
			strike_if_aimed(injector, active, NULL, device);
	}
}

void blows_expire(struct injector *injector, uint64_t now)
{
	list_for_each(node, &injector->rules) {
		struct active_rule *active = active_rule_at(node);

		if (active->up_at <= now)
			blow_restore_ports(injector, active);
		if (active->is_timed && !active->is_dormant && active->starts_at <= now) {
			active->is_timed = false;
			strike_now(injector, active);
		}
		injector_wake_by(injector, active->is_timed && !active->is_dormant ?
						   active->starts_at :
						   active->up_at);
	}
}
