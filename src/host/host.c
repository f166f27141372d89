/* The engine's life in a process, and the operations by which it reaches the rest of the host. */
#include "host/check/check.h"
#include "host/crc.h"
#include "host/custody.h"
#include "host/engine.h"
#include "host/explain/explain.h"
#include "host/guard.h"
#include "host/local/peer.h"
#include "host/ports.h"
#include "host/status/status.h"
#include "host/system.h"
#include "host/trace/trace.h"
#include "host/udp/network.h"
#include "nic/emit.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

/* An allocator may unmap under a lock that the holder of ours is waiting for. */
#define UNMAP_PATIENCE (2 * SECOND)
#define LINGER_STEP MILLISECOND

static pthread_mutex_t life = PTHREAD_MUTEX_INITIALIZER;
/* Never freed, so that any thread may look at it at any time. A forked child makes its own. */
static struct host *_Atomic current;
static _Atomic pid_t exiting_thread; /* once it lingers */

uint32_t host_random(struct host *host)
{
	if (!host->random_left) {
		UNDISTURBED_SCOPE;

		/* Up to 256 bytes come whole, and opening the link showed that the call works. */
		if (getrandom(host->random, sizeof(host->random), 0) < 0)
			log_line("cannot get random bytes: %s", strerrordesc_np(errno));
		host->random_left = ARRAY_SIZE(host->random);
	}
	return host->random[--host->random_left];
}

static struct local_link *link_of(struct nic *nic)
{
	return &host_of(nic)->link;
}

static uint64_t op_now(struct nic *nic)
{
	return host_now();
}

static uint32_t op_random(struct nic *nic)
{
	return host_random(host_of(nic));
}

static int op_lease_qpn_block(struct nic *nic, uint32_t *block, struct refusal *why)
{
	return local_lease_qpn_block(link_of(nic), block, why);
}

static void op_connect(struct nic *nic, struct qp *qp)
{
	local_connect(link_of(nic), qp);
	udp_connect(&host_of(nic)->udp, qp);
}

static void op_disconnect(struct nic *nic, struct qp *qp)
{
	udp_disconnect(&host_of(nic)->udp, qp);
}

/* Multicast takes both links, and only the local one can make it wait. */
static OUT_OF_LINE struct transfer transmit_afar(struct host *host, struct qp *qp,
						 const struct burst *burst)
{
	bool has_wire = host->udp.owner && burst->path->is_roce;

	if (has_wire && !burst->path->is_multicast)
		return udp_transmit(&host->udp, qp, burst);

	struct transfer transfer = local_transmit(&host->link, qp, burst);

	if (has_wire && transfer.status == TRANSFER_DONE)
		udp_multicast(&host->udp, burst);
	return transfer;
}

static struct transfer transmit_on_links(struct nic *nic, struct qp *qp, const struct burst *burst)
{
	if (unlikely(!burst->path->is_local))
		return transmit_afar(host_of(nic), qp, burst);
	return local_transmit(link_of(nic), qp, burst);
}

static OUT_OF_LINE struct transfer transmit_watched(struct nic *nic, struct qp *qp,
						    const struct burst *burst)
{
	emit_activity(nic, EVENT_BURST_OFFERED, .qp = qp);

	struct transfer transfer = host_of(nic)->tap.is_in_line ? tap_transmit(nic, qp, burst) :
								  transmit_on_links(nic, qp, burst);

	if (transfer.bytes || transfer.status == TRANSFER_DONE)
		emit_burst(EVENT_BURST_SENT, qp, &burst->header, transfer.bytes);
	return transfer;
}

struct transfer bound_transmit(struct nic *nic, struct qp *qp, const struct burst *burst)
{
	if (unlikely(nic->is_watched) &&
	    (nic->takes_faults || nic_is_observed(nic, EVENT_BURST_SENT)))
		return transmit_watched(nic, qp, burst);
	return transmit_on_links(nic, qp, burst);
}

bool bound_pass_packet(struct nic *nic, struct qp *qp, struct lone_packet packet)
{
	return likely(packet.path->is_local) && local_pass_packet(link_of(nic), qp, packet);
}

bool bound_pass_ack(struct nic *nic, struct qp *qp, uint32_t psn)
{
	return likely(qp->path.is_local) && local_pass_ack(link_of(nic), qp, psn);
}

bool bound_prefers_direct(struct nic *nic, struct qp *qp)
{
	return local_prefers_direct(link_of(nic), qp);
}

enum cause bound_copy(void *to, const void *from, size_t length)
{
	return guard_copy(to, from, length);
}

enum cause bound_place(void *to, const void *from, size_t length)
{
	return guard_place(to, from, length);
}

static uint32_t op_execute(struct nic *nic, struct qp *qp, const struct burst *burst)
{
	return local_execute(link_of(nic), qp, burst);
}

static void op_revoke(struct nic *nic, uint32_t qpn, uint32_t rkey)
{
	local_revoke(link_of(nic), qpn, rkey);
}

