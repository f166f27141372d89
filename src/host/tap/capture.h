/* --pcap: packets as Ethernet frames, in a file that several processes may share. */
#pragma once

#include "fault/injector.h"

#include <sys/types.h>

struct capture {
	bool is_open;
	bool is_contended; /* somebody has kept the file's lock for long */
	int fd;
	ino_t inode;
	off_t checked; /* the records up to here are whole */
};

/* Does nothing without --pcap, and nor do the others then. */
int capture_open(struct capture *capture, struct refusal *why);
void capture_close(struct capture *capture);

void capture_packet(struct capture *capture, const struct tapped_packet *packet);
void capture_cnp(struct capture *capture, const struct path *path, uint32_t dest_qpn);
