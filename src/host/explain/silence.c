/* Why a peer does not answer, which is all that status 12 says; or why it answers "not ready". */
#include "host/explain/parts.h"
#include "host/ports.h"

#include <string.h>

static void say_no_owner(struct sentence *sentence, const struct qp_owner *owner, uint32_t qpn)
{
	char fabric[FABRIC_NAME_MAX + 1];

	if (owner->fate == OWNER_UNKNOWN) {
		say(sentence, "no living process of this fabric owns QP %#x", qpn);
		if (local_find_other_fabric(qpn, fabric))
			say(sentence, "; one on the fabric '%s' may", fabric);
		return;
	}
	say(sentence, "QP %#x was", qpn);
	say_where(sentence, owner);
	say(sentence, ", which has %s",
	    owner->fate == OWNER_HAS_CLOSED ? "closed its device" : "exited or been killed");
}

void say_no_route(struct sentence *sentence, struct nic *nic, uint32_t qpn, const struct path *path)
{
	struct qp_owner owner = owner_of(&host_of(nic)->link, qpn);

	if (path->is_local) {
		say_no_owner(sentence, &owner, qpn);
		return;
	}
	if (path->is_roce)
		say(sentence, "GID %s is not on this host", gid_text(&path->destination).text);
	else
		say(sentence, "no port has LID %u", path->destination_lid);
	if (owner.home) {
		say(sentence, ", though QP %#x is", qpn);
		say_where(sentence, &owner);
		say(sentence, ", so ah_attr has the wrong address");
	} else if (path->is_roce) {
		say(sentence, ", and nothing leaves it without --net");
	}
}

static void say_error_state(struct sentence *sentence, const struct qp_owner *owner, uint32_t qpn,
			    uint8_t traits)
{
	struct sentence notice = { 0 };

	say(sentence, " is in ERR");
	if (!(traits & TRAIT_HAS_FAILED))
		say(sentence, ", where its program put it with ibv_modify_qp or rdma_disconnect");
	else if (cause_is_error(notice_read(owner, qpn, &notice)))
		say(sentence, ", since %s", notice.text);
}

/* What follows the peer's name. False if there is nothing wrong with it. */
static bool say_peer_state(struct sentence *sentence, const struct qp *qp,
			   const struct qp_owner *owner, const struct responder_view *peer)
{
	const struct requester *requester = &qp->requester;
	uint32_t expected = sequence_psn(peer->sequence), peer_qpn = peer->peer_qpn;
	enum ibv_qp_state state = peer->state;
	uint8_t traits = peer->traits;

	if (!(traits & TRAIT_EXISTS))
		say(sentence, " does not exist%s", peer->incarnation ? " any more" : "");
	else if (state == IBV_QPS_RESET || state == IBV_QPS_INIT)
		say(sentence, " is in %s, and answers nothing before RTR", qp_state_name(state));
	else if (state == IBV_QPS_ERR)
		say_error_state(sentence, owner, qp->attr.dest_qp_num, traits);
	else if ((traits & TRAIT_TRANSPORT) != qp->transport)
		say(sentence, " is of type %s, not %s", transport_name(traits & TRAIT_TRANSPORT),
		    transport_name(qp->transport));
	else if (peer_qpn != qp->qpn)
		say(sentence, " is connected to QP %#x, not to this one", peer_qpn);
	else if (traits & TRAIT_ANSWERS_AFAR)
		say(sentence,
		    " answers to an address that is not this host's: its ah_attr is wrong");
	else if (((expected - requester->unacked_psn) & PSN_MASK) >
		 requester->new_psn - requester->unacked_psn)
		say(sentence, " expects PSN %#x, not %#x; its rq_psn must be this QP's sq_psn",
		    expected, requester->unacked_psn & PSN_MASK);
	else if (owner->home->is_port_down[peer->port % NIC_MAX_PORTS])
		say(sentence, " is on a port that is down");
	else
		return false;
	return true;
}

static bool say_local_silence(struct sentence *sentence, const struct qp *qp)
{
	uint32_t qpn = qp->attr.dest_qp_num;
	struct qp_owner owner = peer_owner(qp);
	const struct responder_view *peer = owner_view(&owner, qpn);

	if (owner.fate != OWNER_LIVES && owner.fate != OWNER_IS_US) {
		say_no_owner(sentence, &owner, qpn);
		return true;
	}
	say_qp(sentence, qp->nic, qpn, &qp->path);
	if (peer && say_peer_state(sentence, qp, &owner, peer))
		return true;
	if (!peer)
		say(sentence, " does not exist, or its process cannot take our connection");
	else if (host_of(qp->nic)->tap.is_in_line || owner.home->wants_every_ack)
		say(sentence, " is ready, so a fault rule is likely to have cost the packets");
	else
		say(sentence, " is ready now, but may not have been at the last retry");
	return false;
}

static bool say_remote_silence(struct sentence *sentence, const struct qp *qp)
{
	int error = udp_send_error(&host_of(qp->nic)->udp, qp);

	if (error) {
		say(sentence, "cannot send to %s: %s", gid_text(&qp->path.destination).text,
		    strerrordesc_np(error));
		return true;
	}
	say(sentence, "no answer from ");
	say_qp(sentence, qp->nic, qp->attr.dest_qp_num, &qp->path);
	say(sentence, "; `verbatim ping` tests the path");
	if (!qp->nic->config.never_times_out)
		say(sentence, ", and timeouts=off waits for a peer in a debugger");
	return false;
}

bool say_silence(struct sentence *sentence, const struct qp *qp)
{
	const char *device = device_name(qp_device(qp));

	if (qp->port->state == IBV_PORT_DOWN)
		say(sentence,
		    "the port of %s is down; a QP that fails now stays in ERR when it is up",
		    device);
	else if (qp->path.is_local)
		return say_local_silence(sentence, qp);
	else if (!qp->path.is_roce || !host_of(qp->nic)->udp.owner)
		say_no_route(sentence, qp->nic, qp->attr.dest_qp_num, &qp->path);
	else if (!port_has_gid(qp->port, &qp->path.source))
		say(sentence, "its own address %s has left the GID table of %s",
		    gid_text(&qp->path.source).text, device);
	else
		return say_remote_silence(sentence, qp);
	return true;
}

void announce_unreadiness(struct nic *nic, const struct event *event)
{
	struct sentence reason = { 0 };

	if (!event->qp->path.is_local)
		return;
	say_refusal(&reason, event->qp, event->cause, NULL, NULL);
	notice_post(event->qp, event->cause, &reason);
}

void say_unreadiness(struct sentence *sentence, const struct qp *qp, const struct send_wqe *wqe)
{
	struct qp_owner owner = peer_owner(qp);
	struct sentence notice = { 0 };
	enum cause cause = notice_read(&owner, qp->attr.dest_qp_num, &notice);

	if (cause == CAUSE_NO_RECEIVE || cause == CAUSE_PAGE_ABSENT) {
		say(sentence, "%s", notice.text);
		say_where(sentence, &owner);
		return;
	}
	say_qp(sentence, qp->nic, qp->attr.dest_qp_num, &qp->path);
	say(sentence, packet_is_one_sided(&wqe->header) ? " is waiting for an on-demand page" :
							  " has no receive posted");
}
