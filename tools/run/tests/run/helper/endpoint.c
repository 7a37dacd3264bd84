// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Connected RC QPs, and traffic whose data is checked. */
#include "helper.h"

#include <sys/socket.h>

#define GID_INDEX 1

struct ibv_context *open_device(int index)
{
	struct ibv_context *context;
	struct ibv_device **devices;
	int count;

	CHECK((devices = ibv_get_device_list(&count)) && index < count);
	CHECK(context = ibv_open_device(devices[index]));
	ibv_free_device_list(devices);
	return context;
}

void create_resources(struct endpoint *end, struct ibv_context *context)
{
	*end = (struct endpoint){ .context = context };
	CHECK(end->memory = calloc(1, sizeof(*end->memory)));
	CHECK(end->pd = ibv_alloc_pd(context));
	CHECK(end->channel = ibv_create_comp_channel(context));
	CHECK(end->cq = ibv_create_cq(context, 64, NULL, end->channel, 0));
	CHECK(end->mr = ibv_reg_mr(end->pd, end->memory, sizeof(*end->memory), ALL_ACCESS));
}

void destroy_resources(struct endpoint *end)
{
	CHECK_EQ(0, ibv_dereg_mr(end->mr));
	CHECK_EQ(0, ibv_destroy_cq(end->cq));
	CHECK_EQ(0, ibv_destroy_comp_channel(end->channel));
	CHECK_EQ(0, ibv_dealloc_pd(end->pd));
	free(end->memory);
}

struct ibv_qp_init_attr qp_attributes(const struct endpoint *end)
{
	return (struct ibv_qp_init_attr){
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.cap.max_send_wr = 16,
		.cap.max_recv_wr = 16,
		.cap.max_send_sge = 1,
		.cap.max_recv_sge = 1,
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};
}

struct address address_of(const struct endpoint *end)
{
	struct address own = { .memory = end->memory, .qpn = end->qp->qp_num };

	own.rkey = end->mr->rkey;
	CHECK(!ibv_query_gid(end->context, 1, GID_INDEX, &own.gid));
	return own;
}

static void create_endpoint(struct endpoint *end, struct ibv_context *context)
{
	struct ibv_qp_init_attr attributes;

	create_resources(end, context);
	attributes = qp_attributes(end);
	CHECK(end->qp = ibv_create_qp(end->pd, &attributes));
}

static void connect_to(struct endpoint *end, struct address peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.qp_access_flags = ALL_ACCESS,
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = peer.qpn,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.min_rnr_timer = 1,
		.timeout = 12,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.ah_attr = {
			.is_global = 1,
			.port_num = 1,
			.grh = { .dgid = peer.gid, .sgid_index = GID_INDEX, .hop_limit = 1 },
		},
	};

	end->peer = peer;
	CHECK_EQ(0, ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				  IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK_EQ(0, ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
				  IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				  IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK_EQ(0, ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				  IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

void create_pair(struct endpoint pair[2], struct ibv_context *first, struct ibv_context *second)
{
	create_endpoint(&pair[0], first);
	create_endpoint(&pair[1], second);
	connect_to(&pair[0], address_of(&pair[1]));
	connect_to(&pair[1], address_of(&pair[0]));
}

void destroy_pair(struct endpoint pair[2])
{
	for (int i = 0; i < 2; i++) {
		CHECK_EQ(0, ibv_destroy_qp(pair[i].qp));
		destroy_resources(&pair[i]);
	}
}

pid_t fork_pair(struct endpoint *end, int parent_device, int child_device)
{
	struct address own, peer;
	int sockets[2], socket;
	char ready = 0;
	pid_t child;

	CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	child = fork_child();
	socket = sockets[!child];
	close(sockets[!!child]);
	create_endpoint(end, open_device(child ? parent_device : child_device));
	own = address_of(end);
	CHECK(write(socket, &own, sizeof(own)) > 0 && read(socket, &peer, sizeof(peer)) > 0);
	connect_to(end, peer);
	CHECK(write(socket, &ready, 1) > 0 && read(socket, &ready, 1) > 0);
	close(socket);
	return child;
}

void post_receive(struct endpoint *end)
{
	struct ibv_sge sge = { (uintptr_t)end->memory->inbox, BUFFER_SIZE, end->mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	CHECK_EQ(0, ibv_post_recv(end->qp, &wr, &bad));
}

void post_send(struct endpoint *end, enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)end->memory->sink, length, end->mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = opcode }, *bad;

	if (opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE)
		sge.addr = (uintptr_t)end->memory->source;
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		sge.length = sizeof(uint64_t);
		wr.wr.atomic.remote_addr = (uintptr_t)&end->peer.memory->counter;
		wr.wr.atomic.rkey = end->peer.rkey;
		wr.wr.atomic.compare_add = 1;
	} else {
		wr.wr.rdma.remote_addr = (uintptr_t)end->peer.memory->target;
		wr.wr.rdma.rkey = end->peer.rkey;
	}
	CHECK_EQ(0, ibv_post_send(end->qp, &wr, &bad));
}

struct ibv_wc await_completion(struct endpoint *end)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;
	int count;

	for (bool is_armed = false; !(count = ibv_poll_cq(end->cq, 1, &wc)); is_armed = !is_armed) {
		if (is_armed) {
			CHECK(!ibv_get_cq_event(end->channel, &cq, &context));
			ibv_ack_cq_events(cq, 1);
		} else {
			CHECK_EQ(0, ibv_req_notify_cq(end->cq, 0));
		}
	}
	CHECK_EQ(1, count);
	return wc;
}

enum ibv_wc_status execute(struct endpoint *end, enum ibv_wr_opcode opcode, uint32_t length)
{
	post_send(end, opcode, length);
	return await_completion(end).status;
}

/* Fills a random part of the source with new bytes, and returns its length. */
static uint32_t fill_source(struct endpoint *end)
{
	uint32_t length = 1 + random() % (BUFFER_SIZE >> random() % 12), value = random();

	for (uint32_t i = 0; i < length; i++)
		end->memory->source[i] = (value = value * 69069 + 1) >> 24;
	return length;
}

void verify_traffic(struct endpoint *end, int rounds)
{
	uint64_t originals[2];

	while (rounds--) {
		uint32_t length = fill_source(end);

		CHECK_EQ(IBV_WC_SUCCESS, execute(end, IBV_WR_RDMA_WRITE, length));
		CHECK_EQ(IBV_WC_SUCCESS, execute(end, IBV_WR_RDMA_READ, length));
		CHECK(!memcmp(end->memory->source, end->memory->sink, length));
		for (int i = 0; i < 2; i++) {
			CHECK_EQ(IBV_WC_SUCCESS, execute(end, IBV_WR_ATOMIC_FETCH_AND_ADD, 0));
			memcpy(&originals[i], end->memory->sink, sizeof(originals[i]));
		}
		CHECK_EQ(1, originals[1] - originals[0]);
	}
}

void verify_pair(struct endpoint pair[2])
{
	uint32_t length = fill_source(&pair[0]);

	post_receive(&pair[1]);
	CHECK_EQ(IBV_WC_SUCCESS, execute(&pair[0], IBV_WR_SEND, length));
	CHECK_EQ(length, await_completion(&pair[1]).byte_len);
	CHECK(!memcmp(pair[0].memory->source, pair[1].memory->inbox, length));
	verify_traffic(&pair[0], 1);
}

void await_event(struct ibv_context *context, enum ibv_event_type type)
{
	struct ibv_async_event event;

	CHECK(!ibv_get_async_event(context, &event));
	CHECK_EQ(type, event.event_type);
	ibv_ack_async_event(&event);
}
