// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The guarantees of Ferrule's provider for posting and polling, on either driver. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "harness.h"

/* glibc lets a program replace its allocator, for every library that it loads. */
static volatile unsigned long allocator_calls;

#define COUNTED(type, name, real, parameters, arguments)			\
	type real parameters;							\
	type name parameters							\
	{									\
		allocator_calls++;						\
		return real arguments;						\
	}

COUNTED(void *, malloc, __libc_malloc, (size_t size), (size))
COUNTED(void *, calloc, __libc_calloc, (size_t count, size_t size), (count, size))
COUNTED(void *, realloc, __libc_realloc, (void *old, size_t size), (old, size))
COUNTED(void *, aligned_alloc, __libc_memalign, (size_t align, size_t size), (align, size))

int posix_memalign(void **result, size_t align, size_t size)
{
	*result = aligned_alloc(align, size);
	return *result ? 0 : ENOMEM;
}

/* After this call, any system call but exit_group kills the process with SIGSYS. */
static void forbid_system_calls(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, __NR_exit_group, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};
	struct sock_fprog program = { .len = ARRAY_SIZE(code), .filter = code };

	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

/* This wait and those below have no deadline, because reading the clock may be a system call. */
static bool succeeds(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		;
	return count == 1 && wc.status == IBV_WC_SUCCESS;
}

/* Arms the CQ, and posts and polls every kind of work request, for several laps of the queues. */
static bool use_fast_path(struct endpoint *local, const struct buffer *source,
			  const struct buffer *sink)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP,
		IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND_WITH_IMM, IBV_WR_SEND,
	};

	for (size_t i = 0; i < 2 * QUEUE_DEPTH * ARRAY_SIZE(opcodes); i++) {
		size_t kind = i % ARRAY_SIZE(opcodes);
		bool fetches = kind < 3, takes_receive = kind > 3;
		struct ibv_sge sge = buffer_sge(fetches ? sink : source, 0, 8);
		struct ibv_send_wr wr = make_wr(opcodes[kind], &sge, sink, 0);

		if (!fetches && i % 2)
			wr.send_flags |= IBV_SEND_INLINE;
		if (takes_receive)
			post_recv(local, buffer_sge(sink, 0, 8), 0);
		if (i % 100 == 0 && ibv_req_notify_cq(local->cq, 0))
			return false;
		post_send(local, &wr);
		if (!succeeds(local->cq) || (takes_receive && !succeeds(local->cq)))
			return false;
	}
	return cq_empty(local->cq) && buffer_holds(sink, 0, 8, 1);
}

/* Posts and polls through an SRQ, a struct ibv_qp_ex and a struct ibv_cq_ex. */
static bool use_extended_fast_path(struct endpoint *local, const struct buffer *source,
				   const struct buffer *sink)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)local->cq;
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(local->qp);
	bool worked = true;

	for (int i = 0; worked && i < 2 * QUEUE_DEPTH; i++) {
		post_recv(local, buffer_sge(sink, 0, 8), 0);
		ibv_wr_start(qp);
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_send(qp);
		ibv_wr_set_sge(qp, source->lkey, (uintptr_t)source->data, 8);
		if (ibv_wr_complete(qp))
			return false;

		while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}))
			;
		worked = !cq->status;
		while (ibv_next_poll(cq))
			;
		worked &= !cq->status && ibv_wc_read_completion_ts(cq);
		ibv_end_poll(cq);
	}
	return worked && buffer_holds(sink, 0, 8, 1);
}

struct fast_paths {
	struct endpoint plain, extended;
	struct buffer source, sink;
	bool has_extended;
};

static struct fast_paths prepare_fast_paths(void)
{
	struct ibv_cq_init_attr_ex cq = { .cqe = 2, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP };
	struct fast_paths paths = { .has_extended = has_extended_queues() };

	endpoint_open(&paths.plain);
	endpoint_loop_back(&paths.plain);
	paths.source = buffer_new(paths.plain.pd, 8, 0, 0);
	paths.sink = buffer_new(paths.plain.pd, 8, 0, ACCESS_ALL);
	buffer_fill(&paths.source, 0, 8, 1);
	if (paths.has_extended) {
		paths.extended = endpoint_sibling(&paths.plain);
		CHECK(paths.extended.cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(paths.plain.context, &cq)));
		paths.extended.send_ops = IBV_QP_EX_WITH_SEND;
		endpoint_create_srq(&paths.extended, QUEUE_DEPTH, 1);
		endpoint_loop_back(&paths.extended);
	}
	return paths;
}

