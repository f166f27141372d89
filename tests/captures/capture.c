#include "captures/capture.h"

#include "wire/codec.h"
#include "wire/icrc.h"

#include <limits.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <pcap/pcap.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define CLIENT_HOST 3 /* the last byte of its address */

static struct captured parse(const uint8_t *ip, size_t size)
{
	bool is_ipv6 = ip[0] >> 4 == 6;
	size_t ip_size = is_ipv6 ? sizeof(struct ip6_hdr) : sizeof(struct iphdr);
	size_t source_end =
		is_ipv6 ? offsetof(struct ip6_hdr, ip6_dst) : offsetof(struct iphdr, daddr);
	struct captured captured = { .envelope = malloc(size) };
	struct udphdr udp;

	assert_non_null(captured.envelope);
	assert_true(size >= ip_size + sizeof(udp));
	memcpy(captured.envelope, ip, size);
	memcpy(&udp, ip + ip_size, sizeof(udp));
	assert_int_equal(ntohs(udp.dest), ROCE_UDP_PORT);
	assert_in_range(ntohs(udp.len), sizeof(udp) + ICRC_SIZE, size - ip_size);
	captured.packet = captured.envelope + ip_size + sizeof(udp);
	captured.size = ntohs(udp.len) - sizeof(udp) - ICRC_SIZE;
	captured.is_from_client = ip[source_end - 1] == CLIENT_HOST;
	return captured;
}

struct capture capture_read(const char *name)
{
	char path[PATH_MAX], error[PCAP_ERRBUF_SIZE];
	struct capture capture = { 0 };
	struct pcap_pkthdr *record;
	const uint8_t *frame;
	pcap_t *file;
	int status;

	snprintf(path, sizeof(path), "%s/%s.pcap", CAPTURE_FOLDER, name);
	file = pcap_open_offline(path, error);
	if (!file)
		fail_msg("%s", error);
	while ((status = pcap_next_ex(file, &record, &frame)) == 1) {
		struct captured *grown =
			reallocarray(capture.packets, capture.count + 1, sizeof(*grown));

		assert_non_null(grown);
		grown[capture.count++] = parse(frame + ETH_HLEN, record->caplen - ETH_HLEN);
		capture.packets = grown;
	}
	assert_int_equal(status, PCAP_ERROR_BREAK);
	pcap_close(file);
	return capture;
}

void capture_free(struct capture *capture)
{
	for (size_t i = 0; i < capture->count; i++)
		free(capture->packets[i].envelope);
	free(capture->packets);
}
