/* How explanations name things. */
#include "host/explain/parts.h"
#include "nic/region.h"
#include "wire/ip_address.h"

#include <stdarg.h>
#include <stdio.h>

void say(struct sentence *sentence, const char *format, ...)
{
	size_t length = strlen(sentence->text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(sentence->text + length, sizeof(sentence->text) - length, format, arguments);
	va_end(arguments);
}

void say_where(struct sentence *sentence, const struct qp_owner *owner)
{
	if (owner->fate == OWNER_IS_US)
		say(sentence, " in this process");
	else if (owner->pid)
		say(sentence, " in pid %d", owner->pid);
	else if (owner->fate != OWNER_UNKNOWN)
		say(sentence, " in a process of another PID namespace");
	if (owner->program[0])
		say(sentence, " (%s)", owner->program);
}

void say_qp(struct sentence *sentence, struct nic *nic, uint32_t qpn, const struct path *path)
{
	struct qp_owner owner = owner_of(&host_of(nic)->link, qpn);

	say(sentence, "QP %#x", qpn);
	if (!path || path->is_local)
		say_where(sentence, &owner);
	else if (path->is_roce)
		say(sentence, " at %s", gid_text(&path->destination).text);
	else
		say(sentence, " at LID %u", path->destination_lid);
}

void say_request(struct sentence *sentence, const struct qp *qp,
		 const struct packet_header *request, const struct path *path)
{
	static const char *const names[OP_COUNT] = {
		[OP_SEND] = "a SEND",
		[OP_WRITE] = "an RDMA WRITE",
		[OP_READ] = "an RDMA READ",
		[OP_COMPARE_SWAP] = "a compare-and-swap",
		[OP_FETCH_ADD] = "a fetch-and-add",
		[OP_ATOMIC_WRITE] = "an atomic write",
		[OP_FLUSH] = "a flush",
	};

	if (request->transport == TRANSPORT_UD) {
		struct path back = path ? path_reversed(path) : (struct path){ 0 };

		say(sentence, "a datagram from ");
		say_qp(sentence, qp->nic, request->source_qpn, path ? &back : NULL);
		return;
	}
	say(sentence, "%s", names[request->operation] ?: "a response");
	if (qp->attr.dest_qp_num) {
		say(sentence, " from ");
		say_qp(sentence, qp->nic, qp->attr.dest_qp_num, &qp->path);
	}
}

const char *right_name(uint32_t rights)
{
	static const struct {
		uint32_t right;
		const char *name;
	} names[] = {
		{ IBV_ACCESS_LOCAL_WRITE, "IBV_ACCESS_LOCAL_WRITE" },
		{ IBV_ACCESS_REMOTE_WRITE, "IBV_ACCESS_REMOTE_WRITE" },
		{ IBV_ACCESS_REMOTE_READ, "IBV_ACCESS_REMOTE_READ" },
		{ IBV_ACCESS_REMOTE_ATOMIC, "IBV_ACCESS_REMOTE_ATOMIC" },
		{ ACCESS_FLUSH_GLOBAL, "IBV_ACCESS_FLUSH_GLOBAL" },
		{ ACCESS_FLUSH_PERSISTENT, "IBV_ACCESS_FLUSH_PERSISTENT" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (rights & names[i].right)
			return names[i].name;
	}
	return "a right";
}

const char *transport_name(enum transport transport)
{
	static const char *const names[] = {
		[TRANSPORT_RC] = "RC",
		[TRANSPORT_XRC] = "XRC",
		[TRANSPORT_UC] = "UC",
		[TRANSPORT_UD] = "UD",
	};

	return names[transport % ARRAY_SIZE(names)];
}
