/*
 * Each record is one append, so it is in the file at once and in one piece. Only SIGKILL or a full
 * disk can cut a write short. So a writer first checks, under the file's lock, what others have
 * added since it last looked, and cuts off a torn record before anything comes to stand behind it.
 */
#include "host/tap/capture.h"

#include "host/custody.h"
#include "host/process.h"
#include "host/system.h"
#include "host/write.h"
#include "wire/icrc.h"

#include <fcntl.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define PCAP_MAGIC 0xa1b2c3d4U
#define PCAP_ETHERNET 1
#define FIRST_SOURCE_PORT 0xc000U
#define USUAL_HOP_LIMIT 64

/* The holder of the lock may be stopped in a debugger. Appending is safe without it. */
#define LOCK_NAP (50 * MICROSECOND)
#define LOCK_ATTEMPTS 1000

static const struct file_header {
	uint32_t magic;
	uint16_t major, minor;
	uint32_t reserved[2], largest_frame, link_type;
} file_header = { PCAP_MAGIC, 2, 4, .largest_frame = UINT16_MAX, .link_type = PCAP_ETHERNET };

struct record_header {
	uint32_t seconds, microseconds, size, original_size;
};

struct record {
	struct record_header header;
	uint8_t frame[ETH_HLEN + GRH_SIZE + sizeof(struct udphdr) + ICRC_LARGEST_PACKET];
};

static void lock_file(struct capture *capture)
{
	for (int i = capture->is_contended ? LOCK_ATTEMPTS : 0;
	     (capture->is_contended = flock(capture->fd, LOCK_EX | LOCK_NB)) && i < LOCK_ATTEMPTS;
	     i++)
		sleep_for(LOCK_NAP);
}

static bool append(struct capture *capture, const void *bytes, size_t size)
{
	errno = ENOSPC;
	if (write_without_signal(capture->fd, &(struct iovec){ (void *)bytes, size }, 1) !=
	    (ssize_t)size)
		return false;
	capture->checked += capture->is_contended ? 0 : (off_t)size;
	return true;
}

/* With the lock. The file may also have been emptied, by a later `verbatim run`. */
static bool make_whole(struct capture *capture, off_t size)
{
	struct record_header header;

	if (size < (off_t)sizeof(file_header)) {
		capture->checked = 0;
		return !ftruncate(capture->fd, 0) &&
		       append(capture, &file_header, sizeof(file_header));
	}
	for (bool has_restarted = false;; has_restarted = true) {
		if (has_restarted || !capture->checked)
			capture->checked = sizeof(file_header);
		while (capture->checked < size &&
		       pread(capture->fd, &header, sizeof(header), capture->checked) ==
			       sizeof(header) &&
		       header.size == header.original_size &&
		       capture->checked + (off_t)sizeof(header) + header.size <= size)
			capture->checked += (off_t)sizeof(header) + header.size;
		if (capture->checked == size)
			return true;
		if (has_restarted)
			return !ftruncate(capture->fd, capture->checked);
	}
}

/* Stamps the record under the lock, so that the times of a shared file do not go back. */
static bool write_record(struct capture *capture, struct record *record)
{
	struct timespec now;
	struct stat status;
	bool is_written;

	/* A bare system call may have closed it, and given its number to another file. */
	if (fstat(capture->fd, &status) || status.st_ino != capture->inode) {
		custody_forget(capture->fd);
		capture->fd = -1;
		errno = EBADF;
		return false;
	}
	lock_file(capture);
	is_written = capture->is_contended || make_whole(capture, lseek(capture->fd, 0, SEEK_END));
	if (is_written && record) {
		clock_gettime(CLOCK_REALTIME, &now);
		record->header.seconds = now.tv_sec;
		record->header.microseconds = now.tv_nsec / MICROSECOND;
		is_written = append(capture, record, sizeof(record->header) + record->header.size);
	}
	flock(capture->fd, LOCK_UN);
	return is_written;
}

/* Whether it is empty, or a capture of ours to add to. */
static bool is_ours(int fd, const struct stat *status)
{
	struct file_header found = file_header;

	return S_ISREG(status->st_mode) && pread(fd, &found, sizeof(found), 0) >= 0 &&
	       !memcmp(&found, &file_header, sizeof(found));
}

