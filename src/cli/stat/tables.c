#include "cli/stat/tables.h"

#include "cli/cli.h"
#include "wire/ip_address.h"

#include <json-c/json.h>
#include <math.h>
#include <stdlib.h>
#include <wchar.h>

#define CELL_SIZE 160
#define MOST_COLUMNS 20

struct row {
	const struct process_sample *process;
	const struct device_sample *device; /* one of these three */
	const struct qp_sample *qp;
	json_object *rds;
	size_t place;
	double weight;
};

struct column {
	const char *title;
	bool is_text; /* and so flush left */
	void (*write)(char *cell, const struct row *row, size_t argument);
	size_t argument;
};

#define set_cell(cell, ...) snprintf(cell, CELL_SIZE, __VA_ARGS__)

/* Three digits and a decimal prefix, from 10,000 on. */
static void write_amount(char *cell, double amount)
{
	const char *prefix = "kMGTPE";

	if (isnan(amount)) {
		set_cell(cell, "-");
	} else if (amount < 9999.5) {
		set_cell(cell, "%.0f", amount);
	} else {
		while ((amount /= 1000) >= 999.5 && prefix[1])
			prefix++;
		set_cell(cell, "%.*f%c", (amount < 9.995) + (amount < 99.95), amount, *prefix);
	}
}

static void write_pid(char *cell, const struct row *row, size_t unused)
{
	if (row->process->pid)
		set_cell(cell, "%d", row->process->pid);
}

static void write_program(char *cell, const struct row *row, size_t unused)
{
	set_cell(cell, "%s", row->process->status.name);
}

static void write_fabric(char *cell, const struct row *row, size_t unused)
{
	set_cell(cell, "%s", fabric_of(row->process));
}

static void write_device(char *cell, const struct row *row, size_t unused)
{
	const struct device_status *device = row->device->status;

	if (device)
		set_cell(cell, "%s%s", device->name, device->is_up ? "" : " (down)");
	else
		set_cell(cell, "(%s)", health_name(row->process->health));
}

static void write_qp_count(char *cell, const struct row *row, size_t unused)
{
	const struct process_sample *process = row->process;
	size_t count = 0;

	for (size_t i = 0; i < process->qp_count; i++)
		count += process->qps[i].status.device == row->device - process->devices;
	if (row->device->status)
		set_cell(cell, "%zu", count);
}

static const void *field_of(const struct row *row, size_t offset)
{
	return (row->qp ? (const char *)row->qp : (const char *)row->device) + offset;
}

static void write_rate(char *cell, const struct row *row, size_t offset)
{
	write_amount(cell, *(const double *)field_of(row, offset));
}

static double troubles_of(const struct row *row, enum trouble trouble)
{
	if (row->qp)
		return row->qp->status.troubles[trouble];
	return row->device->status ? (double)row->device->status->troubles[trouble] : NAN;
}

static void write_troubles(char *cell, const struct row *row, size_t trouble)
{
	write_amount(cell, troubles_of(row, trouble));
}

static void write_qpn(char *cell, const struct row *row, size_t unused)
{
	set_cell(cell, "%#x", row->qp->status.qpn);
}

static void write_word(char *cell, const struct row *row, size_t offset)
{
	const char *word = field_of(row, offset);

	if (*word)
		set_cell(cell, "%s", word);
}

static void write_peer(char *cell, const struct row *row, size_t unused)
{
	const struct qp_status *qp = &row->qp->status;

	if (!qp->peer_qpn)
		return;
	if (row->qp->peer)
		set_cell(cell, "%#x in %d", qp->peer_qpn, row->qp->peer->pid);
	else if (gid_is_empty(&qp->peer_gid))
		set_cell(cell, "%#x at LID %u", qp->peer_qpn, qp->peer_lid);
	else
		set_cell(cell, "%#x at %s", qp->peer_qpn, gid_text(&qp->peer_gid).text);
}

static void write_queue(char *cell, const struct row *row, size_t offset)
{
	const struct queue_status *queue = field_of(row, offset);
	bool is_shared = queue == &row->qp->status.receives && row->qp->status.has_srq;

	if (queue->size)
		set_cell(cell, "%s%u/%u", is_shared ? "srq " : "", queue->used, queue->size);
}

static void write_completions(char *cell, const struct row *row, size_t unused)
{
	const struct qp_status *qp = &row->qp->status;
	bool is_send_fuller = (uint64_t)qp->send_cq.used * qp->receive_cq.size >=
			      (uint64_t)qp->receive_cq.used * qp->send_cq.size;

	write_queue(cell, row,
		    is_send_fuller ? offsetof(struct qp_sample, status.send_cq) :
				     offsetof(struct qp_sample, status.receive_cq));
}

/* The RDS columns' argument is a key: of the row, or else of the node's counters. */
static json_object *rds_member(const struct row *row, size_t key)
{
	return json_object_object_get(row->rds, (const char *)key) ?:
		       json_object_object_get(json_object_object_get(row->rds, "counters"),
					      (const char *)key);
}