static bool op_is_in_transit(struct nic *nic, struct qp *qp)
{
	const struct udp_link *udp = &host_of(nic)->udp;

	/* A branch that has set a packet aside reads no more. */
	return (udp->is_branch && udp->aside.size) || local_is_in_transit(link_of(nic), qp);
}

static struct aperture *op_peer_aperture(struct nic *nic, const struct qp *qp)
{
	const struct peer *peer = known_route(link_of(nic), qp->attr.dest_qp_num);

	return qp->path.is_local && peer && peer->home ? home_aperture(peer->home) : NULL;
}

static void op_want_multicast(struct nic *nic, bool wanted)
{
	local_want_multicast(link_of(nic), wanted);
}

static void start_nic(struct host *host)
{
	const struct settings *settings = process_settings();
	struct nic_config config = {
		.ops = {
			.now = op_now,
			.random = op_random,
			.lease_qpn_block = op_lease_qpn_block,
			.connect = op_connect,
			.disconnect = op_disconnect,
			.transmit = bound_transmit,
			.pass_packet = bound_pass_packet,
			.pass_ack = bound_pass_ack,
			.prefers_direct = bound_prefers_direct,
			.execute = op_execute,
			.revoke = op_revoke,
			.is_in_transit = op_is_in_transit,
			.peer_aperture = op_peer_aperture,
			.want_multicast = op_want_multicast,
			.change_group = network_change_group,
			.copy = bound_copy,
			.place = bound_place,
			.atomic = guard_atomic,
			.resolve_pages = pager_resolve,
			.inject = tap_inject,
			.probing = tap_probing,
			.claim_stray = branches_claim_stray,
			.observe = observe,
		},
		.limits = settings->limits,
		.aperture = home_aperture(host->link.home),
		.ports = process_ports(),
		.port_count = settings->devices,
		/* The channel's room is the only limit that a lossless link needs. */
		.window = NIC_MAX_WINDOW,
		.distinct_keys = settings->distinct_keys,
		.page_faults_draw_rnr = settings->page_fault == PAGE_FAULT_RNR,
		.is_unguarded = !settings->stale_guard,
		.never_times_out = !settings->timeouts,
		.longest_silence = LONG_WAIT / 2,
		.packet_lifetime = settings->packet_lifetime_ms * MILLISECOND,
		.arbitration = settings->arbitration,
	};

	nic_init(&host->nic, &config);
}

static void publish_port_states(struct host *host)
{
	const struct nic_config *config = &host->nic.config;

	for (unsigned i = 0; i < config->port_count; i++)
		host->link.home->is_port_down[i] = config->ports[i].state == IBV_PORT_DOWN;
}

static int start(struct host *host, struct refusal *why)
{
	int error = progress_open(host, why);

	if (error)
		return error;
	udp_init(&host->udp);
	error = local_open(&host->link, host, &host->nic, why);
	if (error)
		goto close_progress;
	start_nic(host);
	list_init(&host->port_listeners);
	list_init(&host->observers);
	/* First, so that an error comes before its explanation. */
	error = trace_start(host, why);
	if (error)
		goto close_link;
	status_start(host);
	explain_start(host);
	attendance_init(host);
	host->branching.planning = (struct backoff){ 0 };
	pager_init(&host->pager);
	error = network_open(host, why)	       ?:
			check_start(host, why) ?:
			tap_start(host, why)   ?:
						 progress_start(host, why);
	host->is_running = !error;
	publish_port_states(host);
	if (!error)
		return 0;
	tap_stop(host);
	network_close(host);
close_link:
	local_close(&host->link);
close_progress:
	progress_close(host);
	return error;
}

static bool enter_by(struct host *host, uint64_t deadline)
{
	if (!lock_wait(&host->lock, deadline))
		return false;
	if (branches_rejoin_by(host, deadline))
		return true;
	lock_drop(&host->lock);
	return false;
}

/*
 * With the lock held. A peer whose last ACK was lost asks again, and somebody has to answer. One
 * that has yet to be greeted has not even the channel that our ACKs are in.
 */
static void linger(struct host *host)
{
	uint64_t start = host_now();

	tap_drain(host);
	drive(host);
	udp_flush(&host->udp);
	while (host_now() < udp_linger_until(&host->udp, start) ||
	       (local_owes_greetings(&host->link) && host_now() < start + SECOND)) {
		lock_drop(&host->lock);
		sleep_for(LINGER_STEP);
		lock_take(&host->lock);
		local_greet_again(&host->link, host_now());
		udp_settle(&host->udp, host_now());
		drive(host);
		udp_flush(&host->udp);
	}
}

static __attribute__((destructor)) void linger_at_exit(void)
{
	UNDISTURBED_SCOPE;
	struct host *host = current;

	if (!host ||
	    (!host->udp.owner && !host->nic.is_watched && !host->link.has_lanes &&
	     !local_owes_greetings(&host->link)) ||
	    branches_are_entered(host) || !enter_by(host, host_now() + UNMAP_PATIENCE))
		return;
	exiting_thread = gettid();
	if (host->is_running)
		linger(host);
	lock_drop(&host->lock);
}

void host_outwait_exit(void)
{
	if (exiting_thread && exiting_thread != gettid())
		sleep_for(SECOND);
}

