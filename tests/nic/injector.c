#include "injector.h"

struct test_injector injector;

static struct verdict rule_on(struct nic *nic, const struct injection_site *site)
{
	bool is_dma = site->point == INJECT_GATHER || site->point == INJECT_SCATTER;

	if (site->point != injector.point || injector.firings == injector.most_firings ||
	    (is_dma && injector.verdict.offset - site->offset >= site->length))
		return (struct verdict){ VERDICT_GO_ON };
	injector.firings++;
	injector.site = *site;
	return injector.verdict;
}

void strike(struct end *end, enum injection_point point, int action, uint32_t offset)
{
	injector =
		(struct test_injector){ point, { action, offset, STALL_TIME }, .most_firings = 1 };
	end->device->nic.config.ops.inject = rule_on;
	nic_watch(&end->device->nic, true);
}
