// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Posting, completions, draining and datagrams. */
#include "rig.h"

#define IMMEDIATE cpu_to_be32(0x01020384)

/* Sends the pattern in @wr, which has @length bytes, and checks what arrives. */
static bool delivers(struct rig *rig, struct ib_send_wr *wr, size_t length, struct ib_wc *wc)
{
	fill(&rig->b, 0, 0);
	CHECK(post_recv(&rig->b, dma_sge(&rig->b, 5, length + 10)));
	CHECK(performs(&rig->a, wr, IB_WC_SEND));
	CHECK(completes(&rig->b, IB_WC_SUCCESS, wc));
	CHECK(wc->opcode == IB_WC_RECV && wc->byte_len == length);
	return holds(&rig->b, 5, length);
}

static bool sends(struct rig *rig, size_t length)
{
	struct ib_sge sge = dma_sge(&rig->a, 3, length);
	struct ib_send_wr wr = { .opcode = IB_WR_SEND, .sg_list = &sge, .num_sge = 1 };
	struct ib_wc wc;

	fill(&rig->a, 3, length);
	return delivers(rig, &wr, length, &wc);
}

static bool dma_lkey_sends_complete_by_polling(struct rig *rig)
{
	CHECK(rig_queues(rig, IB_QPT_RC, IB_POLL_DIRECT, 0));
	return sends(rig, 0) && sends(rig, 1) && sends(rig, 4097) && sends(rig, SZ_1M + 1);
}

static bool callbacks_run_from_softirq_on_every_vector(struct rig *rig)
{
	for (int vector = 0; vector < rig->device->num_comp_vectors; vector++) {
		CHECK(rig_queues(rig, IB_QPT_RC, IB_POLL_SOFTIRQ, vector));
		CHECK(sends(rig, 100) && sends(rig, 10000));
	}
	return true;
}

static bool callbacks_run_from_a_workqueue(struct rig *rig)
{
	CHECK(rig_queues(rig, IB_QPT_RC, IB_POLL_WORKQUEUE, 0));
	return sends(rig, 100) && sends(rig, 10000);
}

/* Each completion races with the rearming after the one before. */
static bool no_callback_is_lost_as_the_queues_wrap(struct rig *rig)
{
	enum { COUNT = 30 * QUEUE_DEPTH, PIECE = 77 };

	fill(&rig->a, 0, COUNT * PIECE);
	for (size_t i = 0; i < COUNT; i++) {
		struct ib_sge sge = dma_sge(&rig->a, i * PIECE, PIECE);
		struct ib_send_wr wr = { .opcode = IB_WR_SEND, .sg_list = &sge, .num_sge = 1 };

		CHECK(post_recv(&rig->b, dma_sge(&rig->b, i * PIECE, PIECE)));
		CHECK(performs(&rig->a, &wr, IB_WC_SEND));
		CHECK(completes(&rig->b, IB_WC_SUCCESS, NULL));
	}
	return holds(&rig->b, 0, COUNT * PIECE);
}

static bool send_gathers_elements_and_carries_immediate_data(struct rig *rig)
{
	enum { COUNT = 6, PIECE = 1001 };
	struct ib_sge sges[COUNT];
	struct ib_send_wr wr = {
		.opcode = IB_WR_SEND_WITH_IMM,
		.sg_list = sges,
		.num_sge = COUNT,
		.ex.imm_data = IMMEDIATE,
	};
	struct ib_wc wc;

	fill(&rig->a, 0, COUNT * PIECE);
	for (int i = 0; i < COUNT; i++)
		sges[i] = dma_sge(&rig->a, i * PIECE, PIECE);
	CHECK(delivers(rig, &wr, COUNT * PIECE, &wc));
	CHECK(wc.wc_flags & IB_WC_WITH_IMM && wc.ex.imm_data == IMMEDIATE);
	return true;
}

static bool message_is_gathered_from_and_scattered_to_16_elements(struct rig *rig)
{
	enum { LENGTH = 20000 };
	struct ib_sge from[MAX_SGE + 1], to[MAX_SGE + 1];
	struct ib_send_wr send = { .opcode = IB_WR_SEND, .sg_list = from };
	struct ib_recv_wr receive = { .wr_cqe = &rig->b.cqe, .sg_list = to };
	struct ib_wc wc;

	rig->cap.max_recv_sge = MAX_SGE;
	CHECK(rig_reconnect(rig));
	send.num_sge = receive.num_sge = MAX_SGE + 1;
	split_sge(dma_sge(&rig->a, 0, LENGTH), from, MAX_SGE + 1);
	split_sge(dma_sge(&rig->b, 0, LENGTH), to, MAX_SGE + 1);
	CHECK(ib_post_send(rig->a.qp, &send, NULL) == -EINVAL);
	CHECK(ib_post_recv(rig->b.qp, &receive, NULL) == -EINVAL);

	/* The two lists break at different places, and the message ends in the last element. */
	send.num_sge = receive.num_sge = MAX_SGE;
	split_sge(dma_sge(&rig->a, 3, LENGTH), from, MAX_SGE);
	split_sge(dma_sge(&rig->b, 5, LENGTH + 20), to, MAX_SGE);
	fill(&rig->a, 3, LENGTH);
	CHECK(!ib_post_recv(rig->b.qp, &receive, NULL));
	CHECK(performs(&rig->a, &send, IB_WC_SEND));
	CHECK(completes(&rig->b, IB_WC_SUCCESS, &wc) && wc.byte_len == LENGTH);
	return holds(&rig->b, 5, LENGTH);
}

