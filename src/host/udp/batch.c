/*
 * Packets on their way to a socket. A system call costs as much as copying 20 KB, whatever it
 * carries, so they leave in as few as can be: runs of equal packets by GSO, and runs by sendmmsg().
 */
#include "host/process.h"
#include "host/udp/peer.h"

#include <arpa/inet.h>
#include <netinet/udp.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FULL_SOCKET_PAUSE (50 * MICROSECOND)
/* Sorting could not make fewer of them. */
#define RUNS_LEFT_IN_ORDER 2

struct message_parts {
	struct iovec bytes;
	_Alignas(struct cmsghdr) char control[2 * CMSG_SPACE(sizeof(int))];
};

static void add_control(struct msghdr *message, int level, int type, const void *value, size_t size)
{
	struct cmsghdr *control = (void *)((char *)message->msg_control + message->msg_controllen);

	*control = (struct cmsghdr){ CMSG_LEN(size), level, type };
	/* The kernel ignores the padding, but valgrind does not. */
	memset(CMSG_DATA(control), 0, CMSG_ALIGN(size));
	memcpy(CMSG_DATA(control), value, size);
	message->msg_controllen += CMSG_SPACE(size);
}

/* A @segment_size of 0 makes the bytes one packet. */
static void describe(struct udp_peer *peer, struct iovec bytes, uint16_t segment_size,
		     struct msghdr *message, struct message_parts *parts)
{
	bool is_ipv4 = peer->address.any.sa_family == AF_INET;
	int traffic_class = peer->traffic_class | ECN_CAPABLE;

	parts->bytes = bytes;
	*message = (struct msghdr){
		.msg_name = &peer->address,
		.msg_namelen = sizeof(peer->address),
		.msg_iov = &parts->bytes,
		.msg_iovlen = 1,
		.msg_control = parts->control,
	};
	if (segment_size)
		add_control(message, SOL_UDP, UDP_SEGMENT, &segment_size, sizeof(segment_size));
	if (peer->traffic_class)
		add_control(message, is_ipv4 ? SOL_IP : SOL_IPV6, is_ipv4 ? IP_TOS : IPV6_TCLASS,
			    &traffic_class, sizeof(int));
}

bool batch_open_datagram(struct udp_peer *peer, uint16_t segment_size)
{
	struct message_parts parts;
	struct msghdr message;
	int saved = errno;

	describe(peer, (struct iovec){ 0 }, segment_size, &message, &parts);

	bool is_open = !syscall(SYS_sendmsg, peer->sender->fd, &message, MSG_DONTWAIT | MSG_MORE);

	errno = saved;
	return is_open;
}

static long send_described(struct udp_batch *batch, const struct run *runs, unsigned count)
{
	struct mmsghdr messages[BATCH_RUNS];
	struct message_parts parts[BATCH_RUNS];
	int fd = batch->peer->sender->fd;

	for (unsigned i = 0; i < count; i++)
		describe(batch->peer, (struct iovec){ batch->bytes + runs[i].offset, runs[i].size },
			 runs[i].count > 1 ? runs[i].segment_size : 0, &messages[i].msg_hdr,
			 &parts[i]);
	return count == 1 ? syscall(SYS_sendmsg, fd, &messages->msg_hdr, MSG_DONTWAIT) :
			    syscall(SYS_sendmmsg, fd, messages, count, MSG_DONTWAIT);
}

/* How many left, or minus the errno. A raw call is no cancellation point, and nobody's hook. */
static int send_runs(struct udp_batch *batch, const struct run *runs, unsigned count)
{
	struct udp_peer *peer = batch->peer;
	int saved = errno;
	long sent;

	if (primer_send(batch, runs))
		sent = 1;
	else if (count == 1 && runs->count == 1 && !peer->traffic_class)
		sent = syscall(SYS_sendto, peer->sender->fd, batch->bytes + runs->offset,
			       (size_t)runs->size, MSG_DONTWAIT, &peer->address,
			       sizeof(peer->address));
	else
		sent = send_described(batch, runs, count);
	sent = sent < 0 ? -errno : MIN(sent, count);
	errno = saved;
	return (int)sent;
}

