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

/* The extended interface's. */
#define EXTENDED_SGE 16
#define EXTENDED_INLINE 256

/* A status that only extended queues have, or else the nearest: see Documentation/adapter.rst. */
#define EXACT_OR(exact, nearest) (has_extended_queues() ? (exact) : (nearest))
#define BAD_LOCAL_BUFFER EXACT_OR(IBV_WC_LOC_PROT_ERR, IBV_WC_LOC_ACCESS_ERR)
#define SHORT_RECEIVE_BUFFER EXACT_OR(IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_ACCESS_ERR)
#define INVALID_FOR_RESPONDER EXACT_OR(IBV_WC_REM_INV_REQ_ERR, IBV_WC_GENERAL_ERR)
#define FAILED_IN_RESPONDER EXACT_OR(IBV_WC_REM_OP_ERR, IBV_WC_GENERAL_ERR)

/* The attributes that each step from RESET to RTS needs. */
#define UC_RTR_MASK (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RC_INIT_MASK (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define RC_RTR_MASK (UC_RTR_MASK | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RC_RTS_MASK								\
	(IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |	\
	 IBV_QP_MAX_QP_RD_ATOMIC)

/* What the other end needs to know. */
struct address {
	union ibv_gid gid;
	uint32_t qpn, psn;
	/* On iWARP: where it listens, at the IP address in @gid. */
	uint16_t port;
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
	/* On iWARP: which end of peer_pair() makes the connection. */
	bool peer_dials;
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
	/* What endpoint_create_qp() asks for. With @send_ops it makes a struct ibv_qp_ex. */
	struct ibv_qp_cap cap;
	struct ibv_srq *srq;
	uint64_t send_ops;
	/* On iWARP: see cm.h, and endpoint_loop_back(). */
	struct rdma_event_channel *cm_events;
	struct rdma_cm_id *id, *listener;
	struct endpoint *twin;
};

struct ibv_context *device_open(void);
struct ibv_device_attr_ex device_attributes(struct ibv_context *context);

/* The index of the GID of an IPv4 address, or -1. */
int gid_index_of(struct ibv_context *context, struct in_addr address);

/* Opens the device and makes everything but the queue pair. */
void endpoint_open(struct endpoint *endpoint);
void endpoint_close(struct endpoint *endpoint);

/* The same, on a context and a PD that exist. */
void endpoint_adopt(struct endpoint *endpoint, struct ibv_pd *pd);

/* A copy with no queue pair, which shares everything else and is not to be closed. */
struct endpoint endpoint_sibling(const struct endpoint *endpoint);

/* Destroys the queue pair and the CQ, and puts @cq in the latter's place. */
void endpoint_replace_cq(struct endpoint *endpoint, struct ibv_cq *cq);

/* Makes a shared receive queue, from which later queue pairs receive. */
void endpoint_create_srq(struct endpoint *endpoint, uint32_t requests, uint32_t elements);

/* Replaces the default settings, for queue pairs that are yet to be connected. */
void endpoint_configure(struct endpoint *endpoint, struct settings settings);

struct ibv_qp_init_attr endpoint_qp_attr(const struct endpoint *endpoint, enum ibv_qp_type type);

/* Replaces the queue pair, if there is one, with a new one in RESET. */
void endpoint_create_qp(struct endpoint *endpoint, enum ibv_qp_type type);
void endpoint_destroy_qp(struct endpoint *endpoint);

/* Takes the queue pair from RESET to RTS. A UD queue pair ignores @remote. */
void endpoint_connect(struct endpoint *endpoint, const struct address *remote);

/* The same, but it stops in RTR. */
void endpoint_listen(struct endpoint *endpoint, const struct address *remote);

/* The same up to @goal, and it returns an errno value. */
int endpoint_try_to_reach(struct endpoint *endpoint, const struct address *remote,
			  enum ibv_qp_state goal);

/* Gives two endpoints of this process new queue pairs, connected to each other. */
void endpoint_pair(struct endpoint *one, struct endpoint *other, enum ibv_qp_type type);

/*
 * Makes a new RC queue pair that is connected to itself. iWARP cannot do that,
 * so there it gets a twin with the same PD and CQ, which takes its receives.
 */
void endpoint_loop_back(struct endpoint *endpoint);

struct ibv_ah_attr endpoint_route(const struct endpoint *endpoint, const struct address *remote);
size_t endpoint_mtu(const struct endpoint *endpoint);
void endpoint_set_state(struct endpoint *endpoint, enum ibv_qp_state state);
enum ibv_qp_state endpoint_state(const struct endpoint *endpoint);

/* Whether the driver knows of a failure of the queue pair that a completion has shown. */
bool endpoint_has_failed(const struct endpoint *endpoint);

/*
 * A signalled request with one element, which refers to @sge. @remote may be
 * NULL for a send.
 */
struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *sge,
			   const struct buffer *remote, size_t offset);

/* A signalled send for a UD queue pair. Its address handle lasts as long as the context. */
struct ibv_send_wr datagram_to(const struct endpoint *endpoint, struct ibv_sge *sge,
			       const struct address *remote);

void post_send(struct endpoint *endpoint, struct ibv_send_wr *wr);

/* These post to the shared receive queue, if there is one. The first returns an errno value. */
int try_recv(struct endpoint *endpoint, struct ibv_sge *sges, int count, uint64_t wr_id);
void post_recv(struct endpoint *endpoint, struct ibv_sge sge, uint64_t wr_id);

struct ibv_wc await_completion(struct ibv_cq *cq);
bool cq_empty(struct ibv_cq *cq);

/* Posts one request and returns the status of its completion. */
enum ibv_wc_status perform(struct endpoint *endpoint, struct ibv_send_wr wr);

/* The same for a request between the first @length bytes of two buffers. */
enum ibv_wc_status transfer(struct endpoint *endpoint, enum ibv_wr_opcode opcode,
			    const struct buffer *local, const struct buffer *remote, size_t length);

/* Keeps the send queue full of copies of @wr until one fails, and returns its status. */
enum ibv_wc_status stream(struct endpoint *endpoint, struct ibv_send_wr wr);
/* The same in two steps, of which the first only fills the queue. */
void stream_begin(struct endpoint *endpoint, struct ibv_send_wr wr);
enum ibv_wc_status stream_continue(struct endpoint *endpoint, struct ibv_send_wr wr);

/* Writes between two new buffers through a looped-back queue pair, and compares. */
bool loopback_write_works(struct endpoint *endpoint, size_t length);

#endif
