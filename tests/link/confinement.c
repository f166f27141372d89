#include "link/confinement.h"

#include "verbs/fixture.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int own_namespace;

static void refuse_copies(int error)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
	};
	struct sock_fprog program = { ARRAY_SIZE(code), code };

	assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

static void give_child_a_namespace(void)
{
	own_namespace = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
	assert_int_equal(unshare(CLONE_NEWPID), 0);
}

/* Until this, the parent could start no thread. */
static void take_namespace_back(void)
{
	assert_int_equal(setns(own_namespace, CLONE_NEWPID), 0);
	close(own_namespace);
}

void confine(void)
{
	const char *confinement = getenv("CONFINEMENT") ?: "";

	if (!strcmp(confinement, "EPERM"))
		refuse_copies(EPERM);
	else if (!strcmp(confinement, "ENOSYS"))
		refuse_copies(ENOSYS);
	else if (!strcmp(confinement, "pid_namespaces"))
		pthread_atfork(give_child_a_namespace, take_namespace_back, NULL);
}

bool is_confined(void)
{
	return getenv("CONFINEMENT");
}