/* Each packet now has the IPv4 ID of a first. Those that find no room are lost. */
static COLD void send_without_gso(struct udp_batch *batch, const struct run *run)
{
	batch->peer->lacks_gso = true;
	for (uint32_t done = 0; done < run->size; done += run->segment_size) {
		struct run single = { run->offset + done, MIN(run->segment_size, run->size - done),
				      .count = 1 };

		icrc_seal(&batch->peer->flow, 0, batch->bytes + single.offset,
			  single.size - ICRC_SIZE);
		send_runs(batch, &single, 1);
	}
}

static COLD void note_failure(struct udp_batch *batch, const struct run *run, int error)
{
	struct udp_peer *peer = batch->peer;
	char address[INET6_ADDRSTRLEN];

	/* Older kernels segment only for a device that computes checksums. */
	if (error == EIO && run->count > 1) {
		send_without_gso(batch, run);
		return;
	}
	/* A kernel may refuse a GSO send for the same reason in other words. */
	if (error == EINVAL && run->count > 1)
		error = EMSGSIZE;
	if (error == EMSGSIZE && peer->error != error)
		log_line("packets of %u bytes do not fit the route to %s: lower path_mtu",
			 run->segment_size,
			 inet_ntop(AF_INET6, &peer->flow.destination, address, sizeof(address)));
	peer->error = error;
}

static bool continues_run(const struct udp_peer *peer, size_t size)
{
	const struct udp_batch *batch = peer->batch;

	if (!batch->run_count)
		return false;

	const struct run *run = &batch->runs[batch->run_count - 1];

	return size <= run->segment_size && run->size == (uint32_t)run->count * run->segment_size &&
	       run->count < LONGEST_RUN && run->size + size <= LARGEST_RUN && !peer->lacks_gso;
}

static bool is_to_be_sorted(const struct udp_batch *batch)
{
	return batch->may_sort && batch->run_count > RUNS_LEFT_IN_ORDER;
}

/* The ICRC depends on the packet's place in its run, so it waits if that is going to change. */
static void add_packet(struct udp_peer *peer, size_t sealed_size)
{
	struct udp_batch *batch = peer->batch;

	if (!continues_run(peer, sealed_size))
		batch->runs[batch->run_count++] =
			(struct run){ .offset = batch->size, .segment_size = sealed_size };

	struct run *run = &batch->runs[batch->run_count - 1];

	if (!is_to_be_sorted(batch))
		icrc_seal_next(&peer->link->workspace->solver, &peer->flow, run->count,
			       batch->bytes + batch->size, sealed_size - ICRC_SIZE);
	run->count++;
	run->size += sealed_size;
	batch->size += sealed_size;
	batch->packet_count++;
}

static void clear(struct udp_batch *batch)
{
	batch->size = batch->packet_count = batch->run_count = batch->runs_sent = 0;
	batch->may_sort = batch->is_stuck = false;
}

static OUT_OF_LINE void sort_batch(struct udp_batch *batch)
{
	struct udp_workspace *workspace = batch->peer->link->workspace;
	struct sorted_packet packets[SORTED_PACKETS];
	uint8_t *unsorted = batch->bytes;
	unsigned count = 0;

	for (const struct run *run = batch->runs; run < batch->runs + batch->run_count; run++) {
		for (uint32_t done = 0; done < run->size; done += run->segment_size)
			packets[count++] =
				(struct sorted_packet){ unsorted + run->offset + done,
							MIN(run->segment_size, run->size - done) };
	}
	sort_packets(packets, count, &batch->peer->sender->batch_serial);
	clear(batch);
	batch->bytes = workspace->spare_buffer;
	workspace->spare_buffer = unsorted;
	for (unsigned i = 0; i < count; i++) {
		memcpy(batch->bytes + batch->size, packets[i].bytes, packets[i].size - ICRC_SIZE);
		add_packet(batch->peer, packets[i].size);
	}
}

/* Two peers may share a socket, and nothing may come between the runs of a sorted batch. */
static bool is_behind_another(const struct udp_batch *batch)
{
	const struct udp_batch *others = batch->peer->link->workspace->batches;

	for (const struct udp_batch *other = others; other < others + BATCHES; other++) {
		if (other != batch && other->peer && other->runs_sent &&
		    other->peer->sender == batch->peer->sender)
			return true;
	}
	return false;
}

