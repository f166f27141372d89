/*
 * The direct path: for a target that is not looking, the initiator runs the responder's checks
 * against the target's aperture and copies with process_vm_writev() or process_vm_readv().
 */
#include "host/local/peer.h"
#include "host/process.h"
#include "host/system.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

/*
 * A run of direct copies is a stream, which the channel carries faster if the target has a core to
 * spare. So now and then a request takes the channel and wakes the target's thread, to find out.
 */
#define FIRST_INVITATION 8
#define RAREST_INVITATION 1024

#define REVOKE_NAP (20 * MICROSECOND)
/* Longer than any copy takes. For when /proc cannot be read, as when descriptors have run out. */
#define BLIND_WAIT SECOND

/* Which pids mean the same to both sides. 0 if /proc does not go by ours. */
static uint64_t pid_namespace(void)
{
	struct stat ours, by_number;
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/ns/pid", getpid());
	if (stat("/proc/self/ns/pid", &ours) || stat(path, &by_number))
		return 0;
	return ours.st_ino == by_number.st_ino ? ours.st_ino : 0;
}

/*
 * After exec(), or in a new process with the same number, a pid names another address space. Each
 * copy starts with a byte of a page that only this one has, and fails whole if that is missing.
 */
void direct_open(struct greeting *greeting)
{
	const uintptr_t lowest = UINT64_C(1) << 32, pages = UINT64_C(1) << 32;
	size_t page = getpagesize();
	uintptr_t random = 0;

	if (!process_settings()->cross_memory || getrandom(&random, sizeof(random), 0) < 0)
		return;

	void *canary = mmap((void *)(lowest + random % pages * page), page, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (canary == MAP_FAILED)
		return;
	greeting->canary = (uintptr_t)canary;
	if (!madvise(canary, page, MADV_DONTFORK))
		greeting->pid_namespace = pid_namespace();
}

void direct_close(const struct greeting *greeting)
{
	if (greeting->canary)
		munmap((void *)greeting->canary, getpagesize());
}

/*
 * Programs poll the end of a buffer, and one copy can expose its end first. So the last aligned
 * word gets an iovec of its own. Returns how many that makes.
 */
static unsigned split_last_word(struct iovec piece[2])
{
	uintptr_t start = (uintptr_t)piece[0].iov_base, end = start + piece[0].iov_len;
	uintptr_t word = (end - 1) & -sizeof(uint64_t);

	if (word <= start)
		return 1;
	piece[0].iov_len = word - start;
	piece[1] = (struct iovec){ (void *)word, end - word };
	return 2;
}

static bool copy(struct peer *peer, const struct burst *burst, const struct admission *admission)
{
	UNDISTURBED_SCOPE;
	const struct packet_header *header = &burst->header;
	struct direct_copy *record = &peer->out.channel->copy;
	char canary_byte = 0;
	struct iovec local[NIC_MAX_SGE + 2] = { { &canary_byte, 1 } };
	ssize_t copied = 0;

	memcpy(&local[1], burst->pieces, burst->piece_count * sizeof(*local));
	record->remote[0] = (struct iovec){ (void *)peer->canary, 1 };
	record->remote[1] = (struct iovec){ (void *)admission->memory, header->length };
	record->thread = gettid();
	record->serial++;
	record->rkey = header->rkey;
	/* Sequentially consistent, as are the loads that follow: the initiator's fence. */
	record->qpn = header->dest_qpn;

	bool is_admitted = aperture_still_admits(admission);

	if (is_admitted && header->operation == OP_READ)
		copied = process_vm_readv(peer->pid, local,
					  burst->piece_count +
						  split_last_word(&local[burst->piece_count]),
					  record->remote, 2, 0);
	else if (is_admitted)
		copied = process_vm_writev(peer->pid, local, 1 + burst->piece_count, record->remote,
					   1 + split_last_word(&record->remote[1]), 0);
	record->qpn = 0;

	if (copied < 0 && errno != EFAULT && errno != ENOMEM)
		peer->shares_memory = false;
	return copied == 1 + (ssize_t)header->length;
}

static bool should_invite(struct peer *peer)
{
	if (++peer->direct_streak <= MAX(peer->invite_after, FIRST_INVITATION))
		return false;
	peer->invite_after = MIN(2 * peer->direct_streak, RAREST_INVITATION);
	peer->direct_streak = 0;
	return true;
}

bool local_prefers_direct(struct local_link *link, struct qp *qp)
{
	struct peer *peer = qp->path.is_local ? ready_rail(link, qp, qp->attr.dest_qp_num) : NULL;

	if (!peer || !peer->shares_memory || qp->transport != TRANSPORT_RC)
		return false;
	if (atomic_load_explicit(&peer->home->attention, memory_order_relaxed) < ATTENTION_POLLING)
		return true;
	peer->direct_streak = 0;
	peer->invite_after = 0;
	return false;
}

/* Whatever goes wrong here, the request takes the channel, and fails there in the proper way. */
uint32_t local_execute(struct local_link *link, struct qp *qp, const struct burst *burst)
{
	const struct packet_header *header = &burst->header;
	struct peer *peer = ready_rail(link, qp, header->dest_qpn);
	uint32_t packets = packet_count(header);
	struct admission admission;

	/* It revokes by the record in the channel. */
	if (!peer->out.channel->is_mapped || link->held_ack_count == HELD_ACKS ||
	    !aperture_admit(home_aperture(peer->home), qp->qpn, header, &admission))
		return 0;
	if (should_invite(peer)) {
		peer_add_errand(link, peer, ERRAND_SENT | ERRAND_URGENT);
		return 0;
	}
	if (!copy(peer, burst, &admission))
		return 0;

	aperture_commit(&admission, packets, header->length);
	if (header->operation == OP_WRITE) {
		link->held_acks[link->held_ack_count++] =
			ack_pack(qp->qpn, qp->incarnation, header->psn + packets - 1);
		patience_consider(link, peer, qp, DIRECT_PATIENCE);
	}
	return header->length;
}

/* A thread inside a copy is running or in an uninterruptible wait. Signals stop it only outside. */
static bool may_be_copying(pid_t pid, pid_t thread, uint64_t since)
{
	char path[64], status[128];

	snprintf(path, sizeof(path), "/proc/%d/task/%d/stat", pid, thread);

	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return errno != ENOENT && errno != ESRCH && host_now() - since < BLIND_WAIT;

	ssize_t length = read(fd, status, sizeof(status) - 1);

	close(fd);
	status[MAX(length, 0)] = '\0';

	const char *name_end = strrchr(status, ')');

	return name_end && name_end[1] && (name_end[2] == 'R' || name_end[2] == 'D');
}

/*
 * The kernel reads the iovecs when the call begins. A copier that has not got that far, however
 * long it is stopped for, will find its canary gone. So there is only a call in progress to wait
 * for.
 */
static COLD void revoke_copy(const struct peer *peer, struct direct_copy *record)
{
	UNDISTURBED_SCOPE;
	uint32_t serial = record->serial;
	uint64_t start = host_now();

	__atomic_store_n(&record->remote[0].iov_base, NULL, __ATOMIC_SEQ_CST);
	while (record->qpn && record->serial == serial &&
	       may_be_copying(peer->pid, record->thread, start))
		sleep_for(REVOKE_NAP);
}

void local_revoke(struct local_link *link, uint32_t qpn, uint32_t rkey)
{
	/* Those of other branches too, for an initiator may not have heard of our lanes. */
	list_for_each(node, &link->trunk->rails) {
		struct peer *peer = container_of(node, struct peer, rail_link);
		struct direct_copy *record = peer->in.channel ? &peer->in.channel->copy : NULL;
		uint32_t copied_qpn = record ? record->qpn : 0;

		if (copied_qpn && (qpn ? copied_qpn == qpn : record->rkey == rkey))
			revoke_copy(peer, record);
	}
}