int capture_open(struct capture *capture, struct refusal *why)
{
	const char *pattern = process_settings()->pcap;
	char path[PATH_MAX];
	struct stat status;
	int error = 0;

	if (!*pattern)
		return 0;
	if (!settings_file_path(pattern, getpid(), path))
		return refuse(why, ENAMETOOLONG, "--pcap: the file's name is too long");
	*capture = (struct capture){
		.fd = above_stdio(
			open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0666)),
	};
	if (capture->fd < 0)
		return refuse_errno(why, "open the file of --pcap");
	if (fstat(capture->fd, &status) || !is_ours(capture->fd, &status))
		error = refuse(why, EINVAL, "--pcap: %.160s is not a capture to add to", path);
	capture->inode = status.st_ino;
	if (!error && !write_record(capture, NULL))
		error = refuse_errno(why, "write to the file of --pcap");
	if (error)
		close(capture->fd);
	else
		custody_hide(capture->fd);
	capture->is_open = !error;
	return error;
}

void capture_close(struct capture *capture)
{
	if (capture->is_open && capture->fd >= 0)
		custody_close(capture->fd);
	capture->is_open = false;
}

/* InfiniBand has no IP addresses, so fe80::LID stands in where there is no GID. */
static union ibv_gid address_of(const struct path *path, const union ibv_gid *gid, uint16_t lid)
{
	return path->has_grh ? *gid : (union ibv_gid){ { 0xfe, 0x80, [14] = lid >> 8, lid } };
}

/* Locally administered, and made of the end of the IP address. */
static uint8_t *write_mac(uint8_t *to, const union ibv_gid *gid)
{
	to[0] = gid_is_multicast(gid) ? 3 : 2;
	to[1] = 0;
	return mempcpy(to + 2, &gid->raw[GID_IPV4_OFFSET], 4);
}

static void record_packet(struct capture *capture, struct path path, const uint8_t *packet,
			  size_t size, bool is_corrupt)
{
	UNDISTURBED_SCOPE;
	struct record record;
	uint8_t grh[GRH_SIZE];

	path.source = address_of(&path, &path.source, path.source_lid);
	path.destination = address_of(&path, &path.destination, path.destination_lid);
	path.hop_limit = path.hop_limit ?: USUAL_HOP_LIMIT;
	path.is_roce = true;
	path_write_grh(&path, size + ICRC_SIZE, grh);

	size_t ip_size = path_is_ipv4(&path) ? sizeof(struct iphdr) : GRH_SIZE;
	uint16_t type = htobe16(path_is_ipv4(&path) ? ETHERTYPE_IP : ETHERTYPE_IPV6);
	struct udphdr udp = {
		.source = htobe16(FIRST_SOURCE_PORT),
		.dest = htobe16(ROCE_UDP_PORT),
		.len = htobe16(sizeof(udp) + size + ICRC_SIZE),
	};
	uint8_t *ip = mempcpy(write_mac(write_mac(record.frame, &path.destination), &path.source),
			      &type, sizeof(type));
	uint8_t *end = mempcpy(ip, grh + GRH_SIZE - ip_size, ip_size);

	end = mempcpy(mempcpy(end, &udp, sizeof(udp)), packet, size);
	icrc_store(icrc_begin(ip, packet, size) ^ (is_corrupt ? UINT8_MAX << 8 : 0), end);
	record.header.size = record.header.original_size = end + ICRC_SIZE - record.frame;
	if (!write_record(capture, &record)) {
		log_line("--pcap: the capture ends here: %m");
		capture_close(capture);
	}
}

void capture_packet(struct capture *capture, const struct tapped_packet *packet)
{
	const struct packet_header *header = &packet->header;
	struct path path = packet->path;
	uint8_t bytes[ICRC_LARGEST_PACKET];

	if (!capture->is_open)
		return;

	size_t size = packet_encode(header, &(struct packet_marks){ .pkey = DEFAULT_PKEY }, bytes);

	if (!size)
		return;
	if (header->length)
		memcpy(bytes + size, packet->payload, header->length);
	size += header->length;
	memset(bytes + size, 0, packet_padding(header->length));
	path.traffic_class |= packet->is_congested ? ECN_MARKED : 0;
	record_packet(capture, path, bytes, size + packet_padding(header->length),
		      packet->is_corrupt);
}

void capture_cnp(struct capture *capture, const struct path *path, uint32_t dest_qpn)
{
	uint8_t bytes[CNP_SIZE];

	if (!capture->is_open)
		return;
	packet_encode_cnp(dest_qpn, DEFAULT_PKEY, bytes);
	record_packet(capture, *path, bytes, sizeof(bytes), false);
}
