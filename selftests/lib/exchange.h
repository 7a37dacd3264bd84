/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Whole transfers over a connected pair, for tests of what lies between its ends. */
#ifndef EXCHANGE_H
#define EXCHANGE_H

#include "peer.h"

/*
 * Moves @length bytes between two new buffers, by a send, write or read that
 * this end or the peer posts, and compares them. A note says what went wrong.
 */
bool local_moves(struct endpoint *local, struct peer *peer, enum ibv_wr_opcode opcode,
		 size_t length);
bool peer_moves(struct endpoint *local, struct peer *peer, enum ibv_wr_opcode opcode,
		size_t length);

/* All six of those. */
bool both_move(struct endpoint *local, struct peer *peer, size_t length);

#endif
