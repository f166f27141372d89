/* The command as a user meets it. */
#include "support/shell_case.h"

#include <signal.h>
#include <stdlib.h>

#define RUN "verbatim run --fabric private "
#define PRELOAD "LD_PRELOAD=$PREFIX/lib/libverbatim.so "
#define FAILING_VERB "\"$BUILT/cli-plain\""
#define EXPLANATION "^verbatim: ibv_create_cq.*EINVAL"

static const struct shell_case cases[] = {
	/* clang-format off */
	{ "version", "verbatim --version", 0, "^verbatim " VERBATIM_VERSION "$" },
	{ "help", "verbatim --help", 0, "^  --fabric NAME +meet" },
	{ "help of run", "verbatim run -h", 0, "VERBATIM_FABRIC" },
	{ "settings", "verbatim settings", 0, "^cross-memory +on +on or off +copy" },
	{ "a full disk is noticed", "verbatim settings >/dev/full", 1, NULL, "No space left" },
	{ "the manual has every command, option and setting",
	  "{ verbatim --help | grep -oE '^  --[a-z-]+|VERBATIM_[A-Z]+|verbatim [a-z]+';"
	  "  verbatim settings | grep -oE '^[a-z-]+'; } | while read -r name; do"
	  "  grep -qe \"\\`$name\" \"$MANUAL\" || echo \"$name\"; done" },

	{ "no command", "verbatim", 2, NULL, "no command given" },
	{ "no such command", "verbatim ib_write_bw", 2, NULL, "verbatim run -- ib_write_bw" },
	{ "no program", "verbatim run --quiet --", 2, NULL, "no program given" },
	{ "misspelt option", "verbatim run --fabirc a -- true", 2, NULL,
	  "^verbatim: unknown option '--fabirc'; did you mean '--fabric'\\?$" },
	{ "setting as an option", "verbatim run --devices=2 -- true", 2, NULL, "--set devices=" },
	{ "lone dash", "verbatim run - true", 2, NULL, "unknown option '-'" },
	{ "missing value", "verbatim run --fabric -- true", 2, NULL, "--fabric needs a value" },
	{ "bad value", "verbatim run --set max-sge=99 -- true", 2, NULL,
	  "^verbatim: --set: max-sge must be 1 to 32, not '99'$" },
	{ "bad variable", "VERBATIM_SET=device=2 verbatim run -- true", 2, NULL,
	  "^verbatim: VERBATIM_SET: .*'device'; did you mean 'devices'" },
	{ "log in no folder", "verbatim run --log no/log -- true", 2, NULL, "--log: .*No such file" },
	{ "log is a folder", "verbatim run --log bin -- true", 2, NULL, "--log: .*Is a directory" },

	{ "exit status", "verbatim run -- sh -c 'exit 42'", 42 },
	{ "arguments pass untouched", "verbatim run printf '[%s]' --quiet '' 'a b' --", 0,
	  "^\\[--quiet]\\[]\\[a b]\\[--]$" },
	{ "signals reach the program",
	  "mkfifo ready; verbatim run -- sh -c 'trap \"exit 7\" TERM; : >ready;"
	  "while :; do sleep 0.01; done' & : <ready; kill $!; wait $!", 7 },
	{ "death by a signal", "exec verbatim run -- sh -c 'kill -USR1 $$'", 128 + SIGUSR1 },
	{ "not in PATH", "verbatim run -- no-such", 127, NULL, "no-such: command not found" },
	{ "no such file", "verbatim run -- ./no-such", 127, NULL, "No such file" },
	{ "not executable", ": >bin/text; verbatim run -- text", 126, NULL, "Permission denied" },
	{ "a folder", "verbatim run -- ./bin", 126, NULL, "Is a directory" },
	{ "script without #!", "echo 'echo hi' >s; chmod +x s; verbatim run ./s", 0, "^hi$" },
	{ "script without its interpreter", "echo '#!/no/sh' >s; chmod +x s; verbatim run ./s", 127,
	  NULL, "interpreter was not found" },

	{ "static", "verbatim run -- \"$BUILT/cli-static\"", 126, NULL, "is statically linked" },
	{ "static PIE", "verbatim run -- \"$BUILT/cli-static-pie\"", 126, NULL, "statically linked" },
	{ "static interpreter",
	  "cp \"$BUILT/cli-static\" .; echo '#! ./cli-static -x' >s; chmod +x s; verbatim run ./s",
	  126, NULL, "its interpreter ./cli-static is statically linked" },
	{ "the loader is not static",
	  RUN "-- $(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*') /usr/bin/ibv_devices", 0, "verbatim0" },
	{ "foreign architecture",
	  "cp /bin/true riscv; printf '\\363' | dd of=riscv bs=1 seek=18 conv=notrunc status=none;"
	  "verbatim run -- ./riscv", 126, NULL, "built for another architecture" },
	{ "setuid", "$UNPRIVILEGED verbatim run -- su --version", 126, NULL, "su: it is setuid" },
	{ "setgid", "$UNPRIVILEGED verbatim run -- chage --help", 126, NULL, "it is setgid" },
	{ "setuid to oneself", "cp /bin/true same; chmod u+s same; verbatim run -- ./same" },
	{ "file capabilities",
	  "cp /bin/true capable; $([ \"$UNPRIVILEGED\" ] || echo unshare -r) "
	  "setcap cap_ipc_lock+p capable; $UNPRIVILEGED verbatim run -- ./capable", 126, NULL,
	  "it has file capabilities" },

	{ "through a symbolic link", "ln -s bin/verbatim link; ./link run ibv_devices", 0,
	  "verbatim0" },
	{ "library missing", "rm lib/*; verbatim run true", 126, NULL, "lib/libverbatim.so: No such" },
	{ "space in the library's path", "mkdir 'a b'; mv bin lib 'a b'; 'a b/bin/verbatim' run true",
	  126, NULL, "no space or colon" },
	{ "LD_PRELOAD is kept", "LD_PRELOAD='libm.so.6 libdl.so.2' verbatim run printenv LD_PRELOAD",
	  0, "^libm.so.6:libdl.so.2:/[^:]*/libverbatim.so$" },
	{ "nested runs load one library",
	  "ASAN_OPTIONS=a=1 verbatim run verbatim run printenv LD_PRELOAD ASAN_OPTIONS", 0,
	  "^/[^:]*/libverbatim.so\nverify_asan_link_order=0:a=1$" },
	{ "nested runs add up their settings",
	  RUN "--set devices=2 --set device-name=a0 verbatim run --set=device-name=b0 ibv_devices", 0,
	  "b0.*\n.*b1" },
	{ "nested runs share a private fabric",
	  RUN "sh -c 'printenv VERBATIM_FABRIC; verbatim run printenv VERBATIM_FABRIC' | uniq -c", 0,
	  " 2 private-[0-9a-f]{16}$" },
	{ "a private fabric with LD_PRELOAD alone",
	  "for shell in sh bash; do VERBATIM_FABRIC=private " PRELOAD "$shell -c "
	  "'printenv VERBATIM_FABRIC; printenv VERBATIM_FABRIC'; done | uniq -c", 0,
	  " 2 private-.*\n +2 private-" },
	{ "settings with LD_PRELOAD alone", "VERBATIM_SET=device-name=mlx5_0 " PRELOAD "ibv_devices",
	  0, "mlx5_0" },
	{ "a bad setting with LD_PRELOAD alone", "VERBATIM_SET=devices=0 " PRELOAD FAILING_VERB, 1,
	  NULL, "^verbatim: .*VERBATIM_SET: devices must be 1 to 16" },

	{ "a failure is explained", RUN FAILING_VERB, 0, "^verbatim0$", EXPLANATION },
	{ "quiet", RUN "--quiet " FAILING_VERB, 0, "^verbatim0$" },
	{ "the log has the pid and stays put",
	  RUN "--log %p.log env -C / " FAILING_VERB " & wait $!; cat $!.log", 0, EXPLANATION },
	{ "the log is appended to", "echo old >log; " RUN "--log log " FAILING_VERB "; cat log", 0,
	  "^old\n" EXPLANATION },
	{ "AddressSanitizer", RUN "\"$BUILT/cli-asan\"", 0, "^verbatim0$", EXPLANATION },
	{ "gdb", RUN "gdb -nx -batch -iex 'set debuginfod enabled off' -ex run --args " FAILING_VERB,
	  0, "^verbatim0\n(.*\n)*.*exited normally", EXPLANATION },
	/* clang-format on */
};

int main(void)
{
	setenv("BUILT", BUILT, true);
	setenv("MANUAL", MANUAL, true);
	return shell_cases_run(cases, ARRAY_SIZE(cases));
}
