// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <stdlib.h>

#include "check.h"
#include "cm.h"
#include "endpoint.h"
#include "event.h"
#include "system.h"

/* Close enough to the end of the 24-bit space that most tests wrap around. */
#define FIRST_PSN 0xfffff0

/* After this long, a wait for a completion sleeps between polls and leaves the CPU to others. */
#define SPIN_SECONDS 0.05

static const struct settings defaults = {
	.network = IPV4,
	.access = ACCESS_ALL,
	.timeout = 16,
	.retry_cnt = 7,
	.rnr_retry = 7,
	.min_rnr_timer = 12,
	.max_rd_atomic = 16,
	.max_dest_rd_atomic = 16,
};

static const struct ibv_qp_cap default_cap = {
	.max_send_wr = QUEUE_DEPTH,
	.max_recv_wr = QUEUE_DEPTH,
	.max_send_sge = MAX_SEND_SGE,
	.max_recv_sge = 1,
	.max_inline_data = MAX_INLINE,
};

struct ibv_context *device_open(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL), **device;
	struct ibv_context *context;

	CHECK(devices);
	for (device = devices; *device; device++)
		if (lab_says("DEV", ibv_get_device_name(*device)))
			break;
	CHECK(*device);
	CHECK(context = ibv_open_device(*device));
	ibv_free_device_list(devices);
	return context;
}

struct ibv_device_attr_ex device_attributes(struct ibv_context *context)
{
	struct ibv_device_attr_ex device;

	CHECK(!(errno = ibv_query_device_ex(context, NULL, &device)));
	return device;
}

int gid_index_of(struct ibv_context *context, struct in_addr address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	memcpy(&gid.raw[12], &address, sizeof(address));
	return gid_index(context, gid);
}

void endpoint_configure(struct endpoint *endpoint, struct settings settings)
{
	endpoint->settings = settings;
	endpoint->address.gid = network_gid(settings.network, this_guest());
	if (is_iwarp())
		return;
	AWAIT((endpoint->gid_index = gid_index(endpoint->context, endpoint->address.gid)) >= 0);
}

void endpoint_adopt(struct endpoint *endpoint, struct ibv_pd *pd)
{
	struct ibv_context *context = pd->context;

	*endpoint = (struct endpoint){ .context = context, .pd = pd, .cap = default_cap };
	/* It takes less. */
	if (lab_says("DRIVER", "siw"))
		endpoint->cap.max_inline_data = 0;
	CHECK(endpoint->channel = ibv_create_comp_channel(context));
	CHECK(endpoint->cq = ibv_create_cq(context, 4 * QUEUE_DEPTH, NULL, endpoint->channel, 0));
	endpoint_configure(endpoint, defaults);
}

void endpoint_open(struct endpoint *endpoint)
{
	struct ibv_pd *pd = ibv_alloc_pd(device_open());

	CHECK(pd);
	endpoint_adopt(endpoint, pd);
}

/* The PD, and any other objects that are left, go with the context. */
void endpoint_close(struct endpoint *endpoint)
{
	endpoint_destroy_qp(endpoint);
	CHECK(!(errno = ibv_destroy_cq(endpoint->cq)));
	CHECK(!(errno = ibv_destroy_comp_channel(endpoint->channel)));
	CHECK(!ibv_close_device(endpoint->context));
}

struct endpoint endpoint_sibling(const struct endpoint *endpoint)
{
	struct endpoint sibling = *endpoint;

	sibling.qp = NULL;
	sibling.cm_events = NULL;
	sibling.id = sibling.listener = NULL;
	sibling.twin = NULL;
	return sibling;
}

void endpoint_replace_cq(struct endpoint *endpoint, struct ibv_cq *cq)
{
	CHECK(cq);
	endpoint_destroy_qp(endpoint);
	CHECK(!(errno = ibv_destroy_cq(endpoint->cq)));
	endpoint->cq = cq;
}

void endpoint_create_srq(struct endpoint *endpoint, uint32_t requests, uint32_t elements)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = requests, .max_sge = elements } };

	CHECK(endpoint->srq = ibv_create_srq(endpoint->pd, &init));
}

struct ibv_qp_init_attr endpoint_qp_attr(const struct endpoint *endpoint, enum ibv_qp_type type)
{
	return (struct ibv_qp_init_attr){
		.qp_type = type,
		.send_cq = endpoint->cq,
		.recv_cq = endpoint->cq,
		.srq = endpoint->srq,
		.cap = endpoint->cap,
	};
}

