/* The node's configuration, state and counters, as the lines of socket/report.h. */
#include "socket/report.h"

#include "host/process.h"
#include "node/node.h"
#include "wire/ip_address.h"

#include <inttypes.h>
#include <unistd.h>

/* Under Linux's names, where it has the same thing. */
static const char *const tally_names[TALLY_COUNT] = {
	[TALLY_SENT] = "send_queued",
	[TALLY_SENT_BYTES] = "send_bytes",
	[TALLY_REFUSED_FULL] = "send_queue_full",
	[TALLY_REFUSED_STALLED] = "cong_send_error",
	[TALLY_STALLS] = "port_stalls",
	[TALLY_RECEIVED] = "recv_delivered",
	[TALLY_RECEIVED_BYTES] = "recv_bytes",
};

static const char *const counter_names[COUNTER_COUNT] = {
	[COUNTER_SOCKETS_OPENED] = "sockets_opened",
	[COUNTER_DROPPED_NO_SOCKET] = "recv_drop_no_sock",
	[COUNTER_LOCAL_PINGS] = "recv_local_ping",
	[COUNTER_CANCELLED] = "send_cancelled",
	[COUNTER_LOST] = "send_lost",
	[COUNTER_NODES_KILLED] = "previous_node_killed",
	[COUNTER_BUDGET_STALLS] = "port_stalls_by_budget",
	[COUNTER_TRANSFERS_SERVED] = "rdma_served",
	[COUNTER_TRANSFERS_FAILED] = "rdma_failed",
};

void counters_list(void (*visit)(void *context, const char *name, uint64_t value), void *context)
{
	for (unsigned i = 0; i < TALLY_COUNT; i++) {
		uint64_t sum = node.closed_tallies[i];

		for (unsigned slot = 0; slot < MAX_SOCKETS; slot++)
			sum += node.slots[slot] ? node.slots[slot]->shared->tallies[i] : 0;
		visit(context, tally_names[i], sum);
	}
	for (unsigned i = 0; i < COUNTER_COUNT; i++)
		visit(context, counter_names[i], node.counters[i]);
	network_list_counters(visit, context);
}

struct page {
	FILE *file;
	const char *table;
	bool starts_row;
};

static void put(struct page *page, const char *name, const char *value, bool is_number)
{
	struct report_line line = { .starts_row = page->starts_row, .is_number = is_number };

	snprintf(line.table, sizeof(line.table), "%s", page->table);
	snprintf(line.name, sizeof(line.name), "%s", name);
	snprintf(line.value, sizeof(line.value), "%s", value);
	fwrite(&line, sizeof(line), 1, page->file);
	page->starts_row = false;
}

static void put_text(struct page *page, const char *name, const char *value)
{
	put(page, name, value, false);
}

static void put_number(void *page, const char *name, uint64_t value)
{
	char text[24];

	snprintf(text, sizeof(text), "%" PRIu64, value);
	put(page, name, text, true);
}

static void put_address(struct page *page, const char *name, const union ibv_gid *address)
{
	put_text(page, name, gid_is_empty(address) ? "none" : gid_text(address).text);
}

static void start_table(struct page *page, const char *table)
{
	page->table = table;
	put_text(page, "", "");
}

static void start_port_row(struct page *page, const union ibv_gid *address, uint16_t port)
{
	page->starts_row = true;
	put_address(page, "address", address);
	put_number(page, "port", port);
}

static void put_connection(void *context, const struct connection_report *connection)
{
	struct page *page = context;

	page->starts_row = true;
	put_address(page, "local", &connection->local);
	put_address(page, "remote", &connection->remote);
	put_text(page, "state", connection->state);
	put_address(page, "path_local", &connection->path_local);
	put_address(page, "path_remote", &connection->path_remote);
	put_number(page, "mtu", connection->mtu);
	put_number(page, "next_sent", connection->next_sent);
	put_number(page, "next_expected", connection->next_expected);
	put_number(page, "queued", connection->queued);
	put_number(page, "unacknowledged", connection->unacknowledged);
	put_text(page, "obstacle", connection->obstacle);
}

static void put_socket(struct page *page, const struct node_socket *socket)
{
	const struct shared_socket *shared = socket->shared;
	struct queue_load load = queue_load(&shared->received);

	start_port_row(page, &shared->name.address, shared->name.port);
	put_number(page, "pid", socket->pid);
	put_text(page, "family", shared->rules == RULES_LINUX ? "rds" : "offload");
	put_text(page, "reach", shared->is_networked ? "network" : "host");
	put_number(page, "unread_messages", load.messages);
	put_number(page, "unread_bytes", load.charge);
	put_number(page, "unacknowledged_bytes", socket_unacknowledged(shared));
}

static void put_stalls(struct page *page)
{
	list_for_each(link, &node.sockets) {
		const struct shared_socket *shared =
			container_of(link, struct node_socket, link)->shared;
		enum stall stall = shared->stall;

		if (stall) {
			start_port_row(page, &shared->name.address, shared->name.port);
			put_text(page, "cause", stall == STALL_BUDGET ? "budget" : "buffer");
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(node.board->peers); i++) {
		const struct board_peer *peer = &node.board->peers[i];

		for (unsigned word = 0; peer->map && word < RDS_MAP_WORDS; word++) {
			for (uint64_t bits = node.board->maps[peer->map][word]; bits;
			     bits &= bits - 1) {
				start_port_row(page, &peer->address,
					       word * 64 + __builtin_ctzll(bits));
				put_text(page, "cause", "peer");
			}
		}
	}
}

static void count_message(void *count, const struct outgoing *message)
{
	++*(uint64_t *)count;
}

static void put_info(struct page *page)
{
	uint64_t undelivered = 0;

	sending_list(count_message, &undelivered);
	put_text(page, "fabric", process_settings()->fabric);
	put_number(page, "pid", getpid());
	put_number(page, "unread_bytes", delivery_unread_bytes());
	put_number(page, "undelivered_messages", undelivered);
	put_text(page, "last_loss", *node.last_loss.text ? node.last_loss.text : "none");
	start_table(page, "connections");
	if (node.has_network)
		network_list_connections(put_connection, page);
	start_table(page, "sockets");
	list_for_each(link, &node.sockets)
		put_socket(page, container_of(link, struct node_socket, link));
	start_table(page, "stalled_ports");
	put_stalls(page);
}

void report_write(enum report_kind kind, FILE *file)
{
	struct page page = { file, "" };
	char value[FIELD_TEXT_SIZE];

	switch (kind) {
	case REPORT_CONFIG:
		for (const struct field *key = node_config_keys; key->name; key++)
			put(&page, key->name, field_value(key, &node.config, value),
			    key->type == FIELD_NUMBER);
		break;
	case REPORT_INFO:
		put_info(&page);
		break;
	case REPORT_STATS:
		counters_list(put_number, &page);
		break;
	}
}
