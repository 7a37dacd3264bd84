/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The longest list of elements, in one region: uneven, apart, and from high addresses to low. */
#ifndef SCATTER_H
#define SCATTER_H

#include "endpoint.h"

struct scatter {
	struct buffer buffer;
	struct ibv_sge sges[EXTENDED_SGE];
	/* Of all the elements: more than two packets, and less than three pages. */
	size_t length;
};

/* Lists of different @rotation have the same length, but are cut in different places. */
struct scatter scatter_new(struct ibv_pd *pd, int rotation);
void scatter_fill(const struct scatter *list, uint64_t seed);

/* Whether the elements hold the pattern, and nothing else has changed. It wipes them. */
bool scatter_took(const struct scatter *list, uint64_t seed);

#endif
