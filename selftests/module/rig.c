// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "rig.h"

#include <net/ipv6.h>
#include <rdma/ib_cache.h>

static void on_completion(struct ib_cq *cq, struct ib_wc *wc)
{
	struct end *end = cq->cq_context;

	kfifo_put(&end->completions, *wc);
	wake_up(&end->wait);
}

static void on_qp_event(struct ib_event *event, void *context)
{
	struct end *end = context;

	if (event->event == IB_EVENT_QP_LAST_WQE_REACHED)
		atomic_inc(&end->last_wqe_events);
	wake_up(&end->wait);
}

/* A route from the port's first IPv4 address to itself. */
static bool find_route(struct rig *rig)
{
	struct ib_port_attr port;
	bool found = false;

	CHECK(!ib_query_port(rig->device, PORT, &port));
	rig->route.type = RDMA_AH_ATTR_TYPE_ROCE;
	rdma_ah_set_port_num(&rig->route, PORT);

	for (int index = 0; index < port.gid_tbl_len && !found; index++) {
		const struct ib_gid_attr *attr = rdma_get_gid_attr(rig->device, PORT, index);
		union ib_gid gid;

		if (IS_ERR(attr))
			continue;
		gid = attr->gid;
		found = ipv6_addr_v4mapped((struct in6_addr *)&gid) &&
			!rdma_read_gid_l2_fields(attr, NULL, rig->route.roce.dmac);
		rdma_ah_set_grh(&rig->route, &gid, 0, index, 64, 0);
		rdma_put_gid_attr(attr);
	}
	CHECK(found);
	return true;
}

static bool open_end(struct rig *rig, struct end *end)
{
	end->cqe.done = on_completion;
	init_waitqueue_head(&end->wait);
	end->memory = dma_alloc_coherent(rig->device->dma_device, MEMORY_SIZE, &end->dma, GFP_KERNEL);
	CHECK(end->memory);
	fill(end, 0, 0);
	return true;
}

bool rig_open(struct rig *rig, struct ib_device *device)
{
	struct ib_pd *pd = ib_alloc_pd(device, 0);

	CHECK(!IS_ERR(pd));
	rig->device = device;
	rig->pd = pd;
	rig->cap = (struct ib_qp_cap){
		.max_send_wr = QUEUE_DEPTH,
		.max_recv_wr = QUEUE_DEPTH,
		.max_send_sge = device->attrs.max_send_sge,
		.max_recv_sge = 1,
		.max_inline_data = 96,
	};
	rig->cq_entries = 2 * QUEUE_DEPTH;
	return (is_iwarp(device) || find_route(rig)) && open_end(rig, &rig->a) &&
	       open_end(rig, &rig->b) && rig_reconnect(rig);
}

/* Upstream's driver refuses the RDMA write with which ib_core drains a UD send queue. */
static bool can_drain_sends(struct ib_qp *qp)
{
	return qp->qp_type != IB_QPT_UD || strcmp(dev_driver_string(qp->device->dma_device), "erdma");
}

static void destroy_queues(struct end *end)
{
	/* Nothing may poll for a queue pair while it goes. */
	if (end->qp) {
		if (end->needs_drain && can_drain_sends(end->qp))
			ib_drain_qp(end->qp);
		else if (end->needs_drain)
			ib_drain_rq(end->qp);
		ib_destroy_qp(end->qp);
	}
	if (end->id)
		rdma_destroy_id(end->id);
	if (end->cq)
		ib_free_cq(end->cq);
	end->id = NULL;
	end->qp = NULL;
	end->cq = NULL;
}

static void free_memory(struct rig *rig, struct end *end)
{
	if (end->memory)
		dma_free_coherent(rig->device->dma_device, MEMORY_SIZE, end->memory, end->dma);
}

void rig_close(struct rig *rig)
{
	destroy_queues(&rig->a);
	destroy_queues(&rig->b);
	if (rig->srq)
		ib_destroy_srq(rig->srq);
	if (rig->ah)
		rdma_destroy_ah(rig->ah, RDMA_DESTROY_AH_SLEEPABLE);
	if (rig->mr)
		ib_dereg_mr(rig->mr);
	free_memory(rig, &rig->a);
	free_memory(rig, &rig->b);
	if (rig->pd)
		ib_dealloc_pd(rig->pd);
}

static bool create_queues(struct rig *rig, struct end *end, enum ib_qp_type type,
			  enum ib_poll_context context, int vector)
{
	struct ib_qp_init_attr attr = {
		.qp_type = type,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.event_handler = on_qp_event,
		.qp_context = end,
		.srq = rig->srq,
		.cap = rig->cap,
	};
	struct ib_cq *cq;
	struct ib_qp *qp;

	destroy_queues(end);
	INIT_KFIFO(end->completions);

	cq = ib_alloc_cq(rig->device, end, rig->cq_entries, vector, context);
	CHECK(!IS_ERR(cq));
	end->cq = attr.send_cq = attr.recv_cq = cq;
	qp = ib_create_qp(rig->pd, &attr);
	CHECK(!IS_ERR(qp));
	end->qp = qp;
	end->needs_drain = is_iwarp(rig->device);
	return true;
}

