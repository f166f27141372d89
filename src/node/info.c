/* The RDS_INFO_* socket options, which rds-info reads. Those for IPv6 list both families. */
#include "node/node.h"
#include "wire/ip_address.h"

#define TRANSPORT_NAME "infiniband"

struct listing {
	FILE *file;
	bool is_ipv6;
	const struct shared_socket *socket; /* whose messages are being listed */
};

static __be32 ipv4_of(const union ibv_gid *address)
{
	return gid_is_empty(address) ? 0 : gid_to_sockaddr(address, 0).ipv4.sin_addr.s_addr;
}

static struct in6_addr ipv6_of(const union ibv_gid *address)
{
	struct in6_addr ipv6;

	memcpy(&ipv6, address, sizeof(ipv6));
	return ipv6;
}

/* Writes the one of two records that is asked for. */
#define PUT(listing, address, ipv4, ipv6)                                  \
	do {                                                               \
		if ((listing)->is_ipv6)                                    \
			fwrite(&(ipv6), sizeof(ipv6), 1, (listing)->file); \
		else if (gid_is_ipv4(address) || gid_is_empty(address))    \
			fwrite(&(ipv4), sizeof(ipv4), 1, (listing)->file); \
	} while (0)

static void put_counter(void *context, const char *name, uint64_t value)
{
	struct rds_info_counter counter = { .value = value };

	snprintf((char *)counter.name, sizeof(counter.name), "%s", name);
	fwrite(&counter, sizeof(counter), 1, ((struct listing *)context)->file);
}

static void put_connection(void *context, const struct connection_report *report)
{
	uint8_t flags = (report->is_up ? RDS_INFO_CONNECTION_FLAG_CONNECTED : 0) |
			(report->is_connecting ? RDS_INFO_CONNECTION_FLAG_CONNECTING : 0);
	struct rds_info_connection ipv4 = { report->next_sent,	     report->next_expected,
					    ipv4_of(&report->local), ipv4_of(&report->remote),
					    TRANSPORT_NAME,	     flags };
	struct rds6_info_connection ipv6 = { report->next_sent,	      report->next_expected,
					     ipv6_of(&report->local), ipv6_of(&report->remote),
					     TRANSPORT_NAME,	      flags };

	PUT((struct listing *)context, &report->local, ipv4, ipv6);
}

#define DESCRIBE_PATH(record, report, convert)                                    \
	do {                                                                      \
		memset(&(record), 0, sizeof(record));                             \
		(record).src_addr = convert(&(report)->local);                    \
		(record).dst_addr = convert(&(report)->remote);                   \
		memcpy((record).src_gid, &(report)->path_local, RDS_IB_GID_LEN);  \
		memcpy((record).dst_gid, &(report)->path_remote, RDS_IB_GID_LEN); \
		(record).max_send_wr = (report)->send_depth;                      \
		(record).max_recv_wr = (report)->receive_depth;                   \
	} while (0)

static void put_path(void *context, const struct connection_report *report)
{
	struct rds_info_rdma_connection ipv4;
	struct rds6_info_rdma_connection ipv6;

	DESCRIBE_PATH(ipv4, report, ipv4_of);
	DESCRIBE_PATH(ipv6, report, ipv6_of);
	PUT((struct listing *)context, &report->local, ipv4, ipv6);
}

static void put_message(struct listing *listing, uint64_t sequence, uint32_t length,
			const struct rds_name *local, const struct rds_name *remote)
{
	struct rds_info_message ipv4 = { sequence,
					 length,
					 ipv4_of(&local->address),
					 ipv4_of(&remote->address),
					 htobe16(local->port),
					 htobe16(remote->port) };
	struct rds6_info_message ipv6 = {
		sequence,   length,    ipv6_of(&local->address), ipv6_of(&remote->address),
		ipv4.lport, ipv4.fport
	};

	PUT(listing, &local->address, ipv4, ipv6);
}

static void put_outgoing(struct listing *listing, const struct outgoing *message, bool if_sent)
{
	const struct envelope *envelope = &message->envelope;
	bool was_sent = message->sequence != 0;

	if (was_sent == if_sent)
		put_message(listing, message->sequence, envelope->length,
			    &(struct rds_name){ envelope->source, .port = envelope->source_port },
			    &(struct rds_name){ envelope->destination,
						.port = envelope->destination_port });
}