static void write_member(char *cell, const struct row *row, size_t key)
{
	if (rds_member(row, key))
		set_cell(cell, "%s", json_object_get_string(rds_member(row, key)));
}

static void write_count(char *cell, const struct row *row, size_t key)
{
	json_object *member = rds_member(row, key);

	if (json_object_is_type(member, json_type_array))
		write_amount(cell, (double)json_object_array_length(member));
	else if (member)
		write_amount(cell, json_object_get_double(member));
}

#define KEY(key) ((size_t)(key))
#define OF_DEVICE(member) offsetof(struct device_sample, member)
#define OF_QP(member) offsetof(struct qp_sample, member)

/* clang-format off */
#define TROUBLE_COLUMNS \
	{ "RETRY",   false, write_troubles, TROUBLE_RETRIES }, \
	{ "RNR",     false, write_troubles, TROUBLE_RNR_WAITS }, \
	{ "STALL",   false, write_troubles, TROUBLE_STALLS }, \
	{ "DROP",    false, write_troubles, TROUBLE_DROPS }, \
	{ "ERR",     false, write_troubles, TROUBLE_ERRORS }

static const struct column device_columns[MOST_COLUMNS] = {
	{ "PID",     false, write_pid },
	{ "PROGRAM", true,  write_program },
	{ "DEVICE",  true,  write_device },
	{ "QPS",     false, write_qp_count },
	{ "TX-B/s",  false, write_rate, OF_DEVICE(sent_byte_rate) },
	{ "RX-B/s",  false, write_rate, OF_DEVICE(received_byte_rate) },
	{ "TX-P/s",  false, write_rate, OF_DEVICE(sent_packet_rate) },
	{ "RX-P/s",  false, write_rate, OF_DEVICE(received_packet_rate) },
	TROUBLE_COLUMNS,
	{ "FABRIC",  true,  write_fabric },
};

static const struct column qp_columns[MOST_COLUMNS] = {
	{ "PID",     false, write_pid },
	{ "QP",      false, write_qpn },
	{ "TYPE",    true,  write_word, OF_QP(status.type) },
	{ "STATE",   true,  write_word, OF_QP(status.state) },
	{ "PEER",    true,  write_peer },
	{ "SQ",      false, write_queue, OF_QP(status.sends) },
	{ "RQ",      false, write_queue, OF_QP(status.receives) },
	{ "CQ",      false, write_completions },
	{ "OUT/s",   false, write_rate, OF_QP(sent_rate) },
	{ "IN/s",    false, write_rate, OF_QP(received_rate) },
	{ "WAITS",   true,  write_word, OF_QP(status.waits_for) },
	TROUBLE_COLUMNS,
};

static const struct column node_columns[MOST_COLUMNS] = {
	{ "RDS-NODE",    false, write_member, KEY("pid") },
	{ "STATE",       true,  write_member, KEY("state") },
	{ "TX-B/s",      false, write_count,  KEY("sent_bytes_per_second") },
	{ "RX-B/s",      false, write_count,  KEY("received_bytes_per_second") },
	{ "OUT/s",       false, write_count,  KEY("sent_per_second") },
	{ "IN/s",        false, write_count,  KEY("received_per_second") },
	{ "UNDELIVERED", false, write_count,  KEY("undelivered_messages") },
	{ "STALLED",     false, write_count,  KEY("stalled_ports") },
	{ "DROP",        false, write_count,  KEY("recv_drop_no_sock") },
	{ "LOST",        false, write_count,  KEY("send_lost") },
	{ "FABRIC",      true,  write_member, KEY("fabric") },
};

static const struct column connection_columns[MOST_COLUMNS] = {
	{ "RDS-FROM",  true,  write_member, KEY("local") },
	{ "TO",        true,  write_member, KEY("remote") },
	{ "STATE",     true,  write_member, KEY("state") },
	{ "VIA",       true,  write_member, KEY("path_remote") },
	{ "QUEUED",    false, write_count,  KEY("queued") },
	{ "UNACKED",   false, write_count,  KEY("unacknowledged") },
};

static const struct column socket_columns[MOST_COLUMNS] = {
	{ "PID",        false, write_member, KEY("pid") },
	{ "RDS-SOCKET", true,  write_member, KEY("address") },
	{ "PORT",       false, write_member, KEY("port") },
	{ "REACH",      true,  write_member, KEY("reach") },
	{ "UNREAD",     false, write_count,  KEY("unread_messages") },
	{ "UNREAD-B",   false, write_count,  KEY("unread_bytes") },
	{ "UNACKED-B",  false, write_count,  KEY("unacknowledged_bytes") },
};
/* clang-format on */

