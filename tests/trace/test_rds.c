/* Traces, the checker and explore on RDS between two hosts of in-network. */
#include "trace/stories.h"

/*
 * Each host's node leaves a second after its program, and has the interface until then. That stat
 * looks for it must not keep it.
 */
#define AWAIT_NODES UNTIL("! { on h1 verbatim stat; on h2 verbatim stat; } | grep -q 'RDS node'")
#define PROGRAM                                                                                    \
	" sh -c 'export VERBATIM_NET=eth0; on h2" TELL "rds-between 2 | { read -r _ && on h1" TELL \
	"rds-between 1; }'"

static const struct shell_case cases[] = {
	/* clang-format off */
	{ "the nodes are traced, and pass the checker", RUN "--check --trace t" PROGRAM " >out && verbatim view --lines t |"
	  "jq -sc '[map(.name // empty), (map(select(.e == \"rx\" and .len > 1000).p) | unique | length)]';" AWAIT_NODES, 0,
	  "^\\[\\[\"verbatim-node\",\"verbatim-node\"\\],2\\]$" },
	{ "explore finds nothing wrong with them", "verbatim explore --runs 12" PROGRAM, 0,
	  "^Nothing found in 12 runs.*: [1-9][0-9]* of [0-9]+ rules fired", "active QPs in 2 processes" },
	{ "and nothing to try on one host", "verbatim explore sh -c '" TELL "rds 4000 | head -1 >$TMPDIR/out &"
	  UNTIL("[ -s $TMPDIR/out ]") "'", 3, NULL, "uses no RDMA device, nor RDS with --net" },
	/* clang-format on */
};

int main(void)
{
	return stories_run(cases, ARRAY_SIZE(cases));
}