static void put_if_unsent(void *context, const struct outgoing *message)
{
	put_outgoing(context, message, false);
}

static void put_if_sent(void *context, const struct outgoing *message)
{
	put_outgoing(context, message, true);
}

static void put_unread(void *context, const struct record *record)
{
	struct listing *listing = context;

	put_message(listing, record->ticket, record->length, &listing->socket->name,
		    &(struct rds_name){ record->address, .port = record->port });
}

static void put_socket(struct listing *listing, const struct shared_socket *socket)
{
	const struct rds_name *name = &socket->name, *peer = &socket->peer;
	struct rds_info_socket ipv4 = { socket->options.send_buffer / 2,
					ipv4_of(&name->address),
					ipv4_of(&peer->address),
					htobe16(name->port),
					htobe16(peer->port),
					socket->options.receive_buffer / 2,
					socket->inode };
	struct rds6_info_socket ipv6 = {
		ipv4.sndbuf,	 ipv6_of(&name->address), ipv6_of(&peer->address),
		ipv4.bound_port, ipv4.connected_port,	  ipv4.rcvbuf,
		ipv4.inum
	};

	PUT(listing, &name->address, ipv4, ipv6);
}

static void list_counters(struct listing *listing)
{
	counters_list(put_counter, listing);
}

static void list_connections(struct listing *listing)
{
	if (node.has_network)
		network_list_connections(put_connection, listing);
}

static void list_paths(struct listing *listing)
{
	if (node.has_network)
		network_list_connections(put_path, listing);
}

static void list_unsent(struct listing *listing)
{
	sending_list(put_if_unsent, listing);
}

static void list_sent(struct listing *listing)
{
	sending_list(put_if_sent, listing);
}

static void list_unread(struct listing *listing)
{
	list_for_each(link, &node.sockets) {
		struct shared_socket *socket = container_of(link, struct node_socket, link)->shared;

		listing->socket = socket;
		queue_walk(&socket->received, put_unread, listing);
	}
}

static void list_sockets(struct listing *listing)
{
	list_for_each(link, &node.sockets)
		put_socket(listing, container_of(link, struct node_socket, link)->shared);
}

/* There is no TCP transport. */
static void list_nothing(struct listing *listing)
{
}

static const struct source {
	int option;
	size_t record_size;
	void (*list)(struct listing *listing);
} sources[] = {
	{ RDS_INFO_COUNTERS, sizeof(struct rds_info_counter), list_counters },
	{ RDS_INFO_CONNECTIONS, sizeof(struct rds_info_connection), list_connections },
	{ RDS_INFO_SEND_MESSAGES, sizeof(struct rds_info_message), list_unsent },
	{ RDS_INFO_RETRANS_MESSAGES, sizeof(struct rds_info_message), list_sent },
	{ RDS_INFO_RECV_MESSAGES, sizeof(struct rds_info_message), list_unread },
	{ RDS_INFO_SOCKETS, sizeof(struct rds_info_socket), list_sockets },
	{ RDS_INFO_TCP_SOCKETS, sizeof(struct rds_info_tcp_socket), list_nothing },
	{ RDS_INFO_IB_CONNECTIONS, sizeof(struct rds_info_rdma_connection), list_paths },
	{ RDS6_INFO_CONNECTIONS, sizeof(struct rds6_info_connection), list_connections },
	{ RDS6_INFO_SEND_MESSAGES, sizeof(struct rds6_info_message), list_unsent },
	{ RDS6_INFO_RETRANS_MESSAGES, sizeof(struct rds6_info_message), list_sent },
	{ RDS6_INFO_RECV_MESSAGES, sizeof(struct rds6_info_message), list_unread },
	{ RDS6_INFO_SOCKETS, sizeof(struct rds6_info_socket), list_sockets },
	{ RDS6_INFO_TCP_SOCKETS, sizeof(struct rds6_info_tcp_socket), list_nothing },
	{ RDS6_INFO_IB_CONNECTIONS, sizeof(struct rds6_info_rdma_connection), list_paths },
};

int info_write(int option, FILE *file, uint64_t *record_size)
{
	for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
		if (sources[i].option == option) {
			*record_size = sources[i].record_size;
			sources[i].list(&(struct listing){ file, option >= RDS6_INFO_CONNECTIONS });
			return 0;
		}
	}
	return ENOPROTOOPT;
}