static double weigh(const struct row *row, enum order order)
{
	double weight = 0;

	for (int trouble = 0; order == ORDER_TROUBLE && trouble < TROUBLES; trouble++)
		weight += troubles_of(row, trouble);
	if (order == ORDER_TRAFFIC && row->qp)
		weight = row->qp->sent_rate + row->qp->received_rate;
	else if (order == ORDER_TRAFFIC && row->device)
		weight = row->device->sent_byte_rate + row->device->received_byte_rate;
	return isnan(weight) ? 0 : weight;
}

static int heaviest_first(const void *a, const void *b)
{
	const struct row *first = a, *second = b;

	if (first->weight != second->weight)
		return first->weight > second->weight ? -1 : 1;
	return (first->place > second->place) - (first->place < second->place);
}

static void add_row(struct table *table, struct row row, enum order order)
{
	/* The array doubles at each power of two. */
	if (!(table->count & (table->count - 1)))
		table->rows = must(reallocarray(table->rows, 2 * table->count + 1, sizeof(row)));
	row.place = table->count;
	row.weight = row.rds ? 0 : weigh(&row, order);
	table->rows[table->count++] = row;
}

static void add_rds_rows(struct table *table, json_object *list)
{
	for (size_t i = 0; list && i < json_object_array_length(list); i++)
		add_row(table, (struct row){ .rds = json_object_array_get_idx(list, i) },
			ORDER_PID);
}

void tables_make(struct table tables[TABLES], const struct sample *sample, enum order order)
{
	tables[TABLE_DEVICES] = (struct table){ "Devices", device_columns };
	tables[TABLE_QPS] = (struct table){ "QPs", qp_columns };
	tables[TABLE_NODE] = (struct table){ "RDS nodes", node_columns };
	tables[TABLE_CONNECTIONS] = (struct table){ "RDS connections", connection_columns };
	tables[TABLE_SOCKETS] = (struct table){ "RDS sockets", socket_columns };
	if (sample->rds)
		add_row(&tables[TABLE_NODE], (struct row){ .rds = sample->rds }, order);
	add_rds_rows(&tables[TABLE_CONNECTIONS],
		     json_object_object_get(sample->rds, "connections"));
	add_rds_rows(&tables[TABLE_SOCKETS], json_object_object_get(sample->rds, "sockets"));
	for (size_t i = 0; i < sample->count; i++) {
		const struct process_sample *process = &sample->processes[i];

		for (unsigned j = 0; j < MAX(process->status.device_count, 1); j++)
			add_row(&tables[TABLE_DEVICES],
				(struct row){ process, &process->devices[j] }, order);
		for (size_t j = 0; j < process->qp_count; j++)
			add_row(&tables[TABLE_QPS], (struct row){ process, .qp = &process->qps[j] },
				order);
	}
	for (struct table *table = tables; table < tables + TABLES; table++) {
		if (table->count)
			qsort(table->rows, table->count, sizeof(*table->rows), heaviest_first);
	}
}

void tables_free(struct table tables[TABLES])
{
	for (int i = 0; i < TABLES; i++) {
		free(tables[i].rows);
		tables[i] = (struct table){ 0 };
	}
}

/* Puts '?' for whatever a terminal would obey or cannot show. Returns the columns that it takes. */
static int make_printable(char *text)
{
	int columns = 0;

	while (*text) {
		wchar_t character = (unsigned char)*text;
		int length = character < 0x80 ? 1 : mbtowc(&character, text, MB_CUR_MAX);
		int width = length > 0 ? wcwidth(character) : -1;

		*text = width < 0 ? '?' : *text;
		text += width < 0 ? 1 : length;
		columns += width < 0 ? 1 : width;
	}
	return columns;
}

/* The title, without a row. */
static int fill_cell(char cell[CELL_SIZE], const struct column *column, const struct row *row)
{
	set_cell(cell, "%s", row ? "-" : column->title);
	if (row)
		column->write(cell, row, column->argument);
	return make_printable(cell);
}

static void print_row(const struct column *columns, const int *widths, const struct row *row,
		      FILE *out)
{
	char cell[CELL_SIZE];
	int owed = 0;

	for (int i = 0; columns[i].title; i++) {
		int padding = widths[i] - fill_cell(cell, &columns[i], row);

		fprintf(out, "%*s%s", owed + (columns[i].is_text ? 0 : padding), "", cell);
		owed = 2 + (columns[i].is_text ? padding : 0);
	}
	fputc('\n', out);
}

void table_print(const struct table *table, size_t first, size_t count, FILE *out)
{
	const struct column *columns = table->columns;
	int widths[MOST_COLUMNS] = { 0 };
	char cell[CELL_SIZE];

	for (int i = 0; columns[i].title; i++) {
		for (size_t j = 0; j <= count; j++) {
			int width = fill_cell(cell, &columns[i],
					      j < count ? &table->rows[first + j] : NULL);

			widths[i] = MAX(widths[i], width);
		}
	}
	print_row(columns, widths, NULL, out);
	for (size_t j = 0; j < count; j++)
		print_row(columns, widths, &table->rows[first + j], out);
}
