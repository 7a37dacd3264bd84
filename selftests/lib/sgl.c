// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "check.h"
#include "sgl.h"

#define GAP 9

struct sgl sgl_new(struct ibv_pd *pd, int rotation)
{
	static const size_t lengths[EXTENDED_SGE] = {
		1, 4097, 7, 0, 64, 513, 2, 1000, 31, 8, 255, 3, 2048, 17, 129, 900,
	};
	struct sgl list = { .buffer = buffer_new(pd, 3 * PAGE, 0, ACCESS_ALL) };
	size_t offset = list.buffer.length;

	for (int i = 0; i < EXTENDED_SGE; i++) {
		size_t length = lengths[(i + rotation) % EXTENDED_SGE];

		offset -= length + GAP;
		list.sges[i] = buffer_sge(&list.buffer, offset, length);
		list.length += length;
	}
	return list;
}

void sgl_fill(const struct sgl *list, uint64_t seed)
{
	size_t from = 0;

	for (const struct ibv_sge *sge = list->sges; sge < list->sges + EXTENDED_SGE; sge++) {
		pattern_store((uint8_t *)sge->addr, sge->length, seed, from);
		from += sge->length;
	}
}

bool sgl_check_and_wipe(const struct sgl *list, uint64_t seed)
{
	size_t from = 0;

	for (const struct ibv_sge *sge = list->sges; sge < list->sges + EXTENDED_SGE; sge++) {
		if (!pattern_matches((uint8_t *)sge->addr, sge->length, seed, from))
			return false;
		memset((uint8_t *)sge->addr, GUARD, sge->length);
		from += sge->length;
	}
	return buffer_untouched(&list->buffer);
}
