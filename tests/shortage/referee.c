#include "shortage/referee.h"

#include "rds_net/hosts.h"
#include "shortage/shim.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* Linux 6.6 can hand the core straight to the referee and back. */
#define NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define NOTIF_WAKES_HERE 1
#define STANDARD_DESCRIPTORS 3

#define KIND(name, ...) [SYS_##name] = { #name, __VA_ARGS__ }

/* Any other call fails with ENOMEM. */
static const struct kind kinds[CALLS] = {
	[ALLOCATION] = { "allocation", ENOMEM },
	KIND(accept4, ENFILE, MAKES_DESCRIPTOR),
	KIND(epoll_create1, ENFILE, MAKES_DESCRIPTOR),
	KIND(eventfd2, ENFILE, MAKES_DESCRIPTOR),
	KIND(fcntl, EMFILE, MAKES_DESCRIPTOR),
	KIND(memfd_create, ENFILE, MAKES_DESCRIPTOR),
	KIND(openat, ENFILE, MAKES_DESCRIPTOR),
	KIND(recvmsg, ENOMEM, MAKES_DESCRIPTOR),
	KIND(signalfd4, ENFILE, MAKES_DESCRIPTOR),
	KIND(socket, ENFILE, MAKES_DESCRIPTOR),
	KIND(socketpair, ENFILE, MAKES_DESCRIPTOR),
	KIND(timerfd_create, ENFILE, MAKES_DESCRIPTOR),
	KIND(ppoll, ENOMEM, POLLS),
	KIND(recvmmsg, ENOMEM, POLLS),
	KIND(clone, EAGAIN),
	KIND(clone3, EAGAIN),
	KIND(epoll_ctl, ENOSPC),
	KIND(getrandom, ENOSYS),
	KIND(getsockname, ENOBUFS),
	KIND(read, ENOMEM),
	KIND(sendmmsg, ENOBUFS),
	KIND(sendmsg, ENOBUFS),
	KIND(sendto, ENOBUFS),
};

/*
 * No shortage makes these fail, with the arguments that they get here. brk() is the allocator's,
 * write() goes to an eventfd or a log, and msync()'s ENOMEM says that there is no mapping.
 */
static const unsigned infallible[] = {
	SYS_brk,
	SYS_clock_gettime,
	SYS_clock_nanosleep,
	SYS_close,
	SYS_close_range,
	SYS_dup3,
	SYS_epoll_pwait,
	SYS_exit,
	SYS_exit_group,
	SYS_fstat,
	SYS_futex,
	SYS_geteuid,
	SYS_getpid,
	SYS_getppid,
	SYS_gettid,
	SYS_getuid,
	SYS_ioctl,
	SYS_kill,
	SYS_msync,
	SYS_munmap,
	SYS_prlimit64,
	SYS_pselect6,
	SYS_recvfrom,
	SYS_rseq,
	SYS_rt_sigaction,
	SYS_rt_sigprocmask,
	SYS_rt_sigreturn,
	SYS_sched_yield,
	SYS_set_robust_list,
	SYS_setsid,
	SYS_shutdown,
	SYS_tgkill,
	SYS_timerfd_settime,
	SYS_wait4,
	SYS_waitid,
	SYS_write,
#ifdef SYS_epoll_wait
	SYS_dup2,
	SYS_epoll_wait,
#endif
};

struct match *match;

static _Atomic int listener;
static pthread_mutex_t relief = PTHREAD_MUTEX_INITIALIZER;
static pid_t starved;
static struct rlimit usual_limit;

struct kind kind_of(unsigned call)
{
	static _Thread_local char name[24];

	if (kinds[call].name)
		return kinds[call];
	snprintf(name, sizeof(name), "call-%u", call);
	return (struct kind){ name, ENOMEM };
}

static bool is_infallible(const struct seccomp_data *call)
{
	if (call->nr == SYS_epoll_ctl)
		return (int)call->args[1] != EPOLL_CTL_ADD;
	if (call->nr == SYS_fcntl)
		return (int)call->args[1] != F_DUPFD && (int)call->args[1] != F_DUPFD_CLOEXEC;
	return call->nr >= ALLOCATION;
}

static ino_t host_of(pid_t pid)
{
	struct stat status = { 0 };
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/ns/net", pid);
	stat(path, &status);
	return status.st_ino;
}