static bool use_fast_paths(struct fast_paths *paths)
{
	if (!use_fast_path(&paths->plain, &paths->source, &paths->sink))
		return false;
	buffer_wipe(&paths->sink);
	return !paths->has_extended ||
	       use_extended_fast_path(&paths->extended, &paths->source, &paths->sink);
}

/*
 * Uses the fast paths in a child that may make no system call, and returns its wait status.
 * With @also_query, the child also calls ibv_query_qp().
 */
static int run_confined(bool also_query)
{
	pid_t child = fork();
	int status;

	if (!child) {
		struct fast_paths paths = prepare_fast_paths();
		bool worked;

		forbid_system_calls();
		worked = use_fast_paths(&paths);
		if (also_query)
			endpoint_state(&paths.plain);
		_exit(!worked);
	}
	CHECK(waitpid(child, &status, 0) == child);
	return status;
}

LOOPBACK_FIXTURE(provider, REQUIRE("PROVIDER", "ferrule"))

TEST_F(provider, posting_and_polling_make_no_system_call)
{
	EXPECT_EQ(0, run_confined(false));
	/* This is the control: the filter does catch a verb that needs the kernel. */
	EXPECT_EQ(SIGSYS, WTERMSIG(run_confined(true)));
}

TEST_F(provider, posting_and_polling_allocate_nothing)
{
	struct fast_paths paths = prepare_fast_paths();
	unsigned long calls = allocator_calls;

	ASSERT_TRUE(use_fast_paths(&paths));
	EXPECT_EQ(calls, allocator_calls);

	/* This is the control: the provider's allocations are counted. */
	ASSERT_NE(NULL, ibv_alloc_pd(self->local.context));
	EXPECT_LT(calls, allocator_calls);
}

/* Posts @invalid between two RDMA writes. Only the first of the three may be executed. */
static void expect_invalid(struct __test_metadata *_metadata, struct endpoint *local,
			   struct ibv_send_wr invalid)
{
	struct buffer source = buffer_new(local->pd, 100, 0, 0);
	struct buffer sink = buffer_new(local->pd, 200, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&source, 0, 100);
	struct ibv_send_wr first = make_wr(IBV_WR_RDMA_WRITE, &sge, &sink, 0);
	struct ibv_send_wr last = make_wr(IBV_WR_RDMA_WRITE, &sge, &sink, 100), *bad = NULL;

	buffer_fill(&source, 0, 100, 1);
	first.next = &invalid;
	invalid.next = &last;
	ASSERT_EQ(EINVAL, ibv_post_send(local->qp, &first, &bad))
		TH_LOG("with opcode %d and %d SGEs", invalid.opcode, invalid.num_sge);
	ASSERT_EQ(&invalid, bad);

	ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(local->cq).status);
	ASSERT_TRUE(loopback_write_works(local, 100));
	ASSERT_TRUE(buffer_holds(&sink, 0, 100, 1));
}

TEST_F(provider, invalid_send_is_einval_and_ends_the_list)
{
	static uint8_t bytes[MAX_INLINE + 1];
	struct ibv_sge sges[MAX_SEND_SGE + 1] = { { (uintptr_t)bytes, sizeof(bytes), 0 } };
	const struct ibv_send_wr invalid[] = {
		{ .opcode = IBV_WR_SEND, .sg_list = sges, .num_sge = MAX_SEND_SGE + 1 },
		{ .opcode = IBV_WR_SEND, .sg_list = sges, .num_sge = -1 },
		{ .opcode = IBV_WR_SEND, .sg_list = sges, .num_sge = 1, .send_flags = IBV_SEND_INLINE },
		{ .opcode = IBV_WR_RDMA_READ, .sg_list = sges,
		  .num_sge = has_extended_queues() ? MAX_SEND_SGE + 1 : 2 },
		{ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD },
		{ .opcode = 1000 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(invalid); i++)
		expect_invalid(_metadata, &self->local, invalid[i]);
}

TEST_F(provider, invalid_receive_is_einval_and_ends_the_list)
{
	struct ibv_sge sges[2] = {};
	struct ibv_recv_wr last = { .wr_id = 3 }, *bad = NULL;
	struct ibv_recv_wr invalid = { .wr_id = 2, .next = &last, .sg_list = sges, .num_sge = 2 };
	struct ibv_recv_wr first = { .wr_id = 1, .next = &invalid };

	ASSERT_EQ(EINVAL, ibv_post_recv(self->local.qp, &first, &bad));
	ASSERT_EQ(&invalid, bad);

	post_recv(&self->local, (struct ibv_sge){}, 4);
	endpoint_set_state(&self->local, IBV_QPS_ERR);
	EXPECT_EQ(1, await_completion(self->local.cq).wr_id);
	EXPECT_EQ(4, await_completion(self->local.cq).wr_id);
}

TEST_F(provider, full_send_queue_is_enomem_at_the_first_request_left_out)
{
	struct ibv_send_wr wrs[4 * QUEUE_DEPTH + 1], *bad = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(wrs); i++)
		wrs[i] = (struct ibv_send_wr){
			.wr_id = i,
			.next = i + 1 < ARRAY_SIZE(wrs) ? &wrs[i + 1] : NULL,
			.opcode = IBV_WR_RDMA_WRITE,
			.send_flags = IBV_SEND_SIGNALED,
		};
	ASSERT_EQ(ENOMEM, ibv_post_send(self->local.qp, wrs, &bad));
	ASSERT_GE(bad - wrs, QUEUE_DEPTH);

	for (int i = 0; i < bad - wrs; i++) {
		ASSERT_EQ(i, await_completion(self->local.cq).wr_id);
	}
	EXPECT_TRUE(loopback_write_works(&self->local, 100));
}

