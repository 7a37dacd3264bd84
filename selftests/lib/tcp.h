/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * A plain TCP socket in a peer, which acts as the other end of an iWARP connection byte by
 * byte. A peer has at most one listener and one connection.
 */
#ifndef TCP_H
#define TCP_H

#include "rpc.h"

/* Listens in the peer's guest, and returns the address. */
struct address tcp_listen(struct peer *peer);
void tcp_accept(struct peer *peer);

/* Returns true if a connection is waiting to be accepted. */
bool tcp_has_pending_connection(struct peer *peer);

void tcp_connect(struct peer *peer, const struct address *remote);
void tcp_send(struct peer *peer, const void *bytes, size_t length);

/* Receives @length bytes. Returns false if the stream ends first. */
bool tcp_receive(struct peer *peer, void *bytes, size_t length);

/* Waits for a FIN or a RST, and returns the number of bytes that arrived before it. */
size_t tcp_await_close(struct peer *peer);

enum close_mode { BY_FIN, BY_RST };

void tcp_close(struct peer *peer, enum close_mode mode);

/* Makes the connection, or the listener if there is none, drop every incoming segment. */
void tcp_drop_input(struct peer *peer);

/* Executes an RPC_TCP request in the peer. */
void tcp_execute(struct rpc_msg *msg);

#endif
