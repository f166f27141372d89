/* The link's life, and who reads its sockets. */
#include "host/engine.h"
#include "host/process.h"
#include "host/system.h"
#include "host/udp/peer.h"

#include <netinet/udp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Pollers try the busiest socket each time, and the others this often while they are quiet. */
#define POLLS_PER_LOOK 8
#define POLLS_PER_SWEEP (1U << 20)

void udp_init(struct udp_link *link)
{
	*link = (struct udp_link){ .deadline = NEVER };
	list_init(&link->peers);
	list_init(&link->unused_peers);
	list_init(&link->timed_peers);
	list_init(&link->senders);
	list_init(&link->aside.packets);
}

int udp_open(struct udp_link *link, struct host *host, struct udp_owner *owner, struct refusal *why)
{
	const struct settings *settings = process_settings();

	/* Most of it is never touched. */
	link->workspace = mmap(NULL, sizeof(*link->workspace), PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (link->workspace == MAP_FAILED)
		return refuse_out_of_memory(why);
	if (!hash_table_init(&link->peer_table, host_random(host))) {
		munmap(link->workspace, sizeof(*link->workspace));
		return refuse_out_of_memory(why);
	}
	link->host = host;
	link->nic = &host->nic;
	link->owner = owner;
	link->offers_replay = settings->link_replay;
	/* Frames have an order of their own. */
	link->offers_sorting = settings->sort_packets && !settings->link_replay;
	link->socket_buffer = settings->socket_buffer;
	batches_init(link->workspace);
	udp_init_sorter(link);
	return 0;
}

void udp_close(struct udp_link *link)
{
	if (!link->owner)
		return;
	udp_flush(link);
	while (link->receiver_count)
		udp_detach(link, link->receivers[0]->watch.fd);
	aside_discard(link);
	udp_peers_free(link);
	sorter_finish(&link->sorter);
	hash_table_free(&link->peer_table);
	munmap(link->workspace, sizeof(*link->workspace));
	udp_init(link);
}

/* What cannot be done while a socket is being read. */
static void finish_reading(struct udp_link *link)
{
	shortcut_review(link);
	if (unlikely(link->has_flows_to_close))
		flows_close_spent(link);
	if (unlikely(link->aside.size))
		aside_catch_up(link);
}

static void socket_ready(struct host_watch *watch)
{
	struct udp_receiver *receiver = container_of(watch, struct udp_receiver, watch);
	struct udp_link *link = receiver->link;

	udp_read(receiver);
	finish_reading(link);
	if (nic_has_work(link->nic))
		nic_run(link->nic);
	udp_flush(link);
}

static int set_receive_options(struct udp_link *link, int fd, bool has_address, struct refusal *why)
{
	static const struct {
		int family, level, name;
		bool tells_address;
	} options[] = {
		{ AF_UNSPEC, SOL_UDP, UDP_GRO },
		{ AF_UNSPEC, SOL_IP, IP_RECVTOS },
		{ AF_UNSPEC, SOL_IP, IP_RECVTTL },
		{ AF_INET, SOL_IP, IP_PKTINFO, true },
		{ AF_INET6, SOL_IPV6, IPV6_RECVPKTINFO, true }, /* of IPv4 packets too */
		{ AF_INET6, SOL_IPV6, IPV6_RECVTCLASS },
		{ AF_INET6, SOL_IPV6, IPV6_RECVHOPLIMIT },
		{ AF_INET6, SOL_UDP, UDP_NO_CHECK6_RX }, /* RoCE devices send no UDP checksum */
	};
	/* The kernel doubles what is asked for, after limiting it to net.core.rmem_max. */
	int on = 1, family, buffer = (int)process_settings()->socket_buffer / 2;
	socklen_t size = sizeof(int);

	if (getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &size) ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer, size) ||
	    getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer, &size))
		return refuse_errno(why, "size the buffer of a UDP socket");
	link->socket_buffer = buffer;
	for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
		if ((options[i].family == AF_UNSPEC || options[i].family == family) &&
		    !(options[i].tells_address && has_address) &&
		    setsockopt(fd, options[i].level, options[i].name, &on, size))
			return refuse_errno(why, "set the options of a UDP socket");
	}
	return 0;
}

int udp_add_receiver(struct udp_link *link, int fd, const union ibv_gid *address,
		     struct refusal *why)
{
	UNDISTURBED_SCOPE;

	if (link->receiver_count == UDP_MAX_RECEIVERS)
		return refuse(why, ENOMEM, "the UDP link has its %d sockets", UDP_MAX_RECEIVERS);

	int error = set_receive_options(link, fd, address, why);

	if (error)
		return error;

	struct udp_receiver *receiver = malloc(sizeof(*receiver));

	if (!receiver)
		return refuse_out_of_memory(why);
	*receiver = (struct udp_receiver){ .watch = { fd, socket_ready }, .link = link };
	if (address)
		receiver->flow.destination = *address;
	error = host_watch(link->host, &receiver->watch, why);
	if (error) {
		free(receiver);
		return error;
	}
	if (link->is_muted)
		progress_mute(link->host, &receiver->watch, true);
	link->receivers[link->receiver_count++] = receiver;
	return 0;
}

int udp_attach(struct udp_link *link, int fd, struct refusal *why)
{
	return udp_add_receiver(link, fd, NULL, why);
}

