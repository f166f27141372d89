/* Changes to the configuration, from `verbatim rds config` and through /proc/driver/rds/config. */
#include "node/node.h"
#include "socket/launch.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#define TEXT_MAX 4096
#define BLANKS " \t\r"
#define SEPARATORS BLANKS ",\n"

static bool has_set_idle;

/* Its configuration and its word of a loss go with a node, so one that has either waits longer. */
static uint32_t long_idle_ms(void)
{
	return node_shares_options() ? 10000 : 600000;
}

uint64_t configure_idle_time(void)
{
	return (node.has_untold_loss && !has_set_idle ? long_idle_ms() : node.config.node_idle_ms) *
	       MILLISECOND;
}

/* Takes a word off the front of *@text. */
static char *take_word(char **text, const char *ends, char word[FIELD_TEXT_SIZE])
{
	size_t length = strcspn(*text, ends);

	snprintf(word, FIELD_TEXT_SIZE, "%.*s", (int)length, *text);
	*text += length;
	*text += strspn(*text, BLANKS);
	return word;
}

static int refuse_key(const char *key, struct refusal *why)
{
	const struct field *nearest = field_nearest(node_config_keys, key);

	if (nearest)
		return refuse(why, EINVAL, "no key is called '%s'; did you mean '%s'?", key,
			      nearest->name);
	return refuse(why, EINVAL, "no key is called '%s'; `verbatim rds config` lists them", key);
}

static int parse(char *text, struct node_config *config, bool *sets_idle, struct refusal *why)
{
	static const char byte_order_mark[] = "\xef\xbb\xbf";

	if (!strncmp(text, byte_order_mark, strlen(byte_order_mark)))
		text += strlen(byte_order_mark);
	while (*(text += strspn(text, SEPARATORS))) {
		char key[FIELD_TEXT_SIZE], value[FIELD_TEXT_SIZE];
		const struct field *field;
		int error;

		if (*text == '#') {
			text += strcspn(text, "\n");
			continue;
		}
		field = field_find(node_config_keys, take_word(&text, SEPARATORS "=", key));
		if (!field)
			return refuse_key(key, why);
		text += strspn(text, BLANKS "=");
		if (!*take_word(&text, SEPARATORS "#", value))
			return refuse(why, EINVAL, "%s needs a value, as in %s=%s", field->name,
				      field->name, field_value(field, &default_node_config, value));
		error = field_parse(field, field->name, value, config, &default_node_config, why);
		if (error)
			return error;
		*sets_idle |= field->offset == offsetof(struct node_config, node_idle_ms);
	}
	return 0;
}

int configure(const char *text, size_t length, struct refusal *why)
{
	struct node_config config = node.config;
	bool sets_idle = has_set_idle;
	char copy[TEXT_MAX];
	int error;

	if (length >= sizeof(copy) || memchr(text, '\0', length))
		return refuse(why, EINVAL, "a write must be text, of less than %d bytes", TEXT_MAX);
	snprintf(copy, sizeof(copy), "%.*s", (int)length, text);
	error = parse(copy, &config, &sets_idle, why);
	if (error)
		return error;
	has_set_idle = sets_idle;
	if (!has_set_idle && memcmp(&config, &node.config, sizeof(config)) != 0)
		config.node_idle_ms = long_idle_ms();
	node.config = config;
	node.board->spin_us = config.spin_us;
	delivery_review_budget();
	if (node.has_network)
		network_config_changed();
	return 0;
}

/*
 * An open /proc/driver/rds/config. A write() brings a descriptor, on which it waits for an errno.
 * One through stdio does not, so the node itself says what was wrong.
 */
struct config_writer {
	struct watch watch;
	struct list link;
	int error_fd;
};

static struct list writers = { &writers, &writers };

/* False at the end of the file. */
static bool read_writes(struct config_writer *writer)
{
	char text[TEXT_MAX];
	struct refusal why;
	struct fd_parcel parcel;
	ssize_t length;

	while ((length = receive_with_fds(writer->watch.fd, text, sizeof(text), &parcel)) ||
	       parcel.count) {
		/* ECONNRESET: it was closed with its text unread. Its writes are still there. */
		if (length < 0 && (errno == ECONNRESET || errno == EMFILE))
			continue;
		if (length < 0)
			return true;

		int error = configure(text, length, &why);

		if (error && poll(&(struct pollfd){ writer->error_fd, POLLOUT }, 1, 0) > 0)
			dprintf(writer->error_fd, "verbatim: /proc/driver/rds/config: %s\n",
				why.text);
		if (parcel.count)
			send_with_fds(parcel.fds[0], &error, sizeof(error), NULL);
		parcel_close(&parcel);
	}
	return false;
}

static void hear_writer(struct watch *watch, uint32_t events)
{
	struct config_writer *writer = container_of(watch, struct config_writer, watch);

	if (read_writes(writer) || !(events & EPOLLHUP))
		return;
	watch_stop(watch);
	if (writer->error_fd >= 0)
		close(writer->error_fd);
	list_remove(&writer->link);
	node.callers--;
	free(writer);
}

/* What there is to read: the configuration as it is now, and then the end of the file. */
static void send_text(int fd)
{
	char text[TEXT_MAX], value[FIELD_TEXT_SIZE];
	size_t length = 0;

	for (const struct field *field = node_config_keys; field->name; field++)
		length += snprintf(text + length, sizeof(text) - length, "%s = %s\n", field->name,
				   field_value(field, &node.config, value));
	send_with_fds(fd, text, length, NULL);
	shutdown(fd, SHUT_WR);
}

int configure_open(int error_fd, int *fd, struct refusal *why)
{
	struct config_writer *writer = malloc(sizeof(*writer));
	int ends[2];
	int error =
		writer ? open_named_pair(CONFIG_NAME_PREFIX, ends, why) : refuse_out_of_memory(why);

	if (!error) {
		*fd = ends[0];
		writer->watch = (struct watch){ ends[1], hear_writer };
		error = watch_start(&writer->watch, why);
		if (error)
			close(ends[1]);
	}
	if (error) {
		free(writer);
		return error;
	}
	send_text(ends[1]);
	writer->error_fd = fcntl(error_fd, F_DUPFD_CLOEXEC, 0);
	list_append(&writers, &writer->link);
	node.callers++;
	return 0;
}

void configure_catch_up(void)
{
	list_for_each(link, &writers)
		read_writes(container_of(link, struct config_writer, link));
}
