// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "check.h"
#include "exchange.h"

static bool moves(struct endpoint *local, struct peer *peer, bool peer_posts,
		  enum ibv_wr_opcode opcode, size_t length)
{
	struct buffer here = buffer_new(local->pd, length + 1, 3, ACCESS_ALL);
	struct buffer there = peer_buffer(peer, length + 1, 5, ACCESS_ALL);
	struct ibv_sge near = buffer_sge(&here, 0, length), far = buffer_sge(&there, 0, length);
	bool receives = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ||
			opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	enum ibv_wc_status status;
	bool equal;

	if (peer_posts == (opcode == IBV_WR_RDMA_READ))
		buffer_fill(&here, 0, length, length);
	else
		peer_fill(peer, &there, 0, length, length);

	if (peer_posts) {
		if (receives)
			post_recv(local, near, 0);
		status = peer_perform(peer, request(opcode, &far, &here, 0));
	} else {
		if (receives)
			peer_post_recv(peer, far, 0);
		status = perform(local, request(opcode, &near, &there, 0));
	}
	if (receives && !status) {
		struct ibv_wc wc = peer_posts ? await_completion(local->cq) : peer_completion(peer);

		status = wc.status;
		CHECK(status || wc.byte_len == length);
	}

	/* On iWARP a write may complete before it is placed, but a later send arrives after it. */
	if (is_iwarp() && opcode == IBV_WR_RDMA_WRITE && !status)
		CHECK(moves(local, peer, peer_posts, IBV_WR_SEND, 1));

	equal = !status && buffer_holds(&here, 0, length, length) &&
		peer_holds(peer, &there, 0, length, length);
	if (!equal)
		note("opcode %d of %zu bytes, posted %s: %s", opcode, length,
		     peer_posts ? "by the peer" : "here", ibv_wc_status_str(status));
	buffer_free(&here);
	peer_free(peer, &there);
	return equal;
}

bool local_moves(struct endpoint *local, struct peer *peer, enum ibv_wr_opcode opcode,
		 size_t length)
{
	return moves(local, peer, false, opcode, length);
}

bool peer_moves(struct endpoint *local, struct peer *peer, enum ibv_wr_opcode opcode,
		size_t length)
{
	return moves(local, peer, true, opcode, length);
}

bool both_move(struct endpoint *local, struct peer *peer, size_t length)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };

	for (size_t i = 0; i < sizeof(opcodes) / sizeof(*opcodes); i++)
		if (!local_moves(local, peer, opcodes[i], length) ||
		    !peer_moves(local, peer, opcodes[i], length))
			return false;
	return true;
}
