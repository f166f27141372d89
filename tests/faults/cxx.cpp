// The C interface from C++, in a program that links the library and is not run by the command.
#include <cerrno>
#include <cstdio>
#include <verbatim/verbatim.h>

int main()
{
	ibv_device **devices = ibv_get_device_list(nullptr);
	ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : nullptr;
	int rule = verbatim_add_rule("fail verb=ibv_alloc_pd errno=%s", "ENOMEM");

	if (!context || ibv_alloc_pd(context) || errno != ENOMEM)
		return 1;
	std::printf("rule %d fired %d time\n", rule, static_cast<int>(verbatim_rule_firings(rule)));
	return verbatim_remove_rule(rule) || !ibv_alloc_pd(context);
}
