// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "check.h"
#include "endpoint.h"
#include "system.h"

/* Close enough to the end of the 24-bit space that most tests wrap around. */
#define FIRST_PSN 0xfffff0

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
	AWAIT((endpoint->gid_index = gid_index(endpoint->context, endpoint->address.gid)) >= 0);
}

void endpoint_open(struct endpoint *endpoint)
{
	struct ibv_context *context = device_open();

	*endpoint = (struct endpoint){ .context = context };
	CHECK(endpoint->pd = ibv_alloc_pd(context));
	CHECK(endpoint->channel = ibv_create_comp_channel(context));
	CHECK(endpoint->cq = ibv_create_cq(context, 4 * QUEUE_DEPTH, NULL, endpoint->channel, 0));
	endpoint_configure(endpoint, defaults);
}

/* The PD, and any regions that are left, go with the context. */
void endpoint_close(struct endpoint *endpoint)
{
	endpoint_destroy_qp(endpoint);
	CHECK(!(errno = ibv_destroy_cq(endpoint->cq)));
	CHECK(!(errno = ibv_destroy_comp_channel(endpoint->channel)));
	CHECK(!ibv_close_device(endpoint->context));
}

struct ibv_qp_init_attr endpoint_qp_attr(const struct endpoint *endpoint, enum ibv_qp_type type)
{
	return (struct ibv_qp_init_attr){
		.qp_type = type,
		.send_cq = endpoint->cq,
		.recv_cq = endpoint->cq,
		.cap = {
			.max_send_wr = QUEUE_DEPTH,
			.max_recv_wr = QUEUE_DEPTH,
			.max_send_sge = MAX_SEND_SGE,
			.max_recv_sge = 1,
			.max_inline_data = MAX_INLINE,
		},
	};
}

void endpoint_create_qp(struct endpoint *endpoint, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr attr = endpoint_qp_attr(endpoint, type);

	endpoint_destroy_qp(endpoint);
	CHECK(endpoint->qp = ibv_create_qp(endpoint->pd, &attr));
	endpoint->address.qpn = endpoint->qp->qp_num;
	endpoint->address.psn = FIRST_PSN - endpoint->qp->qp_num % 8;
}

void endpoint_destroy_qp(struct endpoint *endpoint)
{
	if (endpoint->qp)
		CHECK(!(errno = ibv_destroy_qp(endpoint->qp)));
	endpoint->qp = NULL;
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

static void modify(struct ibv_qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	CHECK(!(errno = ibv_modify_qp(qp, attr, IBV_QP_STATE | mask)));
}

void endpoint_connect(struct endpoint *endpoint, const struct address *remote)
{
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

	if (qp->qp_type == IBV_QPT_UD) {
		modify(qp, &attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
		modify(qp, &attr, IBV_QPS_RTR, 0);
		modify(qp, &attr, IBV_QPS_RTS, IBV_QP_SQ_PSN);
		return;
	}

	modify(qp, &attr, IBV_QPS_INIT, RC_INIT_MASK);
	modify(qp, &attr, IBV_QPS_RTR, RC_RTR_MASK);
	modify(qp, &attr, IBV_QPS_RTS, RC_RTS_MASK);
}

void endpoint_loop_back(struct endpoint *endpoint)
{
	endpoint_create_qp(endpoint, IBV_QPT_RC);
	endpoint_connect(endpoint, &endpoint->address);
}

void endpoint_set_state(struct endpoint *endpoint, enum ibv_qp_state state)
{
	modify(endpoint->qp, &(struct ibv_qp_attr){}, state, 0);
}

enum ibv_qp_state endpoint_state(const struct endpoint *endpoint)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	CHECK(!(errno = ibv_query_qp(endpoint->qp, &attr, IBV_QP_STATE, &init)));
	return attr.qp_state;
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

void post_send(struct endpoint *endpoint, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	CHECK(!(errno = ibv_post_send(endpoint->qp, wr, &bad)));
}

void post_recv(struct endpoint *endpoint, struct ibv_sge sge, uint64_t wr_id)
{
	/* An element without an address stands for a receive without elements. */
	struct ibv_recv_wr wr = { .wr_id = wr_id, .sg_list = &sge, .num_sge = !!sge.addr }, *bad;

	CHECK(!(errno = ibv_post_recv(endpoint->qp, &wr, &bad)));
}

struct ibv_wc await_completion(struct ibv_cq *cq)
{
	double until = deadline();
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		CHECK(!expired(until));
	CHECK(count == 1);
	return wc;
}

bool cq_empty(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	return !ibv_poll_cq(cq, 1, &wc);
}

void await_cq_event(struct ibv_cq *cq)
{
	struct ibv_cq *notified;
	void *context;

	CHECK(input_arrives(cq->channel->fd));
	CHECK(!ibv_get_cq_event(cq->channel, &notified, &context));
	CHECK(notified == cq);
	ibv_ack_cq_events(cq, 1);
}

struct ibv_async_event await_async_event(struct ibv_context *context)
{
	struct ibv_async_event event;

	CHECK(input_arrives(context->async_fd));
	CHECK(!ibv_get_async_event(context, &event));
	ibv_ack_async_event(&event);
	return event;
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

enum ibv_wc_status stream(struct endpoint *endpoint, struct ibv_send_wr wr)
{
	double until = deadline();
	enum ibv_wc_status status;

	for (int i = 0; i < QUEUE_DEPTH; i++)
		post_send(endpoint, &wr);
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
	struct ibv_sge sge = buffer_sge(&source, 0, length);
	enum ibv_wc_status status;
	bool equal;

	buffer_fill(&source, 0, length, length);
	status = perform(endpoint, request(IBV_WR_RDMA_WRITE, &sge, &sink, 0));
	if (status)
		note("write: %s", ibv_wc_status_str(status));
	equal = buffer_holds(&sink, 0, length, length);
	buffer_free(&source);
	buffer_free(&sink);
	return !status && equal;
}
