/*
 * Who drives the engine. A program that polls does it all, and costs its peers no system call. When
 * it stops, which it does without notice, the progress thread takes over.
 */
#include "host/engine.h"
#include "host/system.h"

#include <sched.h>

/* Empty polls that show a program to be polling, and not just emptying a CQ before it sleeps. */
#define POLLS_TO_ATTEND 16
/* A poller that has found nothing for this long offers its core to whoever it may wait for. */
#define IDLE_INTERVAL (20 * MICROSECOND)
#define POLLS_PER_CLOCK_READING 256

/* A spin ends when nothing has come for this long. */
#define SPIN_WINDOW (50 * MICROSECOND)
/* A spinner that stands still for this long has lost its core to a thread that needs it. */
#define PREEMPTED (500 * MICROSECOND)
/* The progress thread breaks off to see to its descriptors and timers. */
#define SPIN_SLICE MILLISECOND

#define SHORTEST_SPIN_BACKOFF (100 * MICROSECOND)
#define SHORTEST_DISTRUST (10 * MILLISECOND)

static void publish_attention(struct host *host)
{
	struct attendance *attendance = &host->attendance;
	uint8_t attention = attendance->attention_if_polling[attendance->is_polling];

	if (attention != attendance->attention) {
		attendance->attention = attention;
		atomic_store_explicit(&host->link.home->attention, attention, memory_order_relaxed);
	}
}

static enum attention attention_if(const struct host *host, bool is_polling)
{
	const struct attendance *attendance = &host->attendance;

	/* The one word has to speak for several threads. */
	if (host_is_split(host))
		return ATTENTION_POLLING;
	if (attendance->spinners)
		return ATTENTION_SPINNING;
	if (attendance->is_fickle)
		return ATTENTION_FICKLE;
	return is_polling && attendance->is_attended ? ATTENTION_POLLING : ATTENTION_AWAY;
}

/* After a change in who is looking. The fence pairs with the one in local_flush(). */
static void publish_attendance(struct host *host)
{
	struct attendance *attendance = &host->attendance;
	bool is_looking = attendance->is_attended || attendance->spinners;

	host->link.may_be_patient = is_looking;
	if (!is_looking)
		branches_rejoin(host);
	if (host->udp.owner)
		udp_set_attention(&host->udp,
				  attendance->spinners ||
					  (attendance->is_attended && !attendance->is_fickle),
				  attendance->is_attended && !attendance->is_forgetful);
	if (host_is_branch(host))
		return;
	if (!is_looking) {
		local_end_patience(&host->link);
		/* Peers that saw us looking did not fence: see peer_notify(). */
		if (!host->link.home->sleep_epoch)
			attendance->look_again_at = host_now() + TICK;
		attendance->sleep_epoch = attendance->sleep_epoch % UINT32_MAX + 1;
	}
	attendance->attention_if_polling[false] = attention_if(host, false);
	attendance->attention_if_polling[true] = attention_if(host, true);
	publish_attention(host);
	if (!is_looking || host->link.home->sleep_epoch)
		host->link.home->sleep_epoch = is_looking ? 0 : attendance->sleep_epoch;
	atomic_thread_fence(memory_order_seq_cst);
}

void attendance_init(struct host *host)
{
	host->attendance = (struct attendance){ .polls_until_attended = POLLS_TO_ATTEND,
						.look_again_at = NEVER };
	publish_attendance(host);
}

void attendance_branch(struct host *branch)
{
	struct host *trunk = branch->branching.trunk;

	publish_attendance(trunk);
	branch->attendance = (struct attendance){
		.is_attended = true,
		.is_forgetful = trunk->attendance.is_forgetful,
		.corking = trunk->attendance.corking,
		.waits_by_spinning = trunk->attendance.waits_by_spinning,
		.attention = ATTENTION_POLLING,
		.attention_if_polling = { ATTENTION_POLLING, ATTENTION_POLLING },
		.spinners = branch->attendance.spinners,
		.look_again_at = NEVER,
	};
	branch->progress = (struct progress){ .stand_in_poll = 1 };
	publish_attendance(branch);
}

