/* The installed tree, after it has been staged under DESTDIR and moved elsewhere. */
#include "support/shell_case.h"

#include <stdlib.h>

/* Unlike `cmake --install`, this leaves no manifest in the build folder. */
#define INSTALL                                                                  \
	"rm -r bin lib; DESTDIR=$PWD/stage cmake -DCMAKE_INSTALL_PREFIX=/opt/v " \
	"-P \"$BUILD/packaging/cmake_install.cmake\" >log && mv stage/opt/v/* . || exit; "
#define TAB(line)                                                                                  \
	"\"$SOURCE/tests/install/complete\" share/bash-completion/completions/verbatim '" line "'" \
	";"
#define LOGGED(line) "{ " line "; } >log 2>&1 || { cat log; exit 1; }; "

static const struct shell_case
	cases[] = {
		/* clang-format off */
	{ "the command finds the library and the node",
	  INSTALL "verbatim run --fabric private -- sh -c 'ibv_devices; verbatim rds config node-idle=1 &&"
	  " echo ${LD_PRELOAD#$PREFIX}'", 0, "verbatim0(.*\n)*/lib/libverbatim.so$" },
	{ "nothing knows the prefix or the build folder",
	  INSTALL "find stage -type f; grep -rl /opt/v bin lib include share; grep -rIlF \"$BUILD\" lib;"
	  "readelf -d bin/* lib/*verbatim* | grep PATH", 1 },
	{ "pkg-config", INSTALL "export PKG_CONFIG_PATH=$PWD/lib/pkgconfig;"
	  "c++ \"$SOURCE/tests/faults/cxx.cpp\" $(pkg-config --cflags --libs verbatim) &&"
	  "VERBATIM_FABRIC=private VERBATIM_QUIET=on ./a.out &&"
	  "test \"verbatim $(pkg-config --modversion verbatim)\" = \"$(verbatim --version)\"",
	  0, "^rule 1 fired 1 time$" },
	{ "the manual's lines for CMake", INSTALL "mkdir p; cp \"$SOURCE/tests/faults/cxx.cpp\" p;"
	  "{ printf '%s\\n' 'project(p CXX)' 'enable_testing()' 'add_executable(my-test cxx.cpp)';"
	  "  sed -n '/^```cmake/,/^```/{/```/!p}' \"$SOURCE/docs/install.md\"; } >p/CMakeLists.txt;"
	  LOGGED("cmake -S p -B b && cmake --build b && b/my-test") "cd b && ctest -V", 0, "hca_id:.verbatim0" },
	/* The port is taken on the fabric around them, as the second run shows. */
	{ "GoogleTest under ctest -j", INSTALL "export VERBATIM_FABRIC=install-$$;"
	  "verbatim run -- rping -s -a 127.0.0.1 -p 7471 &"
	  LOGGED("cmake -S \"$SOURCE/examples/googletest\" -B b && cmake --build b")
	  "until grep -q $VERBATIM_FABRIC/cm.p /proc/net/unix; do sleep 0.02; done; cd b;"
	  "ctest -j 8 && verbatim run -- ctest -j 8 && ! ./my-tests 2>&1", 0,
	  "0 tests failed out of 2(.*\n)*.*0 tests failed out of 2(.*\n)*.*2 FAILED TESTS" },

	{ "the manual pages are well formed", INSTALL "mandoc -Tlint -Werror share/man/man?/* &&"
	  "for page in share/man/man?/*; do mandoc -Tascii $page | sed 's/.\\x08//g' |"
	  "grep -E '\\]\\([^17]|^ *\\|---|```'; done", 1 },
	{ "the manual pages lose no word but those at the heads of tables",
	  INSTALL "words() { tr -cs 'A-Za-z0-9' '\\n' | tr A-Z a-z | sort -u; };"
	  "for topic in usage faults rds; do page=$(ls share/man/man7/*-$topic.7 2>log || echo share/man/man1/*);"
	  "mandoc -Tascii $page | sed 's/.\\x08//g' | words >have;"
	  "sed -E '1d; /^```/d; s/\\]\\([^)]*\\)//g' \"$SOURCE/docs/$topic.md\" | tac | sed '/^|---/,+1d' |"
	  "words | grep . | comm -23 - have; done" },
	{ "a manual page has its name, its options and its links",
	  INSTALL "mandoc -Tascii -Owidth=200 share/man/man1/verbatim.1 | sed 's/.\\x08//g'", 0,
	  "^ +verbatim - an RDMA NIC(.*\n)*SYNOPSIS\n +verbatim run (.*\n)* +--fault RULE\n"
	  " +Variable: VERBATIM_FAULT\n +Injects a fault \\(see verbatim-faults\\(7\\)\\)" },

	{ "Tab: commands", INSTALL TAB("verbatim ") TAB("verbatim rds "), 0,
	  "^run inject explore .* rds settings checks --help --version\ninfo stats config flush node$" },
	{ "Tab: options", INSTALL TAB("verbatim run --fa") TAB("verbatim explore --fa") TAB("verbatim inject --")
	  TAB("verbatim top --j") TAB("verbatim stat --j") TAB("verbatim rds flush --t") TAB("verbatim rds node --n"), 0,
	  "^--fabric --fault --faults\n--fatal --fabric --fault --faults\n--pid --all --fabric --list --remove\n"
	  "\n--json\n--timeout\n--net$" },
	{ "Tab: values", INSTALL TAB("verbatim run --set link-") TAB("verbatim run --set=link-layer=")
	  TAB("verbatim run --set devices=2,break-on=e") TAB("verbatim run --set devices=2,gid")
	  TAB("verbatim run --skip leaks,meml") TAB("verbatim run --net lo"), 0,
	  "^link-layer= link-replay=\nethernet infiniband\nerror\n2,gid-layout=\nleaks,memlock\nlo$" },
	{ "Tab: the program", INSTALL TAB("verbatim run -- ibv_devinf") TAB("verbatim run -- ls --fa"), 0,
	  "^ibv_devinfo.*\n\n$" },
		/* clang-format on */
	};

int main(void)
{
	setenv("BUILD", BUILD, true);
	setenv("SOURCE", SOURCE, true);
	return shell_cases_run(cases, ARRAY_SIZE(cases));
}