static void note_node(pid_t pid)
{
	for (unsigned i = 0; i < MOST_NODES; i++) {
		if (atomic_compare_exchange_strong(&match->nodes[i], &(pid_t){ 0 }, pid))
			break;
	}
	if (host_of(pid) != host_of(getpid()))
		return;
	match->pids[NODE] = pid;
	match->blocks[NODE] = 0;
}

static enum party party_of(pid_t thread)
{
	enum party party = CLIENT;

	while (party < PARTIES && (!match->pids[party] || tgkill(match->pids[party], thread, 0)))
		party++;
	return party;
}

static void take_descriptors(pid_t pid)
{
	pthread_mutex_lock(&relief);
	if (match->is_on && !prlimit(pid, RLIMIT_NOFILE, NULL, &usual_limit)) {
		starved = pid;
		prlimit(pid, RLIMIT_NOFILE,
			&(struct rlimit){ STANDARD_DESCRIPTORS, usual_limit.rlim_max }, NULL);
	}
	pthread_mutex_unlock(&relief);
}

void referee_relieve(void)
{
	pthread_mutex_lock(&relief);
	match->is_on = false;
	if (starved)
		prlimit(starved, RLIMIT_NOFILE, &usual_limit, NULL);
	starved = 0;
	pthread_mutex_unlock(&relief);
}

/* Returns the errno with which the call is to fail, or 0. */
static int judge(enum party party, unsigned call)
{
	const struct fault *fault = &match->fault;
	unsigned nth = match->is_on ? ++match->counts[party][call] : 0;

	if (!nth || party != fault->party || call != fault->call || !fault->nth || nth < fault->nth)
		return 0;
	if (nth == fault->nth)
		match->struck_at = now();
	if (!fault->lasts || call == ALLOCATION)
		return nth == fault->nth || fault->lasts ? kind_of(call).error : 0;
	if (nth == fault->nth)
		take_descriptors(match->pids[party]);
	return 0;
}

static int hear_shim(enum party party, enum shim_news news)
{
	int error = news <= SHIM_RESIZES ? judge(party, ALLOCATION) : 0;

	if (!error && news != SHIM_RESIZES)
		match->blocks[party] += news == SHIM_FREES ? -1 : 1;
	return error;
}

static int hear(const struct seccomp_notif *notice)
{
	const struct seccomp_data *call = &notice->data;
	enum party party = party_of((pid_t)notice->pid);

	if (call->nr == SYS_SHIM && call->args[1] == SHIM_IS_IN_NODE)
		note_node((pid_t)notice->pid);
	else if (party == PARTIES && (pid_t)notice->pid != getpid() &&
		 (call->nr == SYS_clone || call->nr == SYS_execve))
		return judge(NODE, call->nr);
	else if (party != PARTIES && call->nr == SYS_SHIM)
		return hear_shim(party, call->args[1]);
	else if (party != PARTIES && !is_infallible(call))
		return judge(party, call->nr);
	return 0;
}

/* It must not allocate: fork() waits for it with the allocator locked. */
static void *run(void *unused)
{
	while (!listener)
		usleep(100);
	ioctl(listener, NOTIF_SET_FLAGS, NOTIF_WAKES_HERE);
	for (;;) {
		struct seccomp_notif notice = { 0 };

		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notice))
			continue;

		struct seccomp_notif_resp answer = { notice.id, .error = -hear(&notice) };

		if (!answer.error && notice.data.nr == SYS_SHIM && (pid_t)notice.pid != getpid())
			answer.val = match->skipped_seconds;
		else if (!answer.error)
			answer.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
	}
	return NULL;
}

void referee_start(void)
{
	struct sock_filter code[ARRAY_SIZE(infallible) + 3] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
	};
	unsigned length = 1;
	pthread_t thread;

	for (unsigned left = ARRAY_SIZE(infallible); left; left--)
		code[length++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K,
							      infallible[left - 1], left, 0);
	code[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
	code[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	match = shared_memory(sizeof(*match));
	/* Before the filter, which it would inherit. */
	assert_int_equal(pthread_create(&thread, NULL, run, NULL), 0);
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	listener =
		(int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
			     &(struct sock_fprog){ length, code });
	assert_true(listener > 0);
}

void referee_disown(void)
{
	close(listener);
}
