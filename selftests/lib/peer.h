/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The remote end of a test: a process, in this guest or in guest 2, that owns an endpoint
 * and executes calls. Each peer_ function returns once the peer has run the corresponding
 * local function, so a test reads as one sequence and needs no other synchronization.
 *
 * A struct buffer from peer_buffer() describes the peer's memory. Its addresses and keys
 * can be used in work requests, but only peer_ functions may follow its pointers.
 */
#ifndef PEER_H
#define PEER_H

#include "cm.h"
#include "endpoint.h"
#include "identity.h"
#include "rpc.h"
#include "system.h"
#include "wr.h"

enum peer_location { ONE_GUEST, TWO_GUESTS };

/* Call this before opening the device, or the peer inherits the context. */
struct peer peer_start(enum peer_location location);
void peer_stop(struct peer *peer);

/* Kills a peer with SIGKILL. If the peer is in this guest, waits until it has exited. */
void peer_kill(struct peer *peer);

/* Gives both ends new QPs that are connected to each other, and returns the peer's address. */
struct address peer_pair(struct peer *peer, struct endpoint *local, enum ibv_qp_type type);

/* Applies @settings to both ends, and then calls peer_pair(). */
struct address peer_pair_with(struct peer *peer, struct endpoint *local, enum ibv_qp_type type,
			      struct settings settings);
void peer_configure(struct peer *peer, struct settings settings);

/* Creates the peer's QP without connecting it. */
struct address peer_create_qp(struct peer *peer, enum ibv_qp_type type);
void peer_destroy_qp(struct peer *peer);

/* These run the steps of cm.h in the peer. */
struct address peer_cm_listen(struct peer *peer);
void peer_cm_connect(struct peer *peer, const struct address *remote);
void peer_cm_expect(struct peer *peer, enum rdma_cm_event_type type);
void peer_cm_accept(struct peer *peer);
void peer_cm_disconnect(struct peer *peer);

/* Attaches the peer's UD QP to a multicast group, or detaches it. */
void peer_attach(struct peer *peer, const struct address *group, bool attach);

/* These add and delete the interface of @network in this guest and in the peer's. */
void peer_network_up(enum network network, struct peer *peer);
void peer_network_down(enum network network, struct peer *peer);

struct buffer peer_buffer(struct peer *peer, size_t length, size_t shift, int access);
void peer_free(struct peer *peer, struct buffer *buffer);
void peer_deregister(struct peer *peer, struct buffer *buffer);

/* Registers the buffer again, in a PD other than the QP's. */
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

/* These take a work request with at most one SGE, which refers to the peer's memory. */
enum ibv_wc_status peer_post_and_wait(struct peer *peer, struct ibv_send_wr wr);
void peer_begin_stream(struct peer *peer, struct ibv_send_wr wr);
enum ibv_wc_status peer_end_stream(struct peer *peer);

/* Sends the datagram that @wc reported in @buffer back to its source. */
enum ibv_wc_status peer_echo(struct peer *peer, const struct buffer *buffer, struct ibv_wc wc);

struct traffic peer_traffic(struct peer *peer);
uint64_t peer_counter(struct peer *peer, const char *name);
bool peer_is_as_requested(struct peer *peer);
bool peer_is_soft_roce(struct peer *peer);

/* Runs a shell command in the peer, and returns the first NOTE_MAX - 1 bytes of its output. */
char *peer_shell(struct peer *peer, const char *command);

/* These run the functions of tool.h in the peer. */
void peer_tool_start(struct peer *peer, const char *command);
bool peer_tool_listens(struct peer *peer);
bool peer_tool_succeeds(struct peer *peer, const char *summary);

#endif
