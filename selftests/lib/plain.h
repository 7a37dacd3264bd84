/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * A plain TCP socket in a peer, which plays the other end of an iWARP
 * connection byte by byte. A peer has one listener and one connection.
 */
#ifndef PLAIN_H
#define PLAIN_H

#include "peer.h"

/* Listens in the peer's guest, and returns where. */
struct address plain_listen(struct peer *peer);
void plain_accept(struct peer *peer);

/* Whether a connection waits at the listener right now. */
bool plain_has_caller(struct peer *peer);

void plain_connect(struct peer *peer, const struct address *remote);
void plain_send(struct peer *peer, const void *bytes, size_t length);

/* Whether @length bytes arrive before the stream ends. */
bool plain_receive(struct peer *peer, void *bytes, size_t length);

/* Waits for the stream to end, by a FIN or a RST, and returns how many bytes came first. */
size_t plain_await_end(struct peer *peer);

enum ending { BY_FIN, BY_RST };

void plain_close(struct peer *peer, enum ending ending);

/* The connection, or else the listener, drops every segment from now on. */
void plain_go_deaf(struct peer *peer);

#endif
