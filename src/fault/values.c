#include "fault/values.h"

#include "base/words.h"

#include <arpa/inet.h>
#include <string.h>

#define DAY (86400 * SECOND)
#define LAST_ERRNO EHWPOISON
#define LAST_UNICAST_LID 0xbfff

/* Single kinds come before the groups that hold them, for traffic_name(). */
const struct traffic_word traffic_words[] = {
	{ "send", TRAFFIC_SEND },
	{ "write", TRAFFIC_WRITE },
	{ "read", TRAFFIC_READ },
	{ "atomic", TRAFFIC_ATOMIC },
	{ "flush", TRAFFIC_FLUSH },
	{ "recv", TRAFFIC_RECV },
	{ "read-response", TRAFFIC_READ_RESPONSE },
	{ "atomic-ack", TRAFFIC_ATOMIC_ACK },
	{ "nak", TRAFFIC_NAK },
	{ "ack", TRAFFIC_ACK | TRAFFIC_NAK | TRAFFIC_ATOMIC_ACK },
	{ "request", TRAFFIC_REQUESTS },
	{ "response", TRAFFIC_RESPONSES },
	{ "req", TRAFFIC_REQ },
	{ "mra", TRAFFIC_MRA },
	{ "rej", TRAFFIC_REJ },
	{ "rep", TRAFFIC_REP },
	{ "rtu", TRAFFIC_RTU },
	{ "dreq", TRAFFIC_DREQ },
	{ "drep", TRAFFIC_DREP },
	{ "sidr-req", TRAFFIC_SIDR_REQ },
	{ "sidr-rep", TRAFFIC_SIDR_REP },
	{ "cm", TRAFFIC_CM },
	{ NULL },
};

/* Each stands for its variants too: ibv_reg_mr for ibv_reg_mr_iova2, ibv_create_cq for its _ex. */
/* clang-format off */
const char *const failable_verbs[] = {
	"ibv_get_device_list", "ibv_open_device", "ibv_close_device",
	"ibv_query_device", "ibv_query_port", "ibv_query_gid", "ibv_query_gid_ex", "ibv_query_pkey",
	"ibv_alloc_pd", "ibv_dealloc_pd", "ibv_alloc_td", "ibv_dealloc_td", "ibv_alloc_parent_domain",
	"ibv_reg_mr", "ibv_rereg_mr", "ibv_dereg_mr", "ibv_advise_mr",
	"ibv_alloc_mw", "ibv_bind_mw", "ibv_dealloc_mw", "ibv_alloc_dm", "ibv_free_dm",
	"ibv_create_comp_channel", "ibv_destroy_comp_channel",
	"ibv_create_cq", "ibv_resize_cq", "ibv_destroy_cq",
	"ibv_poll_cq", "ibv_req_notify_cq", "ibv_get_cq_event", "ibv_get_async_event",
	"ibv_create_qp", "ibv_modify_qp", "ibv_query_qp", "ibv_destroy_qp",
	"ibv_post_send", "ibv_post_recv", "ibv_post_srq_recv",
	"ibv_create_srq", "ibv_modify_srq", "ibv_query_srq", "ibv_destroy_srq",
	"ibv_create_ah", "ibv_destroy_ah", "ibv_open_xrcd", "ibv_close_xrcd",
	"ibv_attach_mcast", "ibv_detach_mcast",
	"rdma_create_id", "rdma_bind_addr", "rdma_resolve_addr", "rdma_resolve_route",
	"rdma_listen", "rdma_connect", "rdma_accept", "rdma_reject", "rdma_disconnect",
	"rdma_notify", "rdma_get_cm_event", "rdma_set_option", "rdma_migrate_id",
	"rdma_join_multicast", "rdma_leave_multicast",
	NULL,
};
/* clang-format on */

const char *traffic_name(enum traffic traffic)
{
	const struct traffic_word *word = traffic_words;

	while (!(word->traffic & traffic))
		word++;
	return word->name;
}

bool parse_range(char *word, uint64_t min, uint64_t max, struct range *range)
{
	char *dots = strstr(word, "..");
	const char *last = dots ? dots + 2 : word;

	if (dots)
		*dots = '\0';
	*range = (struct range){ min, max };
	return (*word || *last) && (!*word || word_to_number(word, min, max, &range->first)) &&
	       (!*last || word_to_number(last, range->first, max, &range->last));
}

struct unit {
	const char *name;
	uint64_t worth;
};

/* Not strtod(), which obeys the program's locale. */
static bool parse_quantity(const char *word, const struct unit *units, uint64_t max,
			   uint64_t *quantity)
{
	size_t whole = strspn(word, DIGITS);
	size_t fraction = word[whole] == '.' ? strspn(word + whole + 1, DIGITS) : 0;
	const char *end = word + whole + (fraction ? 1 + fraction : 0);
	const struct unit *unit = word_find(units, sizeof(*units), end);
	uint64_t value = 0, worth;

	if (!unit || end == word)
		return false;
	for (size_t i = 0; i < whole && value <= max; i++)
		value = 10 * value + (word[i] - '0') * unit->worth;
	worth = unit->worth;
	for (size_t i = 1; i <= fraction; i++) {
		worth /= 10;
		value += (word[whole + i] - '0') * worth;
	}
	*quantity = value;
	return value <= max;
}

bool parse_duration(const char *word, uint64_t *nanoseconds)
{
	static const struct unit units[] = {
		{ "ns", 1 },
		{ "us", MICROSECOND },
		{ "\xc2\xb5s", MICROSECOND },
		{ "ms", MILLISECOND },
		{ "s", SECOND },
		{ "min", 60 * SECOND },
		{ "h", 3600 * SECOND },
		{ NULL },
	};

	return parse_quantity(strcmp(word, "0") ? word : "0s", units, DAY, nanoseconds);
}

bool parse_rate(const char *word, uint64_t *rate)
{
	static const struct unit units[] = { { "%", RATE_ALWAYS / 100 },
					     { "", RATE_ALWAYS },
					     { NULL } };

	return parse_quantity(word, units, RATE_ALWAYS, rate);
}

bool parse_peer(char *word, struct rule_peer *peer)
{
	const char *address = strsep(&word, "/");
	uint64_t bits = 128, number;

	if (!word && word_to_number(address, 1, LAST_UNICAST_LID, &number)) {
		peer->lid = number;
		return true;
	}
	if (inet_pton(AF_INET, address, &peer->gid.raw[12]) == 1) {
		peer->gid.raw[10] = peer->gid.raw[11] = 0xff;
		bits = 32;
	} else if (inet_pton(AF_INET6, address, &peer->gid) != 1) {
		return false;
	}
	number = bits;
	if (word && !word_to_number(word, 0, bits, &number))
		return false;
	peer->prefix = 128 - bits + number;
	return true;
}

bool parse_errno(const char *word, int *error, const char **nearest)
{
	const char *names[LAST_ERRNO + 2] = { NULL }, *const * near;
	uint64_t number;

	for (int i = 0; i <= LAST_ERRNO; i++)
		names[i] = (i ? strerrorname_np(i) : NULL) ?: "";
	if (word_equal(word, "ENOTSUP"))
		*error = ENOTSUP;
	else if (word_equal(word, "EWOULDBLOCK"))
		*error = EWOULDBLOCK;
	else if (word_to_number(word, 1, LAST_ERRNO, &number))
		*error = (int)number;
	else
		*error = word_index(names, word);
	near = word_nearest(names, sizeof(*names), word);
	*nearest = near ? *near : NULL;
	return *error > 0 && *names[*error];
}
