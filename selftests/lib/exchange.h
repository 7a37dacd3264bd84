/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Checked transfers over a connection, for tests of the path between its two ends. */
#ifndef EXCHANGE_H
#define EXCHANGE_H

#include "peer.h"

/*
 * Transfers @length bytes between two new buffers and compares them. This process posts the
 * request in local_transfer_ok(), and the peer in peer_transfer_ok(). A note describes any
 * failure.
 */
bool local_transfer_ok(struct endpoint *local, struct peer *peer, enum ibv_wr_opcode opcode,
		       size_t length);
bool peer_transfer_ok(struct endpoint *local, struct peer *peer, enum ibv_wr_opcode opcode,
		      size_t length);

/* Checks a send, an RDMA write and an RDMA read from each end. */
bool all_transfers_ok(struct endpoint *local, struct peer *peer, size_t length);

#endif
