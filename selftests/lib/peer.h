/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The other end of a test: a process, in this guest or in guest 2, that owns an
 * endpoint and does what it is told. Each peer_ function returns once the peer
 * has done what its local namesake does, so a test reads as one sequence and
 * needs no other synchronisation.
 *
 * A struct buffer from peer_buffer() describes the peer's memory: its addresses
 * and keys go into requests, and only peer_ functions may follow its pointers.
 */
#ifndef PEER_H
#define PEER_H

#include "cm.h"
#include "endpoint.h"
#include "identity.h"
#include "system.h"

enum place { ONE_GUEST, TWO_GUESTS };

struct peer {
	int socket;
	/* Only of a peer in this guest. */
	pid_t pid;
};

/* Start a peer before opening the device, or it inherits the context. */
struct peer peer_start(enum place place);
void peer_stop(struct peer *peer);

/* Sends SIGKILL to a peer. If that is in this guest, waits until it is gone. */
void peer_kill(struct peer *peer);

/* Gives both ends new queue pairs, connected to each other. */
struct address peer_pair(struct peer *peer, struct endpoint *local, enum ibv_qp_type type);

/* The same, after giving both ends @settings. */
struct address peer_pair_with(struct peer *peer, struct endpoint *local, enum ibv_qp_type type,
			      struct settings settings);
void peer_configure(struct peer *peer, struct settings settings);

/* The peer's queue pair alone, unconnected. */
struct address peer_create_qp(struct peer *peer, enum ibv_qp_type type);
void peer_destroy_qp(struct peer *peer);

/* The steps on iWARP. */
struct address peer_listen(struct peer *peer);
void peer_dial(struct peer *peer, const struct address *remote);
void peer_expect(struct peer *peer, enum rdma_cm_event_type type);
void peer_accept(struct peer *peer);
void peer_disconnect(struct peer *peer);

/* Attaches the peer's UD queue pair to a multicast group, or detaches it. */
void peer_attach(struct peer *peer, const struct address *group, bool attach);

struct buffer peer_buffer(struct peer *peer, size_t length, size_t shift, int access);
void peer_free(struct peer *peer, struct buffer *buffer);
void peer_deregister(struct peer *peer, struct buffer *buffer);

/* Registers the buffer anew, in a PD other than the queue pair's. */
void peer_move_to_other_pd(struct peer *peer, struct buffer *buffer);

void peer_wipe(struct peer *peer, const struct buffer *buffer);
void peer_fill(struct peer *peer, const struct buffer *buffer, size_t offset, size_t length,
	       uint64_t seed);
bool peer_holds(struct peer *peer, const struct buffer *buffer, size_t offset, size_t length,
		uint64_t seed);
bool peer_untouched(struct peer *peer, const struct buffer *buffer);

/* Copies at most NOTE_MAX bytes out of the peer's buffer. */
void peer_peek(struct peer *peer, const struct buffer *buffer, size_t offset, void *to,
	       size_t length);

void peer_post_recv(struct peer *peer, struct ibv_sge sge, uint64_t wr_id);
struct ibv_wc peer_completion(struct peer *peer);
bool peer_cq_empty(struct peer *peer);

/* These take a request with at most one element, in the peer's memory. */
enum ibv_wc_status peer_perform(struct peer *peer, struct ibv_send_wr wr);
void peer_begin_stream(struct peer *peer, struct ibv_send_wr wr);
enum ibv_wc_status peer_end_stream(struct peer *peer);

/* Sends the datagram that @wc reported in @buffer back to where it came from. */
enum ibv_wc_status peer_echo(struct peer *peer, const struct buffer *buffer, struct ibv_wc wc);

struct traffic peer_traffic(struct peer *peer);
uint64_t peer_counter(struct peer *peer, const char *name);
bool peer_is_as_requested(struct peer *peer);
bool peer_is_soft_roce(struct peer *peer);

/* Returns the first NOTE_MAX - 1 bytes of the command's output. */
char *peer_shell(struct peer *peer, const char *command);

/* As in tool.h, for a tool in the peer's guest. */
void peer_tool_start(struct peer *peer, const char *command);
bool peer_tool_listens(struct peer *peer);
bool peer_tool_succeeds(struct peer *peer, const char *summary);

/*
 * Pairs up the copies of a test program in guests 1 and 2. Returns true in the
 * guest that must run the tests, and false elsewhere, in guest 2 only after it
 * has provided all the peers that guest 1 wanted.
 */
bool guests_meet(void);

#endif
