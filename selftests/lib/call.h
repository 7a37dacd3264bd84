/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* What a test and its peer say to each other. Both run the same binary. */
#ifndef CALL_H
#define CALL_H

#include "check.h"
#include "peer.h"

#define PEER_PORT 18600

enum operation {
	CONFIGURE,
	CREATE_QP,
	CONNECT,
	DESTROY_QP,
	CM_LISTEN,
	CM_DIAL,
	CM_EXPECT,
	CM_ACCEPT,
	CM_DISCONNECT,
	PLAIN,
	DIE,
	ATTACH,
	BUFFER,
	FREE,
	DEREGISTER,
	MOVE_TO_OTHER_PD,
	WIPE,
	FILL,
	HOLDS,
	PEEK,
	POST_RECV,
	COMPLETION,
	CQ_EMPTY,
	PERFORM,
	STREAM,
	ECHO,
	TRAFFIC,
	COUNTER,
	SHELL,
	IS_AS_REQUESTED,
	TOOL_START,
	TOOL_LISTENS,
	TOOL_SUCCEEDS,
	/* From the peer, ahead of its reply: a diagnostic in @text. */
	NOTE,
};

/* The peer fills in the results and sends the call back. */
struct call {
	enum operation operation;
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

void call_send(int socket, const struct call *call);

/* False if the other side has hung up. */
bool call_receive(int socket, struct call *call);

/* Sends @call and waits for the reply. */
struct call make_call(struct peer *peer, struct call call);

/* The peer's side of a PLAIN call. */
void plain_execute(struct call *call);

/* Forks a process that answers the calls on @socket, and closes @unused in it. */
pid_t serve(int socket, int unused);

/* A connection to a new peer in guest 2. */
int dial_guest_2(void);

/* Ends the conversation and waits until the other side has too. */
void hang_up(int socket);

#endif