static bool has_output(const struct host *host)
{
	return nic_has_work(&host->nic) || host->link.held_ack_count ||
	       !list_is_empty(&host->link.touched) || host->udp.has_output;
}

static OUT_OF_LINE void send_ready(struct host *host)
{
	struct local_link *link = &host->link;

	if (nic_has_work(&host->nic))
		nic_run(&host->nic);
	if (unlikely(link->held_ack_count))
		local_release_acks(link);
	if (!list_is_empty(&link->touched))
		local_flush(link);
	if (unlikely(host->udp.has_output))
		udp_push(&host->udp);
}

bool drive(struct host *host)
{
	bool has_worked = local_poll(&host->link);

	if (unlikely(host->udp.is_in_use))
		has_worked |= udp_poll(&host->udp);
	if (likely(!has_output(host)))
		return has_worked;
	has_worked |= nic_has_work(&host->nic);
	send_ready(host);
	return has_worked;
}

/* What is left to do waits for the next poll, if one is to be expected. */
static void hand_over(struct host *host)
{
	if (likely(host->attendance.is_attended))
		return;

	bool has_chores = nic_has_work(&host->nic) || !list_is_empty(&host->link.congested);
	uint64_t deadline = has_chores ? 0 : host_deadline(host);

	if (unlikely(deadline <
		     atomic_load_explicit(&host->progress.deadline, memory_order_relaxed)))
		progress_wake_by(host, deadline);
}

struct nic *host_enter(struct host *host)
{
	if (!lock_take(&host->lock))
		return NULL;
	branches_rejoin(host);
	return &host->nic;
}

static COLD struct host *move_on(struct host *host, struct nic *const *home)
{
	while (nic_at(home) != &host->nic) {
		/* What it left undone has moved with the object. */
		if (host_is_branch(host) && !host_is_split(host))
			lock_drop(&host->lock);
		else
			host_leave(host);
		host = host_of(nic_at(home));
		lock_take(&host->lock);
	}
	return host;
}

/* An object moves only while both locks are held, so it stays once we have found it. */
static struct host *follow(struct host *host, struct nic *const *home)
{
	return likely(nic_at(home) == &host->nic) ? host : move_on(host, home);
}

struct host *host_enter_home(struct nic *const *home)
{
	struct host *host = host_of(nic_at(home));

	return likely(lock_take(&host->lock)) ? follow(host, home) : NULL;
}

struct host *host_enter_at_once(struct nic *const *home)
{
	struct host *host = host_of(nic_at(home));

	if (unlikely(tap_may_fail_verbs()) || !lock_take_favoured(&host->lock))
		return NULL;
	if (likely(nic_at(home) == &host->nic))
		return host;
	lock_drop_favoured(&host->lock);
	return NULL;
}

void host_leave_at_once(struct host *host)
{
	lock_drop_favoured(&host->lock);
}

void host_leave(struct host *host)
{
	if (unlikely(has_output(host)))
		send_ready(host);
	hand_over(host);
	lock_drop(&host->lock);
}

static OUT_OF_LINE void leave_with_work(struct host *host)
{
	host_leave(host);
}

void host_leave_quietly(struct host *host)
{
	if (unlikely(nic_has_work(&host->nic)))
		leave_with_work(host);
	else
		lock_drop(&host->lock);
}

static COLD void attend(struct host *host)
{
	host->attendance.is_attended = true;
	publish_attendance(host);
	if (!host->progress.is_ticking)
		progress_wake_by(host, 0);
}

static void stop_attending(struct host *host)
{
	host->attendance.is_attended = false;
	host->attendance.polls_until_attended = POLLS_TO_ATTEND;
	publish_attendance(host);
}

static COLD void idle(struct host *host)
{
	struct attendance *attendance = &host->attendance;
	uint64_t now = host_now();

	if (attendance->idle_polls == POLLS_PER_CLOCK_READING)
		attendance->idle_since = now;
	if (now - attendance->idle_since < IDLE_INTERVAL)
		return;
	attendance->idle_polls = 0;
	local_nudge(&host->link);
	lock_drop(&host->lock);
	sched_yield();
	lock_take(&host->lock);
}

