/* UCX's tagged messages, puts, gets and atomics, over whatever UCX_TLS allows. */
#include "meter/meeting.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

#define TAG 1
/* As in ucx_perftest. */
#define TAGGED_WINDOW 32

struct card {
	uint8_t worker[2048], rkey[1024];
	uint64_t address;
};

struct ucx {
	ucp_worker_h worker;
	ucp_ep_h peer;
	ucp_rkey_h rkey;
	uint64_t address;
	ucp_request_param_t sending, receiving;
	unsigned receives, arrivals;
};

static void check(ucs_status_t status, const char *what)
{
	if (status != UCS_OK)
		errx(EXIT_FAILURE, "%s: %s", what, ucs_status_string(status));
}

static void on_sent(void *request, ucs_status_t status, void *end)
{
	check(status, "a send");
	((struct end *)end)->in_flight--;
	ucp_request_free(request);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
			void *ucx)
{
	check(status, "a receive");
	((struct ucx *)ucx)->arrivals++;
	ucp_request_free(request);
}

static void fill(uint8_t *field, size_t room, const void *bytes, size_t size)
{
	if (size > room)
		errx(EXIT_FAILURE, "UCX needs %zu bytes for an address or key", size);
	memcpy(field, bytes, size);
}

static void write_card(struct card *card, const struct end *end, ucp_context_h context,
		       ucp_worker_h worker)
{
	ucp_mem_map_params_t memory = {
		UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
		end->far.bytes,
		end->far.length,
	};
	ucp_address_t *address;
	ucp_mem_h region;
	void *rkey;
	size_t size;

	check(ucp_worker_get_address(worker, &address, &size), "ucp_worker_get_address");
	fill(card->worker, sizeof(card->worker), address, size);
	if (end->action == DO_SEND)
		return;
	check(ucp_mem_map(context, &memory, &region), "ucp_mem_map");
	check(ucp_rkey_pack(context, region, &rkey, &size), "ucp_rkey_pack");
	fill(card->rkey, sizeof(card->rkey), rkey, size);
	card->address = (uintptr_t)end->far.bytes;
}

static void open_ucx(struct end *end)
{
	static const uint64_t features[ACTIONS] = { [DO_SEND] = UCP_FEATURE_TAG,
						    [DO_WRITE] = UCP_FEATURE_RMA,
						    [DO_READ] = UCP_FEATURE_RMA,
						    [DO_FETCH_ADD] = UCP_FEATURE_AMO64 };
	const uint32_t callback = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
	ucp_params_t wanted = { UCP_PARAM_FIELD_FEATURES, features[end->action] };
	struct ucx *ucx = allocate(sizeof(*ucx));
	struct card card = { 0 };
	ucp_ep_params_t peer = { UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, (void *)card.worker };
	ucp_context_h context;

	if (!wanted.features)
		errx(EXIT_FAILURE, "the operations are send, write, read and fetch-add");
	check(ucp_init(&wanted, NULL, &context), "ucp_init");
	check(ucp_worker_create(context, &(ucp_worker_params_t){ 0 }, &ucx->worker),
	      "ucp_worker_create");
	write_card(&card, end, context, ucx->worker);
	meeting_swap(end, &card, sizeof(card));
	check(ucp_ep_create(ucx->worker, &peer, &ucx->peer), "ucp_ep_create");
	if (card.address)
		check(ucp_ep_rkey_unpack(ucx->peer, card.rkey, &ucx->rkey), "ucp_ep_rkey_unpack");
	ucx->address = card.address;
	ucx->sending = (ucp_request_param_t){ callback, .cb.send = on_sent, .user_data = end };
	ucx->receiving =
		(ucp_request_param_t){ callback, .cb.recv = on_received, .user_data = ucx };
	if (end->action == DO_FETCH_ADD) {
		ucx->sending.op_attr_mask |=
			UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
		ucx->sending.datatype = ucp_dt_make_contig(sizeof(uint64_t));
		ucx->sending.reply_buffer = end->near.bytes + CACHE_LINE;
	}
	end->needs_polling = true;
	end->state = ucx;
}

/* Whether a callback is still to come. */
static bool is_pending(ucs_status_ptr_t request)
{
	if (UCS_PTR_IS_ERR(request))
		check(UCS_PTR_STATUS(request), "a request");
	return request;
}

static ucs_status_ptr_t start(struct end *end, const struct ucx *ucx)
{
	size_t offset = buffer_advance(&end->near, end->size);
	uint64_t address = ucx->address + offset;
	uint8_t *bytes = end->near.bytes + offset;

	switch (end->action) {
	case DO_WRITE:
		return ucp_put_nbx(ucx->peer, bytes, end->size, address, ucx->rkey, &ucx->sending);
	case DO_READ:
		return ucp_get_nbx(ucx->peer, bytes, end->size, address, ucx->rkey, &ucx->sending);
	case DO_FETCH_ADD:
		return ucp_atomic_op_nbx(ucx->peer, UCP_ATOMIC_OP_ADD, bytes, 1, address, ucx->rkey,
					 &ucx->sending);
	default:
		return ucp_tag_send_nbx(ucx->peer, bytes, end->size, TAG, &ucx->sending);
	}
}

static bool send_by_ucx(struct end *end, bool is_last)
{
	struct ucx *ucx = end->state;

	if (end->action == DO_SEND && end->in_flight >= TAGGED_WINDOW)
		return false;
	end->in_flight += is_pending(start(end, ucx));
	/* A put completes before it has arrived. */
	if (is_last && end->action == DO_WRITE && !end->is_ping_pong)
		end->in_flight += is_pending(ucp_ep_flush_nbx(ucx->peer, &ucx->sending));
	return true;
}

static unsigned poll_ucx(struct end *end, bool may_block)
{
	struct ucx *ucx = end->state;
	unsigned arrivals;

	for (; ucx->receives < MIN(end->to_receive, TAGGED_WINDOW); ucx->receives++) {
		if (!is_pending(ucp_tag_recv_nbx(ucx->worker, buffer_next(&end->far, end->size),
						 end->size, TAG, UINT64_MAX, &ucx->receiving)))
			ucx->arrivals++;
	}
	ucp_worker_progress(ucx->worker);
	arrivals = ucx->arrivals;
	ucx->receives -= arrivals;
	ucx->arrivals = 0;
	return arrivals;
}

const struct carrier carrier = { open_ucx, send_by_ucx, poll_ucx };
