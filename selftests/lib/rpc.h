/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The messages between a test and its peer. Both run the same binary. */
#ifndef RPC_H
#define RPC_H

#include "check.h"
#include "endpoint.h"
#include "system.h"

/* The TCP port on which guest 2 provides peers. */
#define PEER_PORT 18600

struct peer {
	int socket;
	/* The peer's process ID, or 0 if it is in guest 2. */
	pid_t pid;
};

enum rpc_op {
	RPC_CONFIGURE,
	RPC_CREATE_QP,
	RPC_CONNECT,
	RPC_DESTROY_QP,
	RPC_CM_LISTEN,
	RPC_CM_CONNECT,
	RPC_CM_EXPECT,
	RPC_CM_ACCEPT,
	RPC_CM_DISCONNECT,
	RPC_TCP,
	RPC_DIE,
	RPC_ATTACH,
	RPC_ADD_NETWORK,
	RPC_DELETE_NETWORK,
	RPC_BUFFER,
	RPC_FREE,
	RPC_DEREGISTER,
	RPC_MOVE_TO_OTHER_PD,
	RPC_WIPE,
	RPC_FILL,
	RPC_HOLDS,
	RPC_PEEK,
	RPC_POST_RECV,
	RPC_COMPLETION,
	RPC_CQ_EMPTY,
	RPC_POST_AND_WAIT,
	RPC_STREAM,
	RPC_ECHO,
	RPC_TRAFFIC,
	RPC_COUNTER,
	RPC_SHELL,
	RPC_IS_AS_REQUESTED,
	RPC_TOOL_START,
	RPC_TOOL_LISTENS,
	RPC_TOOL_SUCCEEDS,
	/* A diagnostic in @text, which the peer sends ahead of its reply. */
	RPC_NOTE,
};

/* A request or a reply. The peer fills in the results and sends the same message back. */
struct rpc_msg {
	enum rpc_op op;
	struct buffer buffer;
	size_t offset, length;
	uint64_t value;
	struct ibv_sge sge;
	union {
		struct address address;
		struct settings settings;
		struct ibv_send_wr wr;
		struct ibv_wc wc;
		struct traffic traffic;
		char text[NOTE_MAX];
	};
};

void rpc_send(int socket, const struct rpc_msg *msg);

/* Returns false if the other side has closed the connection. */
bool rpc_receive(int socket, struct rpc_msg *msg);

/* Waits for the reply to the last request, and prints the notes that precede it. */
struct rpc_msg rpc_await_reply(struct peer *peer);

/* Sends @msg and returns the reply. */
struct rpc_msg rpc_call(struct peer *peer, struct rpc_msg msg);

/* Closes the connection, and waits until the other side has closed it too. */
void rpc_close(int socket);

#endif
