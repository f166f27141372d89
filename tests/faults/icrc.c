/* faults-icrc FILE: counts the packets of a capture whose ICRC is right, as tshark cannot. */
#include "wire/icrc.h"

#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <pcap/pcap.h>

int main(int argc, char **argv)
{
	char error[PCAP_ERRBUF_SIZE];
	pcap_t *file = pcap_open_offline(argv[1], error);
	unsigned counts[2] = { 0 };
	struct pcap_pkthdr *record;
	const uint8_t *frame;
	int status = 0;

	while (file && (status = pcap_next_ex(file, &record, &frame)) == 1) {
		const uint8_t *ip = frame + ETH_HLEN;
		size_t envelope =
			(ip[0] >> 4 == 6 ? sizeof(struct ip6_hdr) : sizeof(struct iphdr)) +
			sizeof(struct udphdr);

		counts[icrc_is_right(ip, ip + envelope, record->caplen - ETH_HLEN - envelope)]++;
	}
	if (status != PCAP_ERROR_BREAK) {
		fprintf(stderr, "%s\n", file ? pcap_geterr(file) : error);
		return 1;
	}
	printf("%u right, %u wrong\n", counts[true], counts[false]);
	return 0;
}
