/* An MPI job that checks every value it receives, at sizes from one word to rendezvous. */
#include <mpi.h>
#include <stdio.h>

#define MOST_WORDS (1 << 18)
#define MOST_RANKS 8
#define INCREMENTS 100

static long sent[MOST_WORDS * MOST_RANKS], received[MOST_WORDS * MOST_RANKS];
static int rank, ranks;

/* Differs for each sender, position and size, so stale or misplaced data shows. */
static long word(int sender, int index, int words)
{
	return ((long)words * MOST_WORDS * MOST_RANKS + index) * MOST_RANKS + sender;
}

static long pass_around_ring(int words)
{
	int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
	long wrong = 0;

	MPI_Sendrecv(sent, words, MPI_LONG, right, 0, received, words, MPI_LONG, left, 0,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < words; i++)
		wrong += received[i] != word(left, i, words);
	return wrong;
}

static long exchange_all_to_all(int words)
{
	long wrong = 0;

	MPI_Alltoall(sent, words, MPI_LONG, received, words, MPI_LONG, MPI_COMM_WORLD);
	for (int i = 0; i < words * ranks; i++)
		wrong += received[i] != word(i / words, rank * words + i % words, words);
	return wrong;
}

static long add_up(int words)
{
	long wrong = 0;

	MPI_Allreduce(sent, received, words, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < words; i++)
		wrong += received[i] != ranks * word(0, i, words) + ranks * (ranks - 1) / 2;
	return wrong;
}

/* Every rank increments a counter in the memory of rank 0. */
static long count_one_sidedly(void)
{
	static long counter;
	long one = 1, before, total;
	MPI_Win window;

	MPI_Win_create(&counter, sizeof(counter), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_lock_all(0, window);
	for (int i = 0; i < INCREMENTS; i++) {
		MPI_Fetch_and_op(&one, &before, MPI_LONG, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Get(&total, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	return total != (long)ranks * INCREMENTS;
}

int main(int argc, char **argv)
{
	long wrong = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (ranks > MOST_RANKS)
		MPI_Abort(MPI_COMM_WORLD, 2);
	for (int words = 1; words <= MOST_WORDS; words *= 8) {
		for (int i = 0; i < words * ranks; i++)
			sent[i] = word(rank, i, words);
		wrong += pass_around_ring(words);
		wrong += exchange_all_to_all(words);
		wrong += add_up(words);
	}
	wrong += count_one_sidedly();
	MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks, %ld wrong values\n", ranks, wrong);
	MPI_Finalize();
	return wrong != 0;
}
