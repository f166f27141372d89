/* Errors of keys, rights and lengths. */
#include "twins/twins.h"

static void write_past_the_end(bool is_wrong)
{
	struct pair pair = pair_open(SETUP(setup.buffer_size = 4096), true);

	side_post(pair.a, IBV_WR_RDMA_WRITE, 7, SPAN(0, 128), .remote_offset = is_wrong ? 4032 : 0);
	side_expect(pair.a, 7, is_wrong ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
	twin_expect("QP %#x wr_id 7: RDMA WRITE failed", pair.a->self.qpn);
	pair_close(pair);
}

static const struct twins table[] = {
	{ "a WRITE past the end", write_past_the_end, "status 10 \\(remote access error\\)" },
};

int main(int argc, char **argv)
{
	return twins_main(argc, argv, "", table, ARRAY_SIZE(table));
}
