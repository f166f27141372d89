#include "nic/cause.h"

/* Where ConnectX has a well-known vendor error for the same thing (0x81 and up), ours is equal. */
static const struct {
	uint8_t code;
	const char *text;
} causes[CAUSE_COUNT] = {
	[CAUSE_NONE] = { 0x00, "no error" },

	[CAUSE_KEY_UNKNOWN] = { 0x01, "the key names no region or bound window" },
	[CAUSE_KEY_DOMAIN] = { 0x02, "the key belongs to another protection domain" },
	[CAUSE_KEY_RIGHTS] = { 0x03, "the key's access flags do not allow the operation" },
	[CAUSE_KEY_BOUNDS] = { 0x04, "the range is not inside the key's region" },
	[CAUSE_KEY_OTHER_QP] = { 0x05, "the type 2 window is bound to another QP" },
	[CAUSE_KEY_NOT_INVALIDATABLE] = { 0x06, "only a bound type 2 window can be invalidated" },

	[CAUSE_MEMORY_UNMAPPED] = { 0x10, "the memory is unmapped or protected" },
	[CAUSE_MEMORY_REPLACED] = { 0x11, "the memory was unmapped while it was registered" },
	[CAUSE_MEMORY_FAILED] = { 0x12, "host memory failed (injected, or SIGBUS as past the end "
					"of a file)" },
	[CAUSE_PAGE_ABSENT] = { 0x13, "an on-demand page is not present yet" },

	[CAUSE_DEVICE_REGION] = { 0x18,
				  "a device region serves only a peer's READ, WRITE or atomic" },
	[CAUSE_HANDLER_FAILED] = { 0x19, "the device region's handler failed" },
	[CAUSE_RETRY_REFUSED] = { 0x1a, "the request ran and its answer was lost; the device "
					"region is no-retry" },
	[CAUSE_RESULT_GONE] = { 0x1b,
				"the request ran and its answer was lost; the saved result is "
				"gone, so max_rd_atomic exceeds the peer's max_dest_rd_atomic" },

	[CAUSE_BIND_WINDOW] = { 0x20, "the window does not exist in the QP's protection domain" },
	[CAUSE_BIND_STILL_BOUND] = { 0x21,
				     "a type 2 window must be invalidated before a new bind" },
	[CAUSE_BIND_REGION] = { 0x22, "the region does not exist in the QP's protection domain" },
	[CAUSE_BIND_RIGHTS] = { 0x23,
				"the region lacks IBV_ACCESS_MW_BIND or IBV_ACCESS_LOCAL_WRITE" },
	[CAUSE_BIND_BOUNDS] = { 0x24, "the window is empty or not inside the region" },

	[CAUSE_OPCODE_UNSUPPORTED] = { 0x30, "this type of QP does not have the opcode" },
	[CAUSE_MESSAGE_TOO_LONG] = { 0x31, "the message is longer than the port's max_msg_sz" },
	[CAUSE_DATAGRAM_TOO_LONG] = { 0x32, "the datagram is longer than the port's MTU" },
	[CAUSE_ATOMIC_LENGTH] = { 0x33, "an atomic operation takes exactly 8 bytes" },

	[CAUSE_OPCODE_ORDER] = { 0x40, "the packet does not continue the message in progress" },
	[CAUSE_OPERATION_DISABLED] = { 0x41, "qp_access_flags do not allow the operation" },
	[CAUSE_PACKET_LENGTH] = { 0x42, "the packet's length does not fit path_mtu" },
	[CAUSE_WRITE_LENGTH] = { 0x43, "the data is not as long as the request said" },
	[CAUSE_ATOMIC_MISALIGNED] = { 0x44, "an atomic's address must be a multiple of 8" },
	[CAUSE_TOO_MANY_READS] = { 0x45, "more READs and atomics arrived than max_dest_rd_atomic" },
	[CAUSE_RECEIVE_TOO_SHORT] = { 0x46, "the message is longer than the receive buffer" },
	[CAUSE_SRQ_UNKNOWN] = { 0x47, "the XRC domain has no SRQ of that number" },

	[CAUSE_PEER_INVALID_REQUEST] = { 0x8a, "the peer refused the request" },
	[CAUSE_PEER_ACCESS] = { 0x88, "the peer refused the access" },
	[CAUSE_PEER_OPERATION] = { 0x89, "the peer could not complete the request" },
	[CAUSE_BAD_RESPONSE] = { 0x50, "the response does not match the request" },
	[CAUSE_RETRIES_EXHAUSTED] = { 0x81,
				      "the peer did not acknowledge it within retry_cnt retries" },
	[CAUSE_RNR_RETRIES_EXHAUSTED] = { 0x87, "the peer had no receive posted within rnr_retry "
						"retries" },

	[CAUSE_FLUSHED] = { 0xf9, "the QP is in the error state" },
	[CAUSE_CQ_OVERRUN] = { 0x60, "its CQ overflowed" },
	[CAUSE_QP_FAULT] = { 0x61, "a fault was injected into it" },
	[CAUSE_CQ_FAULT] = { 0x62, "its CQ failed" },
	[CAUSE_SRQ_FAULT] = { 0x63, "its SRQ failed" },
	[CAUSE_DEVICE_FAULT] = { 0x64, "its device failed" },

	[CAUSE_QP_UNKNOWN] = { 0x70, "no QP has that number" },
	[CAUSE_QP_NOT_READY] = { 0x71, "the QP is in RESET, INIT or ERR" },
	[CAUSE_WRONG_TRANSPORT] = { 0x72, "the QP is of another type" },
	[CAUSE_WRONG_QKEY] = { 0x73, "the Q_Key is not the QP's" },
	[CAUSE_NO_RECEIVE] = { 0x74, "no receive is posted" },
	[CAUSE_OUT_OF_SEQUENCE] = { 0x75, "an earlier packet is missing" },
	[CAUSE_STALE_RESPONSE] = { 0x76, "the response is to no request in flight" },
	[CAUSE_MALFORMED] = { 0x77, "the packet's length, version or opcode is not valid" },
	[CAUSE_BAD_ICRC] = { 0x78, "the packet's ICRC is wrong" },
	[CAUSE_WRONG_PKEY] = { 0x79, "the P_Key is not the port's" },
	[CAUSE_WRONG_SOURCE] = { 0x7a, "the packet is not from the QP's peer" },

	[CAUSE_RESPONSE_FROM_BEFORE_RESET] = { 0x7c, "an answer from before its reset arrived, "
						     "which hardware would have taken for an "
						     "answer to new work" },
	[CAUSE_REQUEST_FROM_BEFORE_RESET] = { 0x7d,
					      "a request from before its peer's reset arrived, "
					      "which hardware would have executed as new work" },
	[CAUSE_PSN_IN_QUARANTINE] = { 0x7e, "its PSNs were in use before its reset, so it waits "
					    "for packet-lifetime; a fresh sq_psn avoids that" },
};

uint32_t cause_code(enum cause cause)
{
	return causes[cause].code;
}

const char *cause_text(enum cause cause)
{
	return causes[cause].text;
}