static bool sends_inline(struct rig *rig, u32 length)
{
	struct ib_sge sge = { .addr = (uintptr_t)rig->a.memory, .length = length };
	struct ib_send_wr wr = {
		.opcode = IB_WR_SEND,
		.send_flags = IB_SEND_INLINE,
		.sg_list = &sge,
		.num_sge = 1,
	};
	struct ib_wc wc;

	fill(&rig->a, 0, sge.length);
	return delivers(rig, &wr, sge.length, &wc);
}

static bool inline_send_takes_a_kernel_address(struct rig *rig)
{
	return sends_inline(rig, 96);
}

static bool inline_send_takes_256_bytes(struct rig *rig)
{
	rig->cap.max_inline_data = 256;
	return rig_reconnect(rig) && sends_inline(rig, 256);
}

static bool list_of_receives_is_filled_in_order(struct rig *rig)
{
	enum { COUNT = 4, PIECE = 77 };
	struct ib_recv_wr wrs[COUNT];
	struct ib_sge sges[COUNT];

	for (int i = 0; i < COUNT; i++) {
		sges[i] = dma_sge(&rig->b, i * PIECE, PIECE);
		wrs[i] = (struct ib_recv_wr){
			.next = i < COUNT - 1 ? &wrs[i + 1] : NULL,
			.wr_cqe = &rig->b.cqe,
			.sg_list = &sges[i],
			.num_sge = 1,
		};
	}
	CHECK(!ib_post_recv(rig->b.qp, wrs, NULL));

	fill(&rig->a, 0, COUNT * PIECE);
	for (int i = 0; i < COUNT; i++) {
		struct ib_sge sge = dma_sge(&rig->a, i * PIECE, PIECE);
		struct ib_send_wr wr = { .opcode = IB_WR_SEND, .sg_list = &sge, .num_sge = 1 };

		CHECK(performs(&rig->a, &wr, IB_WC_SEND));
		CHECK(completes(&rig->b, IB_WC_SUCCESS, NULL));
	}
	return holds(&rig->b, 0, COUNT * PIECE);
}

/* Ferrule's send ring is then in two pieces, and the writes run on into the second. */
static bool send_queue_of_2048_requests_carries_them_all(struct rig *rig)
{
	enum { ROUNDS = 140, COUNT = QUEUE_DEPTH / 2 };

	rig->cap.max_send_wr = 2048;
	CHECK(rig_reconnect(rig));
	for (int round = 0; round < ROUNDS; round++) {
		struct ib_sge sge = dma_sge(&rig->a, 0, 0);
		struct ib_rdma_wr write = {
			.wr = { .opcode = IB_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1 },
		};

		for (int i = 0; i < COUNT; i++)
			CHECK(post_send(&rig->a, &write.wr));
		for (int i = 0; i < COUNT; i++)
			CHECK(completes(&rig->a, IB_WC_SUCCESS, NULL));
	}
	return sends(rig, 100);
}

/* Neither ring is contiguous, and the sends run on through several pieces of theirs. */
static bool the_largest_queues_carry_messages(struct rig *rig)
{
	rig->cap.max_send_wr = rig->device->attrs.max_qp_wr;
	rig->cq_entries = rig->device->attrs.max_cqe;
	return rig_reconnect(rig) && no_callback_is_lost_as_the_queues_wrap(rig);
}

static bool unreliable_connection_sends_but_does_not_read(struct rig *rig)
{
	struct ib_rdma_wr read = { .wr.opcode = IB_WR_RDMA_READ };

	CHECK(rig_queues(rig, IB_QPT_UC, IB_POLL_SOFTIRQ, 0));
	CHECK(ib_post_send(rig->a.qp, &read.wr, NULL) == -EINVAL);
	return sends(rig, 1) && sends(rig, 10000);
}

