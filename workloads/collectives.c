// SPDX-License-Identifier: GPL-2.0 OR MIT
/* An allreduce and an all-to-all at sizes from 8 B to 1 MiB, with every word checked. */
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_WORDS (1 << 17)

static int rank, ranks;

/* Returns a value that differs for each sender, receiver, position and message size. */
static uint64_t word(int from, int to, int index, int words)
{
	return (uint64_t)(from + 1) << 56 | (uint64_t)to << 48 | (uint64_t)words << 24 | index;
}

static void expect(const char *operation, int index, uint64_t expected, uint64_t actual)
{
	if (expected == actual)
		return;
	fprintf(stderr, "%s: word %d of rank %d is %#" PRIx64 ", not %#" PRIx64 "\n", operation,
		index, rank, actual, expected);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void allreduce(uint64_t *out, uint64_t *in, int words)
{
	for (int i = 0; i < words; i++)
		out[i] = word(rank, 0, i, words);
	MPI_Allreduce(out, in, words, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < words; i++) {
		uint64_t sum = 0;

		for (int from = 0; from < ranks; from++)
			sum += word(from, 0, i, words);
		expect("allreduce", i, sum, in[i]);
	}
}

static void all_to_all(uint64_t *out, uint64_t *in, int words)
{
	for (int i = 0; i < ranks * words; i++)
		out[i] = word(rank, i / words, i % words, words);
	MPI_Alltoall(out, words, MPI_UINT64_T, in, words, MPI_UINT64_T, MPI_COMM_WORLD);
	for (int i = 0; i < ranks * words; i++)
		expect("all-to-all", i, word(i / words, rank, i % words, words), in[i]);
}

int main(int argc, char **argv)
{
	static const int sizes[] = { 1, 100, 1000, 10000, MOST_WORDS };
	uint64_t *out, *in;

	/* Any MPI call that fails ends every rank. */
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	out = calloc(ranks, MOST_WORDS * sizeof(*out));
	in = calloc(ranks, MOST_WORDS * sizeof(*in));
	if (!out || !in)
		MPI_Abort(MPI_COMM_WORLD, 1);

	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
		allreduce(out, in, sizes[i]);
		all_to_all(out, in, sizes[i]);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	if (!rank)
		printf("All %d ranks got every word right.\n", ranks);
	MPI_Finalize();
	free(out);
	free(in);
	return 0;
}