void endpoint_create_qp(struct endpoint *endpoint, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr attr = endpoint_qp_attr(endpoint, type);
	struct ibv_qp_init_attr_ex extended = {
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = endpoint->pd,
		.send_ops_flags = endpoint->send_ops,
	};

	/* The two begin alike, but the first ends in padding. */
	memcpy(&extended, &attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	endpoint_destroy_qp(endpoint);
	endpoint->qp = endpoint->send_ops ? ibv_create_qp_ex(endpoint->context, &extended) :
					    ibv_create_qp(endpoint->pd, &attr);
	CHECK(endpoint->qp);
	endpoint->address.qpn = endpoint->qp->qp_num;
	endpoint->address.psn = FIRST_PSN - endpoint->qp->qp_num % 8;
}

void endpoint_destroy_qp(struct endpoint *endpoint)
{
	if (endpoint->qp)
		CHECK(!(errno = ibv_destroy_qp(endpoint->qp)));
	endpoint->qp = NULL;
	cm_close(endpoint);
	if (endpoint->twin)
		endpoint_destroy_qp(endpoint->twin);
	free(endpoint->twin);
	endpoint->twin = NULL;
}

struct ibv_ah_attr endpoint_route(const struct endpoint *endpoint, const struct address *remote)
{
	return (struct ibv_ah_attr){
		.is_global = 1,
		.grh = {
			.dgid = remote->gid,
			.sgid_index = endpoint->gid_index,
			.hop_limit = 64,
			.traffic_class = endpoint->settings.traffic_class,
		},
		.sl = endpoint->settings.service_level,
		.port_num = PORT,
	};
}

static enum ibv_mtu active_mtu(const struct endpoint *endpoint)
{
	struct ibv_port_attr port;

	CHECK(!(errno = ibv_query_port(endpoint->context, PORT, &port)));
	return port.active_mtu;
}

size_t endpoint_mtu(const struct endpoint *endpoint)
{
	return 128 << active_mtu(endpoint);
}

static int modify(struct ibv_qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	return ibv_modify_qp(qp, attr, IBV_QP_STATE | mask);
}

int endpoint_try_to_reach(struct endpoint *endpoint, const struct address *remote,
			  enum ibv_qp_state goal)
{
	static const int masks[][IBV_QPS_RTS + 1] = {
		[IBV_QPT_RC] = { 0, RC_INIT_MASK, RC_RTR_MASK, RC_RTS_MASK },
		[IBV_QPT_UC] = { 0, RC_INIT_MASK, UC_RTR_MASK, IBV_QP_SQ_PSN },
		[IBV_QPT_UD] = { 0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN },
	};
	const struct settings *settings = &endpoint->settings;
	struct ibv_qp *qp = endpoint->qp;
	struct ibv_qp_attr attr = {
		.path_mtu = settings->path_mtu ?: active_mtu(endpoint),
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = settings->access,
		.ah_attr = endpoint_route(endpoint, remote),
		.dest_qp_num = remote->qpn,
		.rq_psn = remote->psn,
		.sq_psn = endpoint->address.psn,
		.max_dest_rd_atomic = settings->max_dest_rd_atomic,
		.max_rd_atomic = settings->max_rd_atomic,
		.min_rnr_timer = settings->min_rnr_timer,
		.timeout = settings->timeout,
		.retry_cnt = settings->retry_cnt,
		.rnr_retry = settings->rnr_retry,
	};
	int error = 0;

	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= goal && !error; state++)
		error = modify(qp, &attr, state, masks[qp->qp_type][state]);
	return error;
}

void endpoint_connect(struct endpoint *endpoint, const struct address *remote)
{
	CHECK(!(errno = endpoint_try_to_reach(endpoint, remote, IBV_QPS_RTS)));
}

void endpoint_listen(struct endpoint *endpoint, const struct address *remote)
{
	CHECK(!(errno = endpoint_try_to_reach(endpoint, remote, IBV_QPS_RTR)));
}

void endpoint_pair(struct endpoint *one, struct endpoint *other, enum ibv_qp_type type)
{
	endpoint_create_qp(one, type);
	endpoint_create_qp(other, type);
	if (is_iwarp()) {
		cm_pair(one, other);
	} else {
		endpoint_connect(one, &other->address);
		endpoint_connect(other, &one->address);
	}
}

void endpoint_loop_back(struct endpoint *endpoint)
{
	if (is_iwarp()) {
		struct endpoint *twin = malloc(sizeof(*twin));

		CHECK(twin);
		*twin = endpoint_sibling(endpoint);
		endpoint_pair(endpoint, twin, IBV_QPT_RC);
		endpoint->twin = twin;
	} else {
		endpoint_create_qp(endpoint, IBV_QPT_RC);
		endpoint_connect(endpoint, &endpoint->address);
	}
}

void endpoint_set_state(struct endpoint *endpoint, enum ibv_qp_state state)
{
	CHECK(!(errno = modify(endpoint->qp, &(struct ibv_qp_attr){}, state, 0)));
}

enum ibv_qp_state endpoint_state(const struct endpoint *endpoint)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	CHECK(!(errno = ibv_query_qp(endpoint->qp, &attr, IBV_QP_STATE, &init)));
	return attr.qp_state;
}