static bool drain_returns_after_every_request_is_flushed(struct rig *rig)
{
	enum { COUNT = QUEUE_DEPTH / 2 };
	struct ib_send_wr wr = { .opcode = IB_WR_SEND };

	/* The sends stay queued, as the other end has no receive. */
	for (int i = 0; i < COUNT; i++)
		CHECK(post_send(&rig->a, &wr) && post_recv(&rig->a, dma_sge(&rig->a, 0, 100)));
	ib_drain_qp(rig->a.qp);

	CHECK(kfifo_len(&rig->a.completions) == 2 * COUNT);
	for (int i = 0; i < 2 * COUNT; i++)
		CHECK(completes(&rig->a, IB_WC_WR_FLUSH_ERR, NULL));
	return holds(&rig->a, 0, 0);
}

/* It needs no peer, so the example driver passes it too. */
static bool signaled_sends_end_and_receives_are_flushed(struct rig *rig)
{
	struct ib_send_wr last = { .opcode = IB_WR_SEND };
	struct ib_send_wr first = { .opcode = IB_WR_SEND, .wr_cqe = &rig->a.cqe };

	for (int i = 0; i < 2; i++)
		CHECK(post_recv(&rig->a, dma_sge(&rig->a, 0, 100)));
	for (int i = 0; i < QUEUE_DEPTH / 2; i++)
		CHECK(post_recv(&rig->b, dma_sge(&rig->b, 0, 100)));
	for (int i = 0; i < QUEUE_DEPTH / 4; i++) {
		CHECK(!ib_post_send(rig->a.qp, &first, NULL));
		CHECK(performs(&rig->a, &last, IB_WC_SEND));
	}
	ib_drain_qp(rig->a.qp);
	CHECK(kfifo_len(&rig->a.completions) == 2);
	return completes(&rig->a, IB_WC_WR_FLUSH_ERR, NULL) &&
	       completes(&rig->a, IB_WC_WR_FLUSH_ERR, NULL);
}

/* The MAD layer makes and destroys address handles under spinlocks. */
static bool address_handles_work_in_atomic_context(struct rig *rig)
{
	static DEFINE_SPINLOCK(lock);
	struct ib_sge sge;
	struct ib_ud_wr wr = {
		.wr = { .opcode = IB_WR_SEND, .sg_list = &sge, .num_sge = 1 },
		.remote_qkey = QKEY,
	};
	struct ib_wc wc;
	int error;

	CHECK(rig_queues(rig, IB_QPT_UD, IB_POLL_SOFTIRQ, 0));
	scoped_guard(spinlock_irqsave, &lock)
		wr.ah = rdma_create_ah(rig->pd, &rig->route, 0);
	CHECK(!IS_ERR(wr.ah));
	rig->ah = wr.ah;

	fill(&rig->a, 0, 100);
	sge = dma_sge(&rig->a, 0, 100);
	wr.remote_qpn = rig->b.qp->qp_num;
	CHECK(post_recv(&rig->b, dma_sge(&rig->b, 0, PAGE_SIZE)));
	CHECK(performs(&rig->a, &wr.wr, IB_WC_SEND));
	CHECK(completes(&rig->b, IB_WC_SUCCESS, &wc));
	CHECK(wc.byte_len == sizeof(struct ib_grh) + 100 && wc.src_qp == rig->a.qp->qp_num);
	CHECK(wc.wc_flags & IB_WC_GRH && wc.network_hdr_type == RDMA_NETWORK_IPV4);
	memset(rig->b.memory, GUARD, sizeof(struct ib_grh));
	CHECK(holds(&rig->b, sizeof(struct ib_grh), 100));

	rig->ah = NULL;
	scoped_guard(spinlock_irqsave, &lock)
		error = rdma_destroy_ah_user(wr.ah, 0, NULL);
	CHECK(!error);
	return true;
}

static bool has_datagrams(const struct ib_device *device)
{
	return !is_iwarp(device);
}

static bool has_unreliable_connections(const struct ib_device *device)
{
	return is_extended(device) && !is_iwarp(device);
}

const struct test_case message_cases[] = {
	TEST_CASE(dma_lkey_sends_complete_by_polling),
	TEST_CASE(callbacks_run_from_softirq_on_every_vector),
	TEST_CASE(callbacks_run_from_a_workqueue),
	TEST_CASE(no_callback_is_lost_as_the_queues_wrap),
	TEST_CASE(list_of_receives_is_filled_in_order),
	TEST_CASE(send_queue_of_2048_requests_carries_them_all),
	TEST_CASE(send_gathers_elements_and_carries_immediate_data),
	EXTENDED_CASE(message_is_gathered_from_and_scattered_to_16_elements),
	TEST_CASE(inline_send_takes_a_kernel_address),
	EXTENDED_CASE(inline_send_takes_256_bytes),
	EXTENDED_CASE(the_largest_queues_carry_messages),
	CASE_IF(has_unreliable_connections, unreliable_connection_sends_but_does_not_read),
	TEST_CASE(drain_returns_after_every_request_is_flushed),
	TEST_CASE(signaled_sends_end_and_receives_are_flushed),
	CASE_IF(has_datagrams, address_handles_work_in_atomic_context),
	{}
};
