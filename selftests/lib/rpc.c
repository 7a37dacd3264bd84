// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <stdio.h>
#include <sys/socket.h>

#include "rpc.h"

void rpc_send(int socket, const struct rpc_msg *msg)
{
	/* note() cannot be used here, because in a peer it sends a message too. */
	if (send(socket, msg, sizeof(*msg), MSG_NOSIGNAL) != sizeof(*msg)) {
		perror("# cannot reach the other end of the test");
		_exit(1);
	}
}

bool rpc_receive(int socket, struct rpc_msg *msg)
{
	return recv(socket, msg, sizeof(*msg), MSG_WAITALL) == sizeof(*msg);
}

struct rpc_msg rpc_await_reply(struct peer *peer)
{
	struct rpc_msg reply;

	for (;;) {
		CHECK(rpc_receive(peer->socket, &reply));
		if (reply.op != RPC_NOTE)
			return reply;
		note("peer: %s", reply.text);
	}
}

struct rpc_msg rpc_call(struct peer *peer, struct rpc_msg msg)
{
	rpc_send(peer->socket, &msg);
	return rpc_await_reply(peer);
}

void rpc_close(int socket)
{
	struct rpc_msg msg;

	CHECK(!shutdown(socket, SHUT_WR));
	/* The only message that can still arrive is a failure in the peer's teardown. */
	if (rpc_receive(socket, &msg)) {
		note("peer: %s", msg.text);
		_exit(1);
	}
	close(socket);
}