bool endpoint_has_failed(const struct endpoint *endpoint)
{
	/* On iWARP, upstream's driver reports the event and leaves the state as it was. */
	if (is_iwarp() && lab_says("DRIVER", "erdma"))
		return await_async_event(endpoint->context).event_type == IBV_EVENT_QP_FATAL;
	/* No driver asks a card for an iWARP queue pair's state. It follows an event, which is later. */
	if (is_iwarp() && !has_extended_queues())
		AWAIT(endpoint_state(endpoint) == IBV_QPS_ERR);
	return endpoint_state(endpoint) == IBV_QPS_ERR;
}

struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *sge,
			   const struct buffer *remote, size_t offset)
{
	struct ibv_send_wr wr = {
		.wr_id = 0xfeed000000000000 | opcode,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = sge,
		.num_sge = sge ? 1 : 0,
	};

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.wr.atomic.remote_addr = (uintptr_t)remote->data + offset;
		wr.wr.atomic.rkey = remote->rkey;
		wr.wr.atomic.compare_add = 1;
	} else if (remote) {
		wr.wr.rdma.remote_addr = (uintptr_t)remote->data + offset;
		wr.wr.rdma.rkey = remote->rkey;
	}
	return wr;
}

struct ibv_send_wr datagram_to(const struct endpoint *endpoint, struct ibv_sge *sge,
			       const struct address *remote)
{
	struct ibv_send_wr wr = request(IBV_WR_SEND, sge, NULL, 0);
	struct ibv_ah_attr route = endpoint_route(endpoint, remote);

	CHECK(wr.wr.ud.ah = ibv_create_ah(endpoint->pd, &route));
	wr.wr.ud.remote_qpn = remote->qpn;
	wr.wr.ud.remote_qkey = QKEY;
	return wr;
}

void post_send(struct endpoint *endpoint, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	CHECK(!(errno = ibv_post_send(endpoint->qp, wr, &bad)));
}

int try_recv(struct endpoint *endpoint, struct ibv_sge *sges, int count, uint64_t wr_id)
{
	struct ibv_recv_wr wr = { .wr_id = wr_id, .sg_list = sges, .num_sge = count }, *bad;

	return endpoint->srq ? ibv_post_srq_recv(endpoint->srq, &wr, &bad) :
			       ibv_post_recv((endpoint->twin ?: endpoint)->qp, &wr, &bad);
}

void post_recv(struct endpoint *endpoint, struct ibv_sge sge, uint64_t wr_id)
{
	/* An element without an address stands for a receive without elements. */
	CHECK(!(errno = try_recv(endpoint, &sge, !!sge.addr, wr_id)));
}

struct ibv_wc await_completion(struct ibv_cq *cq)
{
	double until = deadline(), spin_until = now() + SPIN_SECONDS;
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc))) {
		if (expired(spin_until)) {
			CHECK(!expired(until));
			usleep(1000);
		}
	}
	CHECK(count == 1);
	return wc;
}

bool cq_empty(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	return !ibv_poll_cq(cq, 1, &wc);
}

enum ibv_wc_status perform(struct endpoint *endpoint, struct ibv_send_wr wr)
{
	struct ibv_wc wc;

	post_send(endpoint, &wr);
	wc = await_completion(endpoint->cq);
	CHECK(wc.wr_id == wr.wr_id);
	CHECK(wc.qp_num == endpoint->qp->qp_num);
	return wc.status;
}

enum ibv_wc_status transfer(struct endpoint *endpoint, enum ibv_wr_opcode opcode,
			    const struct buffer *local, const struct buffer *remote, size_t length)
{
	struct ibv_sge sge = buffer_sge(local, 0, length);

	return perform(endpoint, request(opcode, &sge, remote, 0));
}

void stream_begin(struct endpoint *endpoint, struct ibv_send_wr wr)
{
	for (int i = 0; i < QUEUE_DEPTH; i++)
		post_send(endpoint, &wr);
}

enum ibv_wc_status stream(struct endpoint *endpoint, struct ibv_send_wr wr)
{
	stream_begin(endpoint, wr);
	return stream_continue(endpoint, wr);
}

enum ibv_wc_status stream_continue(struct endpoint *endpoint, struct ibv_send_wr wr)
{
	double until = deadline();
	enum ibv_wc_status status;

	while ((status = await_completion(endpoint->cq).status) == IBV_WC_SUCCESS) {
		CHECK(!expired(until));
		post_send(endpoint, &wr);
	}
	return status;
}

bool loopback_write_works(struct endpoint *endpoint, size_t length)
{
	struct buffer source = buffer_new(endpoint->pd, length, 1, 0);
	struct buffer sink = buffer_new(endpoint->pd, length, 2, ACCESS_ALL);
	enum ibv_wc_status status;
	bool equal;

	buffer_fill(&source, 0, length, length);
	status = transfer(endpoint, IBV_WR_RDMA_WRITE, &source, &sink, length);
	if (status)
		note("write: %s", ibv_wc_status_str(status));
	equal = buffer_holds(&sink, 0, length, length);
	buffer_free(&source);
	buffer_free(&sink);
	return !status && equal;
}
