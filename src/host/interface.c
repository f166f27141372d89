#include "host/interface.h"

#include "config/interfaces.h"
#include "wire/ip_address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static int compare_addresses(const void *left, const void *right)
{
	const struct gid_entry *a = left, *b = right;

	if (gid_is_ipv4(&a->gid) != gid_is_ipv4(&b->gid))
		return gid_is_ipv4(&a->gid) ? -1 : 1;
	if (a->ifindex != b->ifindex)
		return a->ifindex < b->ifindex ? -1 : 1;
	return memcmp(&a->gid, &b->gid, sizeof(a->gid));
}

bool interface_list_addresses(uint32_t ifindex, struct address_list *list)
{
	struct ifaddrs *all;
	int error = 0;

	if (getifaddrs(&all))
		return false;
	list->count = 0;
	for (const struct ifaddrs *one = all; one && list->count < ARRAY_SIZE(list->at);
	     one = one->ifa_next) {
		struct gid_entry *entry = &list->at[list->count];

		if (!one->ifa_addr || !gid_from_sockaddr(one->ifa_addr, &entry->gid))
			continue;
		if (interface_find_index(one->ifa_name, &entry->ifindex) == EMFILE)
			error = EMFILE;
		list->count += !ifindex || entry->ifindex == ifindex;
	}
	freeifaddrs(all);
	qsort(list->at, list->count, sizeof(list->at[0]), compare_addresses);
	errno = error;
	return !error;
}

bool interface_get_state(uint32_t ifindex, struct interface_state *state)
{
	struct ifreq request = { .ifr_ifindex = (int)ifindex };
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return false;
	*state = (struct interface_state){ 0 };
	if (!ioctl(fd, SIOCGIFNAME, &request)) {
		if (!ioctl(fd, SIOCGIFFLAGS, &request))
			state->is_up = request.ifr_flags & IFF_RUNNING;
		if (!ioctl(fd, SIOCGIFMTU, &request))
			state->mtu = request.ifr_mtu;
		if (!ioctl(fd, SIOCGIFHWADDR, &request))
			memcpy(state->mac, request.ifr_hwaddr.sa_data, sizeof(state->mac));
	}
	close(fd);
	return true;
}