static void count_poll(struct host *host)
{
	if (unlikely((int32_t)(++host->attendance.polls - host->progress.stand_in_poll) >= 0))
		progress_stand_in(host);
}

static void set_polling(struct host *host, bool is_polling)
{
	if (host->attendance.is_polling != is_polling) {
		host->attendance.is_polling = is_polling;
		publish_attention(host);
	}
}

/*
 * A program that polls for its WRITE to complete and then spins on memory would leave the peer's
 * WRITE to the progress thread. So the poll stays for that, and from then on each ACK rides behind
 * the WRITE that answers, which brings both to a poller.
 */
static COLD void await_write(struct host *host)
{
	struct attendance *attendance = &host->attendance;
	uint64_t until = host_now() + SPIN_WINDOW;

	while (host->udp.has_written && host_now() < until)
		drive(host);
	attendance->awaits_writes = !host->udp.has_written;
	if (attendance->awaits_writes)
		attendance->write_wait.period /= 2;
	else
		backoff_extend(&attendance->write_wait, until, SHORTEST_DISTRUST);
}

/*
 * UC and UD requests complete at once, so their CQ need never be empty. The poll for them counts
 * all the same, and sends them. One that finds a receive first takes no more from the network.
 */
bool host_is_owed_a_poll(const struct host *host, const struct cq *cq)
{
	return unlikely(host->udp.is_owed_a_poll) && !(cq_oldest(cq)->wc.opcode & IBV_WC_RECV);
}

struct host *host_poll(struct host *host, struct cq *cq)
{
	struct attendance *attendance = &host->attendance;

	if (cq_is_empty(cq) || host_is_owed_a_poll(host, cq)) {
		host->udp.is_owed_a_poll = false;
		cq->poller = lock_thread();
		count_poll(host);
		if (unlikely(!attendance->is_attended) && !--attendance->polls_until_attended)
			attend(host);
		if (drive(host)) {
			attendance->idle_polls = 0;
			/* Polls stand for time, and a completion keeps the program away a while. */
			attendance->polls += cq->written - cq->polled;
			if (unlikely(attendance->awaits_writes) && host->udp.has_written &&
			    !cq_is_empty(cq))
				await_write(host);
			hand_over(host);
		} else if (unlikely(++attendance->idle_polls % POLLS_PER_CLOCK_READING == 0)) {
			idle(host);
		}
		if (unlikely(lock_is_wanted(&host->lock)) && !cq_looks_ready(cq))
			lock_step_back(&host->lock);
		host = follow(host, &cq->nic);
	}
	set_polling(host, cq_is_empty(cq));
	return host;
}

void host_note_catch(struct host *host)
{
	set_polling(host, false);
}

void host_expect_poll(struct host *host)
{
	set_polling(host, true);
}

void host_expect_sleep(struct host *host)
{
	struct attendance *attendance = &host->attendance;

	attendance->polls_until_attended = POLLS_TO_ATTEND;
	if (attendance->is_attended && !attendance->waits_by_spinning) {
		stop_attending(host);
		if (drive(host))
			progress_wake_by(host, 0);
	}
}

enum spin_end {
	SPIN_BROKEN_OFF,
	SPIN_RAN_DRY,
	SPIN_WASTED,
};

static enum spin_end spin(struct host *host, struct nic *const *home, const bool *should_stop,
			  uint64_t start)
{
	uint64_t now = start, last_work = start;
	bool has_worked = false;

	while (!*should_stop && now - start < SPIN_SLICE) {
		bool is_working = drive(host);
		uint64_t before = now;

		if (unlikely(lock_is_wanted(&host->lock)))
			lock_step_back(&host->lock);
		if (nic_at(home) != &host->nic || *should_stop)
			break;
		now = host_now();
		if (now - before > PREEMPTED)
			return SPIN_WASTED;
		if (is_working)
			last_work = now;
		else if (now - last_work > SPIN_WINDOW)
			return has_worked ? SPIN_RAN_DRY : SPIN_WASTED;
		has_worked |= is_working;
	}
	return SPIN_BROKEN_OFF;
}

