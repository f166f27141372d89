/* Prints the first device's name, then asks it for a CQ that is too large. */
#include <infiniband/verbs.h>
#include <limits.h>
#include <stdio.h>

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;

	if (!context)
		return 1;
	puts(ibv_get_device_name(*devices));
	ibv_free_device_list(devices);
	if (ibv_create_cq(context, INT_MAX, NULL, NULL, 0))
		return 1;
	return ibv_close_device(context);
}