void udp_detach(struct udp_link *link, int fd)
{
	for (unsigned i = 0; i < link->receiver_count; i++) {
		struct udp_receiver *receiver = link->receivers[i];

		if (receiver->watch.fd != fd)
			continue;
		link->receivers[i] = link->receivers[--link->receiver_count];
		host_unwatch(link->host, &receiver->watch);
		flows_forget(link, receiver);
		free(receiver);
		return;
	}
}

void udp_update_watches(struct udp_link *link)
{
	link->is_in_use =
		link->user_count || link->aside.size || (link->is_branch && link->receiver_count);
	if (link->is_branch || link->is_muted == (link->user_count && link->is_polled))
		return;
	link->is_muted = !link->is_muted;
	for_each_receiver(receiver, link)
		progress_mute(link->host, &receiver->watch, link->is_muted);
}

void udp_set_attention(struct udp_link *link, bool is_polled, bool may_hold)
{
	link->is_polled = is_polled;
	link->may_hold = may_hold;
	if (!is_polled)
		primer_cancel(link);
	udp_update_watches(link);
}

/* Returns when it needs to be called again. */
static uint64_t expire_peer(struct udp_peer *peer, uint64_t now)
{
	struct nic *nic = peer->link->nic;

	if (peer->batch && peer->batch->is_stuck)
		batch_send(peer->batch);
	if (now >= peer->congestion.resume_at)
		congestion_resume(nic, &peer->congestion);
	if (peer->replay)
		repair_expire(peer, now);
	nic_wake(nic, &peer->waiters);
	return MIN(peer->congestion.resume_at,
		   peer->replay ? peer->replay->replay.deadline : NEVER);
}

static void expire(struct udp_link *link, uint64_t now)
{
	struct list due;

	if (now < link->deadline)
		return;
	link->deadline = NEVER;
	list_init(&due);
	list_splice(&due, &link->timed_peers);
	while (!list_is_empty(&due)) {
		struct udp_peer *peer = container_of(list_pop(&due), struct udp_peer, timed);

		udp_peer_wake_by(peer, expire_peer(peer, now));
	}
}

/* Which of those after the first have something. To read a single one is as quick as to ask. */
static void find_ready_sockets(const struct udp_link *link, struct pollfd fds[], unsigned count)
{
	int saved = errno;

	for (unsigned i = 1; i < count; i++)
		fds[i] = (struct pollfd){ link->receivers[i]->watch.fd, POLLIN, POLLIN };
	if (count > 2)
		syscall(SYS_ppoll, fds + 1, count - 1, &(struct timespec){ 0 }, NULL, 0);
	errno = saved;
}

static OUT_OF_LINE bool read_other_sockets(struct udp_link *link)
{
	struct pollfd fds[UDP_MAX_RECEIVERS];
	unsigned count = link->receiver_count, busy = 0;

	find_ready_sockets(link, fds, count);
	for (unsigned i = 1; i < count; i++) {
		if (fds[i].revents && udp_read(link->receivers[i]))
			busy = i;
	}

	struct udp_receiver *busiest = link->receivers[busy];

	link->receivers[busy] = link->receivers[0];
	link->receivers[0] = busiest;
	link->has_busy_sockets = busy;
	return busy;
}

OUT_OF_LINE bool udp_poll(struct udp_link *link)
{
	if (link->has_output)
		udp_flush_for_poll(link);
	if (unlikely(++link->polls % POLLS_PER_SWEEP == 0) && !link->is_branch)
		flows_sweep(link);

	bool is_time_to_look = link->polls % POLLS_PER_LOOK == 0;
	bool has_read = link->receiver_count && udp_read(link->receivers[0]);

	if (link->receiver_count > 1 && (is_time_to_look || link->has_busy_sockets))
		has_read |= read_other_sockets(link);
	if (has_read || unlikely(link->aside.size))
		finish_reading(link);
	else
		primer_use_pause(link);
	/* Timers wait until the socket is empty, or for long enough that it may never be. */
	if (link->deadline != NEVER && (!has_read || is_time_to_look))
		expire(link, host_now());
	/* What has waited for an acknowledgement or a timer is not to wait again. */
	link->is_urgent |= nic_has_work(link->nic);
	return has_read;
}

void udp_drain(struct udp_receiver *receiver, unsigned most_reads)
{
	while (most_reads-- && udp_read(receiver))
		continue;
}

void udp_settle(struct udp_link *link, uint64_t now)
{
	for_each_receiver(receiver, link)
		udp_drain(receiver, READS_TO_SETTLE);
	finish_reading(link);
	expire(link, now);
	link->is_urgent = link->has_output;
}

void udp_connect(struct udp_link *link, struct qp *qp)
{
	if (link->owner && !qp->path.is_local && qp->path.is_roce) {
		udp_peer_bind(link, qp, &qp->path.source, &qp->path.destination,
			      qp->attr.dest_qp_num);
	} else if (peer_of(qp)) {
		udp_flush(link);
		udp_peer_unbind(link, qp);
	}
}

void udp_disconnect(struct udp_link *link, struct qp *qp)
{
	if (!peer_of(qp))
		return;
	udp_flush(link);
	ghost_remember(link, qp);
	udp_peer_unbind(link, qp);
}

int udp_send_error(const struct udp_link *link, const struct qp *qp)
{
	return peer_of(qp) ? peer_of(qp)->error : link->error;
}
