/* Everyday tools read the views without a complaint. */
#include "support/command.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define ALL                                                                          \
	"/sys/class/infiniband /sys/class/infiniband_verbs /sys/class/misc/rdma_cm " \
	"/dev/infiniband"
#define PORT "/sys/class/infiniband/verbatim0/ports/1"
#define RDMA "PATH=$PATH:/usr/sbin:/sbin rdma"

static const struct use {
	const char *name, *options, *script, *output;
} uses[] = {
	{ "ls -lR", "", "ls -laR " ALL " | grep -c ^crw-rw-rw-", "2\n" },
	{ "find and cat", "", "find " ALL " -type f -exec cat {} + | grep -c ACTIVE", "1\n" },
	{ "find devices", "--set devices=2", "find " ALL " -type c",
	  "/dev/infiniband/rdma_cm\n/dev/infiniband/uverbs0\n/dev/infiniband/uverbs1\n" },
	{ "grep -r", "", "grep -rl LinkUp " ALL, PORT "/phys_state\n" },
	{ "realpath", "", "realpath -e " PORT "/gids/../state", PORT "/state\n" },
	{ "redirection", "", "cat <" PORT "/rate", "100 Gb/sec (4X EDR)\n" },
	{ "interface", "", "ls /sys/class/infiniband/verbatim0/device/net/", "lo\n" },
	{ "names", "--set devices=2 --set device-name=mlx5_0", "echo /sys/class/infiniband/*",
	  "/sys/class/infiniband/mlx5_0 /sys/class/infiniband/mlx5_1\n" },
	{ "ConnectX GIDs", "--set gid-layout=connectx", "cat " PORT "/gid_attrs/types/[23]",
	  "IB/RoCE v1\nRoCE v2\n" },
	{ "InfiniBand", "--set link-layer=infiniband",
	  "cat " PORT "/link_layer " PORT "/lid; ls " PORT "/gids", "InfiniBand\n0x1\n0\n" },
	{ "rdma dev", "--set devices=2", RDMA " dev | cut -d\\  -f1-4,7-8",
	  "0: verbatim0: node_type ca node_guid 0276:62ff:fe00:0001\n"
	  "1: verbatim1: node_type ca node_guid 0276:62ff:fe00:0002\n" },
	{ "rdma link", "--set devices=2", RDMA " link show verbatim1/1 | xargs",
	  "link verbatim1/1 state ACTIVE physical_state LINK_UP netdev lo\n" },
	{ "rdma link on InfiniBand", "--set link-layer=infiniband", RDMA " link | xargs",
	  "link verbatim0/1 subnet_prefix fe80:0000:0000:0000 lid 1 sm_lid 1 lmc 0 state ACTIVE "
	  "physical_state LINK_UP\n" },
	{ "rdma link add", "", RDMA " link add x type rxe netdev lo 2>&1 | grep -c supported",
	  "1\n" },
	{ "Python", "",
	  "/usr/bin/python3 -c \"import os, pathlib\n"
	  "top = pathlib.Path(\\\"/sys/class/infiniband\\\")\n"
	  "walks = [[step[:3] for step in walk(top, onerror=print)] for walk in (os.walk, "
	  "os.fwalk)]\n"
	  "print(walks[0] == walks[1], *os.listdir(top), "
	  "next(top.rglob(\\\"state\\\")).read_text())\"",
	  "True verbatim0 4: ACTIVE\n\n" },
};

static void check_use(void **state)
{
	const struct use *use = *state;
	struct command command;

	if (command_run(&command, 30, VERBATIM_COMMAND " run %s -- sh -c '%s'", use->options,
			use->script) ||
	    *command.err || strcmp(command.out, use->output) != 0) {
		command_report(&command);
		fail();
	}
	command_free(&command);
}

int main(void)
{
	struct CMUnitTest tests[ARRAY_SIZE(uses)];

	for (size_t i = 0; i < ARRAY_SIZE(uses); i++)
		tests[i] = (struct CMUnitTest){ uses[i].name, check_use,
						.initial_state = (void *)&uses[i] };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
