/* MPI_Isend() and MPI_Irecv() between two ranks. MPI's own errors are fatal by default. */
#include "meter/meter.h"

#include <mpi.h>

/* Requests complete in the order in which they were made. */
struct requests {
	MPI_Request ring[MAX_WINDOW];
	unsigned made, completed;
};

static struct requests sends, receives;
static int peer;

static void open_mpi(struct end *end)
{
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &peer);
	peer = !peer;
}

static unsigned reap(struct requests *requests)
{
	unsigned before = requests->completed;

	for (int is_done = true; is_done && requests->completed != requests->made;) {
		MPI_Test(&requests->ring[requests->completed % MAX_WINDOW], &is_done,
			 MPI_STATUS_IGNORE);
		requests->completed += is_done;
	}
	return requests->completed - before;
}

static bool send_by_mpi(struct end *end, bool is_last)
{
	MPI_Isend(buffer_next(&end->near, end->size), (int)end->size, MPI_BYTE, peer, 0,
		  MPI_COMM_WORLD, &sends.ring[sends.made++ % MAX_WINDOW]);
	end->in_flight++;
	return true;
}

static unsigned poll_mpi(struct end *end, bool may_block)
{
	int has_message;

	while (receives.made - receives.completed < MIN(end->to_receive, end->window))
		MPI_Irecv(buffer_next(&end->far, end->size), (int)end->size, MPI_BYTE, peer, 0,
			  MPI_COMM_WORLD, &receives.ring[receives.made++ % MAX_WINDOW]);
	/* The peer may still need something of us, and MPI works only inside its calls. */
	if (!end->in_flight && !end->to_receive)
		MPI_Iprobe(peer, 0, MPI_COMM_WORLD, &has_message, MPI_STATUS_IGNORE);
	end->in_flight -= reap(&sends);
	return reap(&receives);
}

static void close_mpi(struct end *end)
{
	MPI_Finalize();
}

const struct carrier carrier = { open_mpi, send_by_mpi, poll_mpi, close_mpi };
