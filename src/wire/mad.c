#include "wire/mad.h"

#include <string.h>

struct mad_packet mad_seal(const struct icrc_flow *flow, const uint8_t mad[MAD_SIZE])
{
	static const struct packet_header header = {
		.operation = OP_SEND,
		.flags = PACKET_ONLY,
		.transport = TRANSPORT_UD,
		.dest_qpn = QPN_MANAGEMENT,
		.source_qpn = QPN_MANAGEMENT,
		.qkey = MAD_QKEY,
		.length = MAD_SIZE,
	};
	struct mad_packet packet;

	packet_encode(&header, &(struct packet_marks){ .pkey = DEFAULT_PKEY }, packet.bytes);
	memcpy(packet.bytes + MAD_OFFSET, mad, MAD_SIZE);
	icrc_seal(flow, 0, packet.bytes, MAD_OFFSET + MAD_SIZE);
	return packet;
}