/*
 * Spinning pays only if the thread has a core to itself, and the peer has another. Nothing tells us
 * that but trying. The caller publishes that the spin has ended.
 */
static bool spin_if_it_pays(struct host *host, struct backoff *backoff, struct nic *const *home,
			    const bool *should_stop)
{
	uint64_t now = host_now();

	if (now < backoff->until)
		return false;
	host->attendance.spinners++;
	publish_attendance(host);

	enum spin_end end = spin(host, home, should_stop, now);

	host->attendance.spinners--;
	if (end == SPIN_WASTED)
		backoff_extend(backoff, host_now(), SHORTEST_SPIN_BACKOFF);
	else
		backoff->period /= 2;
	return end == SPIN_BROKEN_OFF;
}

struct host *host_spin(struct host *host, struct nic *const *home, const bool *has_arrived)
{
	home = home ?: &host->link.nic;
	for (bool has_moved = true; has_moved && !*has_arrived;) {
		const struct host *before = host;

		spin_if_it_pays(host, &host->attendance.event_spin, home, has_arrived);
		if (unlikely(nic_at(home) != &host->nic))
			publish_attendance(host);
		host = follow(host, home);
		has_moved = host != before;
	}
	/* A program that keeps catching its events this way is as good as one that polls. */
	host->attendance.waits_by_spinning = *has_arrived;
	if (*has_arrived) {
		attend(host);
		count_poll(host);
		/* For those who saw us spinning, and so did not ring for what is urgent. */
		drive(host);
	} else {
		stop_attending(host);
		if (drive(host))
			progress_wake_by(host, 0);
	}
	return follow(host, home);
}

bool attendance_spin(struct host *host)
{
	struct attendance *attendance = &host->attendance;

	return spin_if_it_pays(host, &attendance->thread_spin, &host->link.nic,
			       &attendance->is_attended) &&
	       !attendance->is_attended;
}

static void distrust(struct backoff *trust, uint64_t now)
{
	if (now > trust->until + trust->period)
		trust->period = 0;
	backoff_extend(trust, now, SHORTEST_DISTRUST);
}

void attendance_distrust_corking(struct host *host)
{
	distrust(&host->attendance.corking, host_now());
}

void attendance_lapse(struct host *host)
{
	struct attendance *attendance = &host->attendance;
	uint64_t now = host_now();

	if (host->udp.has_corked)
		attendance_distrust_corking(host);
	attendance->waits_by_spinning = false;
	stop_attending(host);
	host->link.took_one_sided = false;
	host->udp.took_one_sided = false;
	drive(host);
	/* That waited for a whole tick. For a while, peers had better not count on the program. */
	if (host->link.took_one_sided || host->udp.took_one_sided)
		distrust(&attendance->trust, now);
}

void attendance_check(struct host *host)
{
	struct attendance *attendance = &host->attendance;
	uint64_t now = host_now();
	bool has_written = host->udp.has_written;

	host->udp.took_one_sided = false;
	drive(host);
	if (!host->udp.took_one_sided)
		return;
	if (has_written && now >= attendance->write_wait.until)
		attendance->awaits_writes = true;
	else
		distrust(&attendance->trust, now);
}

void attendance_review(struct host *host, uint64_t now)
{
	struct attendance *attendance = &host->attendance;

	if (now >= attendance->look_again_at)
		attendance->look_again_at = NEVER;
	local_review(&host->link, now);
	attendance->is_fickle = now < attendance->trust.until;
	attendance->is_forgetful = now < attendance->corking.until;
	publish_attendance(host);
}

bool attendance_prepare_to_sleep(struct host *host)
{
	attendance_review(host, host_now());
	return drive(host) && !host->attendance.is_attended;
}