static bool make_ready(struct rig *rig, struct end *end, u32 remote_qpn)
{
	static const struct {
		enum ib_qp_state state;
		int rc_mask, ud_mask;
	} steps[] = {
		{ IB_QPS_INIT, IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS,
		  IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_QKEY },
		{ IB_QPS_RTR, IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN |
			      IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER, 0 },
		{ IB_QPS_RTS, IB_QP_SQ_PSN | IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY |
			      IB_QP_MAX_QP_RD_ATOMIC, IB_QP_SQ_PSN },
	};
	const int reliability = IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER | IB_QP_TIMEOUT |
				IB_QP_RETRY_CNT | IB_QP_RNR_RETRY | IB_QP_MAX_QP_RD_ATOMIC;
	struct ib_qp *qp = end->qp;
	struct ib_qp_attr attr = {
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_WRITE |
				   IB_ACCESS_REMOTE_ATOMIC,
		.ah_attr = rig->route,
		.path_mtu = IB_MTU_1024,
		.dest_qp_num = remote_qpn,
		.max_dest_rd_atomic = 16,
		.max_rd_atomic = 16,
		.min_rnr_timer = 12,
		.timeout = 16,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	for (int i = 0; i < ARRAY_SIZE(steps); i++) {
		int mask = qp->qp_type == IB_QPT_UD ? steps[i].ud_mask : steps[i].rc_mask;

		if (qp->qp_type == IB_QPT_UC)
			mask &= ~reliability;
		attr.qp_state = steps[i].state;
		CHECK(!ib_modify_qp(qp, &attr, IB_QP_STATE | mask));
		end->needs_drain = true;
	}
	return true;
}

bool rig_queues(struct rig *rig, enum ib_qp_type type, enum ib_poll_context context, int vector)
{
	if (!create_queues(rig, &rig->a, type, context, vector) ||
	    !create_queues(rig, &rig->b, type, context, vector))
		return false;
	if (is_iwarp(rig->device))
		return rig_dial(rig);
	return make_ready(rig, &rig->a, rig->b.qp->qp_num) &&
	       make_ready(rig, &rig->b, rig->a.qp->qp_num);
}

struct ib_sge dma_sge(const struct end *end, size_t offset, size_t length)
{
	return (struct ib_sge){
		.addr = end->dma + offset,
		.length = length,
		.lkey = end->qp->pd->local_dma_lkey,
	};
}

void split_sge(struct ib_sge whole, struct ib_sge *sges, int count)
{
	for (int i = 0; i < count; i++) {
		sges[i] = whole;
		if (i < count - 1)
			sges[i].length = whole.length / 3;
		whole.addr += sges[i].length;
		whole.length -= sges[i].length;
	}
}

bool post_send(struct end *end, struct ib_send_wr *wr)
{
	wr->wr_cqe = &end->cqe;
	wr->send_flags |= IB_SEND_SIGNALED;
	return !ib_post_send(end->qp, wr, NULL);
}

bool post_recv(struct end *end, struct ib_sge sge)
{
	struct ib_recv_wr wr = { .wr_cqe = &end->cqe, .sg_list = &sge, .num_sge = 1 };

	return !ib_post_recv(end->qp, &wr, NULL);
}

bool completes(struct end *end, enum ib_wc_status status, struct ib_wc *wc)
{
	unsigned long deadline = jiffies + PATIENCE;
	struct ib_wc next;

	if (end->cq->poll_ctx == IB_POLL_DIRECT) {
		while (kfifo_is_empty(&end->completions) && time_before(jiffies, deadline)) {
			ib_process_cq_direct(end->cq, -1);
			cond_resched();
		}
	} else {
		wait_event_timeout(end->wait, !kfifo_is_empty(&end->completions), PATIENCE);
	}

	CHECK(kfifo_get(&end->completions, &next));
	if (next.status != status)
		pr_info("completed with: %s\n", ib_wc_status_msg(next.status));
	CHECK(next.status == status);
	CHECK(next.qp == end->qp);
	if (wc)
		*wc = next;
	return true;
}

bool performs(struct end *end, struct ib_send_wr *wr, enum ib_wc_opcode opcode)
{
	struct ib_wc wc;

	CHECK(post_send(end, wr));
	CHECK(completes(end, IB_WC_SUCCESS, &wc));
	CHECK(wc.opcode == opcode);
	return true;
}

u8 pattern(size_t index)
{
	u8 byte = hash_32(index, 8) ^ index >> PAGE_SHIFT;

	return byte == GUARD ? 0 : byte;
}

void fill(struct end *end, size_t offset, size_t length)
{
	memset(end->memory, GUARD, MEMORY_SIZE);
	for (size_t i = 0; i < length; i++)
		end->memory[offset + i] = pattern(i);
}

bool holds(const struct end *end, size_t offset, size_t length)
{
	CHECK(!memchr_inv(end->memory, GUARD, offset));
	for (size_t i = 0; i < length; i++)
		CHECK(end->memory[offset + i] == pattern(i));
	CHECK(!memchr_inv(end->memory + offset + length, GUARD, MEMORY_SIZE - offset - length));
	return true;
}
