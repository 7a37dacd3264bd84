/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* One end of a conversation: a device context with a queue pair and its CQ. */
#ifndef ENDPOINT_H
#define ENDPOINT_H

#include <infiniband/verbs.h>
#include <netinet/in.h>

#include "buffer.h"
#include "identity.h"
#include "network.h"

#define PORT 1
#define QUEUE_DEPTH 64
#define QKEY 0x1234abcd
#define GRH_LENGTH 40

/* The base interface's limits. */
#define MAX_SEND_SGE 6
#define MAX_INLINE 96

/* A status that only extended queues have, or else the nearest: see Documentation/adapter.rst. */
#define EXACT_OR(exact, nearest) (has_extended_queues() ? (exact) : (nearest))
#define BAD_LOCAL_BUFFER EXACT_OR(IBV_WC_LOC_PROT_ERR, IBV_WC_LOC_ACCESS_ERR)
#define SHORT_RECEIVE_BUFFER EXACT_OR(IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_ACCESS_ERR)
#define INVALID_FOR_RESPONDER EXACT_OR(IBV_WC_REM_INV_REQ_ERR, IBV_WC_GENERAL_ERR)
#define FAILED_IN_RESPONDER EXACT_OR(IBV_WC_REM_OP_ERR, IBV_WC_GENERAL_ERR)

/* The attributes that each step from RESET to RTS needs. */
#define RC_INIT_MASK (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define RC_RTR_MASK								\
	(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |	\
	 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RC_RTS_MASK								\
	(IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |	\
	 IBV_QP_MAX_QP_RD_ATOMIC)

/* What the other end needs to know. */
struct address {
	union ibv_gid gid;
	uint32_t qpn, psn;
};

/* What endpoint_connect() and endpoint_route() ask for. */
struct settings {
	enum network network;
	/* 0 stands for the port's active MTU. */
	enum ibv_mtu path_mtu;
	int access;
	uint8_t timeout, retry_cnt, rnr_retry, min_rnr_timer;
	uint8_t max_rd_atomic, max_dest_rd_atomic;
	uint8_t service_level, traffic_class;
};

struct endpoint {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	int gid_index;
	struct address address;
	struct settings settings;
};

struct ibv_context *device_open(void);

/* The index of the GID of an IPv4 address, or -1. */
int gid_index_of(struct ibv_context *context, struct in_addr address);

/* Opens the device and makes everything but the queue pair. */
void endpoint_open(struct endpoint *endpoint);
void endpoint_close(struct endpoint *endpoint);

/* Replaces the default settings, for queue pairs that are yet to be connected. */
void endpoint_configure(struct endpoint *endpoint, struct settings settings);

struct ibv_qp_init_attr endpoint_qp_attr(const struct endpoint *endpoint, enum ibv_qp_type type);

/* Replaces the queue pair, if there is one, with a new one in RESET. */
void endpoint_create_qp(struct endpoint *endpoint, enum ibv_qp_type type);
void endpoint_destroy_qp(struct endpoint *endpoint);

/* Takes the queue pair from RESET to RTS. A UD queue pair ignores @remote. */
void endpoint_connect(struct endpoint *endpoint, const struct address *remote);

/* Makes a new RC queue pair that is connected to itself. */
void endpoint_loop_back(struct endpoint *endpoint);

struct ibv_ah_attr endpoint_route(const struct endpoint *endpoint, const struct address *remote);
size_t endpoint_mtu(const struct endpoint *endpoint);
void endpoint_set_state(struct endpoint *endpoint, enum ibv_qp_state state);
enum ibv_qp_state endpoint_state(const struct endpoint *endpoint);

/*
 * A signalled request with one element, which refers to @sge. @remote may be
 * NULL for a send.
 */
struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *sge,
			   const struct buffer *remote, size_t offset);

void post_send(struct endpoint *endpoint, struct ibv_send_wr *wr);
void post_recv(struct endpoint *endpoint, struct ibv_sge sge, uint64_t wr_id);

struct ibv_wc await_completion(struct ibv_cq *cq);
bool cq_empty(struct ibv_cq *cq);

/* Waits for the next event on @cq's channel, which must be @cq's. */
void await_cq_event(struct ibv_cq *cq);

/* Waits for the next asynchronous event, and acknowledges it. */
struct ibv_async_event await_async_event(struct ibv_context *context);

/* Posts one request and returns the status of its completion. */
enum ibv_wc_status perform(struct endpoint *endpoint, struct ibv_send_wr wr);

/* Keeps the send queue full of copies of @wr until one fails, and returns its status. */
enum ibv_wc_status stream(struct endpoint *endpoint, struct ibv_send_wr wr);

/* Writes between two new buffers through a looped-back queue pair, and compares. */
bool loopback_write_works(struct endpoint *endpoint, size_t length);

#endif
