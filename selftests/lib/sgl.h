/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * A scatter/gather list with the maximum number of SGEs, all in one MR. The SGEs have
 * different lengths, do not touch, and descend in address.
 */
#ifndef SGL_H
#define SGL_H

#include "endpoint.h"

struct sgl {
	struct buffer buffer;
	struct ibv_sge sges[EXTENDED_SGE];
	/* The total length, which is more than two packets and less than three pages. */
	size_t length;
};

/* Lists with different values of @rotation have the same length, but different boundaries. */
struct sgl sgl_new(struct ibv_pd *pd, int rotation);
void sgl_fill(const struct sgl *list, uint64_t seed);

/* Returns true if the SGEs hold the pattern and nothing else has changed. Wipes the SGEs. */
bool sgl_check_and_wipe(const struct sgl *list, uint64_t seed);

#endif