static void stop(struct host *host)
{
	host_enter(host);
	linger(host);
	lock_drop(&host->lock);
	pager_stop(host);
	progress_stop(host);
	lock_take(&host->lock);
	/* Readers that come from now on see that there are no keys. */
	while (host->key_readers)
		sched_yield();
	tap_stop(host);
	nic_collect_counters(&host->nic);
	host->is_running = false;
	network_close(host);
	local_close(&host->link);
	progress_close(host);
	nic_finish(&host->nic);
	lock_drop(&host->lock);
}

/* Holding the locks across fork() gives the child a true list of our descriptors. */
static void before_fork(void)
{
	pthread_mutex_lock(&life);
	if (current)
		host_enter(current);
}

static void after_fork_in_parent(void)
{
	if (current)
		lock_drop(&current->lock);
	pthread_mutex_unlock(&life);
}

/* A child that kept our sockets would hide our death from the peers. */
static void after_fork_in_child(void)
{
	UNDISTURBED_SCOPE;
	struct host *host = current;

	current = NULL;
	if (host) {
		tap_disown(host);
		trace_disown();
		lock_abandon(&host->lock);
		if (host->references) {
			progress_close(host);
			custody_close(host->link.home_fd);
			udp_close_senders(&host->udp);
		}
	}
	pthread_mutex_unlock(&life);
}

static void watch_forks(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

int host_find(struct host **host, struct refusal *why)
{
	UNDISTURBED_SCOPE;
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int error = process_check_settings(why);

	*host = current;
	if (error || *host)
		return error;
	/* Before our mutex: it takes a lock of libc's that a caller of ours may hold. */
	pthread_once(&once, watch_forks);
	pthread_mutex_lock(&life);
	*host = current ?: calloc(1, sizeof(struct host));
	if (*host && !current) {
		(*host)->branching.trunk = *host;
		tap_init(*host);
	}
	current = *host;
	pthread_mutex_unlock(&life);
	return *host ? 0 : refuse_out_of_memory(why);
}

int host_acquire(struct host **host, struct refusal *why)
{
	UNDISTURBED_SCOPE;
	const struct settings *settings = process_settings();
	int error = host_find(host, why);

	/* These come before our mutex, for the same reason. */
	if (!error && (settings->net.count || settings->pcap[0]))
		error = crc_load(why);
	error = error ?: check_load(why) ?: ports_check(why);
	if (error)
		return error;
	guard_install();
	pthread_mutex_lock(&life);
	if (!(*host)->references) {
		lock_take(&(*host)->lock);
		error = start(*host, why);
		lock_drop(&(*host)->lock);
	}
	if (!error)
		(*host)->references++;
	pthread_mutex_unlock(&life);
	return error;
}

void host_release(struct host *host)
{
	UNDISTURBED_SCOPE;

	pthread_mutex_lock(&life);
	if (host == current && !--host->references)
		stop(host);
	pthread_mutex_unlock(&life);
}

/* Takes no lock: tcmalloc, for one, gives memory back under a lock that malloc() needs. */
bool host_memory_is_registered(uintptr_t address, size_t length)
{
	struct host *host = current;
	bool is_registered;

	if (!host)
		return false;
	host->key_readers++;
	is_registered = __atomic_load_n(&host->nic.key_count, __ATOMIC_SEQ_CST) &&
			nic_memory_is_registered(&host->nic, address, length);
	host->key_readers--;
	return is_registered;
}

void host_memory_unmapped(uintptr_t address, size_t length)
{
	struct host *host = current;

	if (!host || !host_memory_is_registered(address, length) || branches_are_entered(host))
		return;
	if (!enter_by(host, host_now() + UNMAP_PATIENCE)) {
		log_line("registered memory was unmapped while the device was busy; "
			 "deregister it before the addresses are used again");
		return;
	}
	if (host->nic.key_count)
		nic_memory_unmapped(&host->nic, address, length);
	lock_drop(&host->lock);
}

void host_add_port_listener(struct host *host, struct port_listener *listener)
{
	list_append(&host->port_listeners, &listener->link);
}

void host_port_event(struct host *host, unsigned device, enum ibv_event_type type)
{
	if (host->is_running)
		publish_port_states(host);
	list_for_each(node, &host->port_listeners) {
		struct port_listener *listener = container_of(node, struct port_listener, link);

		if (listener->device == device)
			listener->hear(listener, type);
	}
}

void host_collect_counters(void)
{
	struct host *host = current;

	if (!host || branches_are_entered(host) || !host_enter(host))
		return;
	if (host->is_running)
		nic_collect_counters(&host->nic);
	lock_drop(&host->lock);
}

void host_set_service(struct host *host, struct host_service *service)
{
	host->link.service = service;
}

uint32_t host_member(const struct host *host)
{
	return host->link.greeting.member;
}

uint32_t host_member_of(struct host *host, uint32_t qpn)
{
	return local_member_of(&host->link, qpn);
}

int host_send(struct host *host, uint32_t member, const void *message, size_t length,
	      const struct path *path)
{
	return local_send_message(&host->link, member, message, length, path);
}