TEST_F(provider, full_receive_queue_is_enomem_at_the_first_request_left_out)
{
	struct ibv_recv_wr wrs[QUEUE_DEPTH + 1] = {}, *bad = NULL;

	for (size_t i = 0; i < QUEUE_DEPTH; i++)
		wrs[i].next = &wrs[i + 1];
	EXPECT_EQ(ENOMEM, ibv_post_recv(self->local.qp, wrs, &bad));
	EXPECT_EQ(&wrs[QUEUE_DEPTH], bad);
}

TEST_F(provider, posting_before_the_queue_pair_is_ready_is_einval)
{
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *bad_send = NULL;
	struct ibv_recv_wr receive = {}, *bad_receive = NULL;

	endpoint_create_qp(&self->local, IBV_QPT_RC);
	EXPECT_EQ(EINVAL, ibv_post_send(self->local.qp, &send, &bad_send));
	EXPECT_EQ(&send, bad_send);
	EXPECT_EQ(EINVAL, ibv_post_recv(self->local.qp, &receive, &bad_receive));
	EXPECT_EQ(&receive, bad_receive);
}

TEST_F(provider, requests_posted_in_the_error_state_are_flushed_or_refused)
{
	endpoint_set_state(&self->local, IBV_QPS_ERR);
	if (!has_extended_queues()) {
		EXPECT_EQ(EIO, try_post_recv(&self->local, NULL, 0, 1));
		return;
	}
	ASSERT_STATUS(IBV_WC_WR_FLUSH_ERR,
		      post_and_wait(&self->local, make_wr(IBV_WR_SEND, NULL, NULL, 0)));
	post_recv(&self->local, (struct ibv_sge){}, 1);
	ASSERT_STATUS(IBV_WC_WR_FLUSH_ERR, await_completion(self->local.cq).status);
}

TEST_F(provider, queue_pair_works_again_after_a_reset)
{
	ASSERT_TRUE(loopback_write_works(&self->local, 100));
	post_recv(&self->local, (struct ibv_sge){}, 1);
	endpoint_set_state(&self->local, IBV_QPS_ERR);
	endpoint_set_state(&self->local, IBV_QPS_RESET);
	EXPECT_TRUE(cq_empty(self->local.cq));

	endpoint_connect(&self->local, &self->local.address);
	post_recv(&self->local, (struct ibv_sge){}, 2);
	post_send(&self->local, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND });
	EXPECT_EQ(2, await_completion(self->local.cq).wr_id);
	EXPECT_TRUE(loopback_write_works(&self->local, 3 * PAGE));
}

/* Upstream's driver does not tell the provider the number of an AH. */
TEST_F(provider, offers_datagrams_only_on_ferrules_driver)
{
	struct ibv_qp_init_attr attr = endpoint_qp_attr(&self->local, IBV_QPT_UD);
	struct ibv_ah_attr ah_attr = endpoint_ah_attr(&self->local, &self->local.address);
	struct ibv_device_attr device;

	ASSERT_EQ(0, ibv_query_device(self->local.context, &device));
	if (lab_env_is("DRIVER", "ferrule")) {
		endpoint_create_qp(&self->local, IBV_QPT_UD);
		EXPECT_NE(NULL, ibv_create_ah(self->local.pd, &ah_attr));
		EXPECT_LT(0, device.max_ah);
	} else {
		EXPECT_REFUSED(EOPNOTSUPP, ibv_create_qp(self->local.pd, &attr));
		EXPECT_REFUSED(EOPNOTSUPP, ibv_create_ah(self->local.pd, &ah_attr));
		EXPECT_EQ(0, device.max_ah);
	}
}