bool batch_send(struct udp_batch *batch)
{
	struct udp_peer *peer = batch->peer;

	if (is_to_be_sorted(batch))
		sort_batch(batch);
	while (batch->runs_sent < batch->run_count) {
		const struct run *run = &batch->runs[batch->runs_sent];
		int sent = unlikely(is_behind_another(batch)) ?
				   -EAGAIN :
				   send_runs(batch, run, batch->run_count - batch->runs_sent);

		if (unlikely(sent == -EAGAIN)) {
			batch->is_stuck = true;
			udp_peer_wake_by(peer, host_now() + FULL_SOCKET_PAUSE);
			return false;
		}
		if (unlikely(sent < 0))
			note_failure(batch, run, -sent);
		batch->runs_sent += MAX(sent, 1);
	}
	batch->peer = NULL;
	peer->batch = NULL;
	if (peer->congestion.is_repaired && peer->replay->replay.deadline == NEVER) {
		replay_start_timer(&peer->replay->replay, host_now(), replay_round_trip(peer));
		udp_peer_wake_by(peer, peer->replay->replay.deadline);
	}
	return true;
}

/* The first that is free, which is in the cache. One peer's full socket must not stop the rest. */
static struct udp_batch *claim_batch(struct udp_peer *peer)
{
	struct udp_batch *batch = peer->link->workspace->batches, *last = batch + BATCHES - 1;

	while (batch->peer && batch < last)
		batch++;
	if (batch->peer && !batch_send(batch))
		batch->peer->batch = NULL;
	batch->peer = peer;
	clear(batch);
	/* A rule may yet spoil the ICRC. */
	batch->may_sort =
		peer->restores_order && !peer->lacks_gso && !peer->link->nic->takes_faults;
	peer->batch = batch;
	return batch;
}

void batch_follow(struct udp_peer *peer)
{
	struct udp_batch *old = peer->batch, *new = claim_batch(peer);
	uint8_t *bytes = memcpy(new->bytes, old->bytes, old->size);

	*new = *old;
	new->bytes = bytes;
	old->peer = NULL;
}

void batches_init(struct udp_workspace *workspace)
{
	for (unsigned i = 0; i < BATCHES; i++)
		workspace->batches[i].bytes = workspace->buffers[i];
	workspace->spare_buffer = workspace->buffers[BATCHES];
}

static unsigned count_packets_of(const struct udp_batch *batch, uint32_t size)
{
	unsigned count = 0;

	for (const struct run *run = batch->runs; run < batch->runs + batch->run_count; run++)
		count += run->segment_size == size ? run->size / size :
						     run->size % run->segment_size == size;
	return count;
}

/* The run of early packets costs as much as any, so it is shared among two full ones. */
static bool is_full_for_sorting(const struct udp_batch *batch, uint32_t size)
{
	if (batch->packet_count == SORTED_PACKETS || batch->size + size > SORTED_BYTES)
		return true;
	return batch->size + size > LARGEST_RUN &&
	       count_packets_of(batch, size) == MIN(batch->run_count, 2) * (LARGEST_RUN / size);
}

/* Whether it is to leave before a packet of @size. */
static bool is_full(const struct udp_peer *peer, uint32_t size)
{
	const struct udp_batch *batch = peer->batch;

	if (batch->may_sort)
		return is_full_for_sorting(batch, size);
	return !continues_run(peer, size) &&
	       (batch->size >= BATCH_BYTES || batch->run_count == BATCH_RUNS ||
		(batch->run_count && batch->runs[batch->run_count - 1].count == LONGEST_RUN));
}

uint8_t *batch_reserve(struct udp_peer *peer, size_t size)
{
	struct udp_batch *batch = peer->batch;

	if (batch && unlikely(batch->is_stuck))
		return NULL;
	if (batch && is_full(peer, size + ICRC_SIZE) && !batch_send(batch))
		return NULL;
	batch = peer->batch ? peer->batch : claim_batch(peer);
	peer->link->has_output = true;
	return batch->bytes + batch->size;
}

void batch_commit(struct udp_peer *peer, size_t size)
{
	add_packet(peer, size + ICRC_SIZE);
}

void batch_add(struct udp_peer *peer, const uint8_t *packet, size_t size)
{
	uint8_t *room = batch_reserve(peer, size);

	if (!room)
		return;
	memcpy(room, packet, size);
	batch_commit(peer, size);
	peer->link->is_urgent = true;
}
