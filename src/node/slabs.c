/*
 * Sockets' segments are cut from larger memfds, so that a socket costs the node little more than
 * one descriptor. None is used twice, since senders may keep a closed socket's mapped for long.
 */
#include "host/local/segment.h"
#include "node/node.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define SEGMENTS_PER_SLAB 16
#define SLAB_SIZE (SEGMENTS_PER_SLAB * SEGMENT_SIZE)

struct slab {
	int fd;
	char *memory;
	unsigned given, returned;
};

static struct slab *current;

int slabs_take(struct node_socket *socket, struct refusal *why)
{
	if (!current) {
		struct slab *slab = calloc(1, sizeof(*slab));
		int error = slab ? segment_create("verbatim-rds-sockets", SLAB_SIZE, &slab->fd,
						  (void **)&slab->memory, why) :
				   refuse_out_of_memory(why);

		if (error) {
			free(slab);
			return error;
		}
		current = slab;
		node.spare_descriptors--;
	}
	socket->slab = current;
	socket->segment_fd = current->fd;
	socket->segment_offset = current->given * SEGMENT_SIZE;
	socket->shared = (struct shared_socket *)(current->memory + socket->segment_offset);
	if (++current->given == SEGMENTS_PER_SLAB)
		current = NULL;
	return 0;
}

/* The header stays, and goes on saying that the socket is closed. */
void slabs_return(struct node_socket *socket)
{
	struct slab *slab = socket->slab;

	madvise((char *)socket->shared + SEGMENT_HEADER_SIZE, SEGMENT_SIZE - SEGMENT_HEADER_SIZE,
		MADV_REMOVE);
	if (++slab->returned < SEGMENTS_PER_SLAB)
		return;
	munmap(slab->memory, SLAB_SIZE);
	close(slab->fd);
	free(slab);
	node.spare_descriptors++;
}
