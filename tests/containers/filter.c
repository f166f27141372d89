/*
 * Runs a command under a seccomp filter like that of a default container. It refuses the calls that
 * Docker refuses and a program like ours might think of, and those that older versions did.
 */
#include "base/base.h"

#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REFUSE(call, error)                                    \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))

static struct sock_filter code[] = {
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
	REFUSE(add_key, EPERM),
	REFUSE(bpf, EPERM),
	REFUSE(clone3, ENOSYS),
	REFUSE(get_mempolicy, EPERM),
	REFUSE(io_uring_setup, EPERM),
	REFUSE(kcmp, EPERM),
	REFUSE(keyctl, EPERM),
	REFUSE(mbind, EPERM),
	REFUSE(membarrier, EPERM),
	REFUSE(mount, EPERM),
	REFUSE(move_pages, EPERM),
	REFUSE(name_to_handle_at, EPERM),
	REFUSE(perf_event_open, EPERM),
	REFUSE(pidfd_getfd, EPERM),
	REFUSE(pidfd_open, ENOSYS),
	REFUSE(process_madvise, EPERM),
	REFUSE(process_vm_readv, EPERM),
	REFUSE(process_vm_writev, EPERM),
	REFUSE(ptrace, EPERM),
	REFUSE(set_mempolicy, EPERM),
	REFUSE(setns, EPERM),
	REFUSE(unshare, EPERM),
	REFUSE(userfaultfd, EPERM),
	BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
};

int main(int argc, char **argv)
{
	struct sock_fprog program = { ARRAY_SIZE(code), code };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		err(EXIT_FAILURE, "seccomp");
	execvp(argv[1], argv + 1);
	err(EXIT_FAILURE, "%s", argv[1]);
}
