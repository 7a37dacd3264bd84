/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Builds and posts work requests on an endpoint's QP, and polls for their completions. */
#ifndef WR_H
#define WR_H

#include "endpoint.h"

/*
 * Returns a signaled work request with the one SGE @sge, or with no SGE if that is NULL.
 * @remote may be NULL for a send.
 */
struct ibv_send_wr make_wr(enum ibv_wr_opcode opcode, struct ibv_sge *sge,
			   const struct buffer *remote, size_t offset);

/* Returns a signaled send for a UD QP. Its AH is destroyed with the context. */
struct ibv_send_wr make_ud_wr(const struct endpoint *endpoint, struct ibv_sge *sge,
			      const struct address *remote);

void post_send(struct endpoint *endpoint, struct ibv_send_wr *wr);

/* These post to the endpoint's SRQ if it has one. try_post_recv() returns 0 or an errno value. */
int try_post_recv(struct endpoint *endpoint, struct ibv_sge *sges, int count, uint64_t wr_id);
void post_recv(struct endpoint *endpoint, struct ibv_sge sge, uint64_t wr_id);

struct ibv_wc await_completion(struct ibv_cq *cq);
bool cq_empty(struct ibv_cq *cq);

/* Posts one work request and returns the status of its completion. */
enum ibv_wc_status post_and_wait(struct endpoint *endpoint, struct ibv_send_wr wr);

/* Transfers the first @length bytes between two buffers, and returns the completion status. */
enum ibv_wc_status transfer(struct endpoint *endpoint, enum ibv_wr_opcode opcode,
			    const struct buffer *local, const struct buffer *remote, size_t length);

/* Keeps the send queue full of copies of @wr until one fails, and returns that status. */
enum ibv_wc_status stream(struct endpoint *endpoint, struct ibv_send_wr wr);
/* The two halves of stream(). stream_begin() only fills the send queue. */
void stream_begin(struct endpoint *endpoint, struct ibv_send_wr wr);
enum ibv_wc_status stream_continue(struct endpoint *endpoint, struct ibv_send_wr wr);

/* Does an RDMA write between two new buffers over a loopback QP, and compares the bytes. */
bool loopback_write_works(struct endpoint *endpoint, size_t length);

#endif
