// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Counts the instructions of the data path's verbs, for workloads/bench/kernel-instructions.
 *
 * Under the lab's --count-instructions, the TSC advances by one for each instruction. Interrupts
 * are disabled during each call, so a count covers the verb and everything that it calls.
 */
#include "fixture.h"

#ifdef CONFIG_X86_64

#include <asm/tsc.h>
#include <linux/delay.h>

#define LENGTH 64
/* Each ring wraps several times in this many rounds. */
#define ROUNDS 256
/* ib_core polls for this many completions at a time. */
#define BATCH 16
#define IDLE_QPS 63

struct mean {
	u64 sum, count;
};

/* Runs @statement, and evaluates to the instructions from one RDTSC to the next. */
#define TICKS(statement)				\
	({						\
		u64 start, end;				\
							\
		local_irq_disable();			\
		start = rdtsc();			\
		barrier();				\
		statement;				\
		barrier();				\
		end = rdtsc();				\
		local_irq_enable();			\
		end - start;				\
	})

static noinline u64 count_nothing(void)
{
	return TICKS();
}

/* Each iteration has two instructions. */
static noinline u64 count_loop(unsigned long iterations)
{
	return TICKS(asm volatile("1: dec %0; jnz 1b" : "+r"(iterations) : : "cc"));
}

static void add_sample(struct mean *mean, u64 ticks)
{
	mean->sum += ticks - count_nothing();
	mean->count++;
}

/* Returns the mean in tenths of an instruction. */
static u64 tenths(const struct mean *mean)
{
	return DIV_ROUND_CLOSEST(10 * mean->sum, mean->count);
}

static void report(const char *name, u64 tenths)
{
	pr_info("instructions: %s %llu.%llu\n", name, tenths / 10, tenths % 10);
}

static noinline bool count_post_send(struct endpoint *ep, struct ib_send_wr *wr, struct mean *mean)
{
	const struct ib_send_wr *bad;
	struct ib_qp *qp = ep->qp;
	int error;

	add_sample(mean, TICKS(error = ib_post_send(qp, wr, &bad)));
	return !error;
}

static noinline bool count_post_recv(struct endpoint *ep, struct ib_recv_wr *wr, struct mean *mean)
{
	const struct ib_recv_wr *bad;
	struct ib_qp *qp = ep->qp;
	int error;

	add_sample(mean, TICKS(error = ib_post_recv(qp, wr, &bad)));
	return !error;
}

static noinline u64 count_poll_cq(struct ib_cq *cq, struct ib_wc *wcs, int *polled)
{
	return TICKS(*polled = ib_poll_cq(cq, BATCH, wcs));
}

/* Polls for @wanted successful completions. A poll is a sample only if it returns all of them. */
static bool count_poll(struct endpoint *ep, int wanted, struct mean *mean)
{
	unsigned long deadline = jiffies + WAIT_TIMEOUT;
	static struct ib_wc wcs[BATCH];
	int left = wanted, polled;

	do {
		u64 ticks;

		CHECK(time_before(jiffies, deadline));
		fsleep(50 * wanted);
		ticks = count_poll_cq(ep->cq, wcs, &polled);
		CHECK(polled >= 0 && polled <= left);
		for (int i = 0; i < polled; i++)
			CHECK(wcs[i].status == IB_WC_SUCCESS && wcs[i].wr_cqe == &ep->cqe);
		if (polled == wanted)
			add_sample(mean, ticks);
		left -= polled;
	} while (left);
	return true;
}

struct message_means {
	struct mean post_recv, post_send, poll_send, poll_recv;
};

/*
 * Sends @batch messages at a time, each posted by its own call, and polls for each batch at both
 * ends. A message is the sum of its two posts and of its share of the two polls.
 */
static bool count_messages(struct fixture *fix, int batch, const char *name,
			   struct message_means *means)
{
	struct ib_sge source = dma_sge(&fix->a, 0, LENGTH), sink = dma_sge(&fix->b, 0, LENGTH);
	struct ib_recv_wr recv = { .wr_cqe = &fix->b.cqe, .sg_list = &sink, .num_sge = 1 };
	struct ib_send_wr send = {
		.wr_cqe = &fix->a.cqe,
		.opcode = IB_WR_SEND,
		.send_flags = IB_SEND_SIGNALED,
		.sg_list = &source,
		.num_sge = 1,
	};

	*means = (struct message_means){};
	fill(&fix->a, 0, LENGTH);
	fill(&fix->b, 0, 0);
	while (min(means->poll_send.count, means->poll_recv.count) < ROUNDS / batch) {
		for (int i = 0; i < batch; i++) {
			CHECK(count_post_recv(&fix->b, &recv, &means->post_recv));
			CHECK(count_post_send(&fix->a, &send, &means->post_send));
		}
		CHECK(count_poll(&fix->a, batch, &means->poll_send));
		CHECK(count_poll(&fix->b, batch, &means->poll_recv));
	}
	CHECK(holds(&fix->b, 0, LENGTH));
	report(name, tenths(&means->post_recv) + tenths(&means->post_send) +
		     (tenths(&means->poll_send) + tenths(&means->poll_recv)) / batch);
	return true;
}

/* ib_cq_pool_get() gives one CQ to many QPs, among which a poll must find that of each CQE. */
static bool count_messages_on_shared_cqs(struct fixture *fix)
{
	struct ib_qp_init_attr attr = { .qp_type = IB_QPT_RC, .cap = { 1, 1, 1, 1 } };
	static struct ib_qp *idle[2 * IDLE_QPS];
	struct message_means means;
	int created;
	bool passed;

	for (created = 0; created < ARRAY_SIZE(idle); created++) {
		attr.send_cq = attr.recv_cq = created % 2 ? fix->a.cq : fix->b.cq;
		idle[created] = ib_create_qp(fix->pd, &attr);
		if (IS_ERR(idle[created]))
			break;
	}
	passed = created == ARRAY_SIZE(idle) && count_messages(fix, 1, "message-shared-cq", &means);
	while (created--)
		ib_destroy_qp(idle[created]);
	return passed;
}

/*
 * Posts the two lists of a read in NVMe over RDMA. The host registers a page and sends a command.
 * The target writes the page, and sends a response that invalidates the registration.
 */
static bool count_storage_reads(struct fixture *fix)
{
	struct endpoint *host = &fix->b, *target = &fix->a;
	struct ib_sge data = dma_sge(target, 0, PAGE_SIZE);
	struct ib_sge at_host = dma_sge(host, PAGE_SIZE, LENGTH);
	struct ib_sge at_target = dma_sge(target, PAGE_SIZE, LENGTH);
	struct ib_recv_wr host_recv = { .wr_cqe = &host->cqe, .sg_list = &at_host, .num_sge = 1 };
	struct ib_recv_wr target_recv = { .wr_cqe = &target->cqe, .sg_list = &at_target,
					  .num_sge = 1 };
	struct ib_send_wr command = { .wr_cqe = &host->cqe, .opcode = IB_WR_SEND,
				      .send_flags = IB_SEND_SIGNALED,
				      .sg_list = &at_host, .num_sge = 1 };
	struct ib_send_wr response = { .wr_cqe = &target->cqe, .opcode = IB_WR_SEND_WITH_INV,
				       .send_flags = IB_SEND_SIGNALED,
				       .sg_list = &at_target, .num_sge = 1 };
	struct ib_reg_wr reg = { .wr = { .opcode = IB_WR_REG_MR, .next = &command },
				 .access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE };
	struct ib_rdma_wr write = { .wr = { .opcode = IB_WR_RDMA_WRITE, .next = &response,
					    .sg_list = &data, .num_sge = 1 } };
	struct mean recvs = {}, commands = {}, responses = {}, host_polls = {}, target_polls = {};

	reg.mr = ib_alloc_mr(fix->pd, IB_MR_TYPE_MEM_REG, 1);
	CHECK(!IS_ERR(reg.mr));
	fix->mr = reg.mr;
	sg_init_table(fix->pages, 1);
	sg_dma_address(fix->pages) = host->dma;
	sg_dma_len(fix->pages) = PAGE_SIZE;
	CHECK(ib_map_mr_sg(reg.mr, fix->pages, 1, NULL, PAGE_SIZE) == 1);
	fill(target, 0, PAGE_SIZE);
	fill(host, 0, 0);

	while (host_polls.count < ROUNDS) {
		ib_update_fast_reg_key(reg.mr, ib_inc_rkey(reg.mr->rkey));
		reg.key = write.rkey = response.ex.invalidate_rkey = reg.mr->rkey;
		write.remote_addr = reg.mr->iova;
		CHECK(count_post_recv(host, &host_recv, &recvs));
		CHECK(count_post_recv(target, &target_recv, &recvs));
		CHECK(count_post_send(host, &reg.wr, &commands));
		CHECK(count_poll(target, 1, &target_polls));
		CHECK(count_post_send(target, &write.wr, &responses));
		CHECK(count_poll(target, 1, &target_polls));
		CHECK(count_poll(host, 2, &host_polls));
	}
	CHECK(holds(host, 0, PAGE_SIZE));
	report("post-register-and-send", tenths(&commands));
	report("post-write-and-send", tenths(&responses));
	report("storage-read", 2 * tenths(&recvs) + tenths(&commands) + tenths(&responses) +
			       2 * tenths(&target_polls) + tenths(&host_polls));
	return true;
}

static bool count_instructions(struct fixture *fix)
{
	struct message_means means;
	struct mean empty = {};

	/* This fails unless the TSC counts instructions exactly. */
	for (unsigned long iterations = 10; iterations <= 1000000; iterations *= 10)
		CHECK(count_loop(1 + iterations) - count_loop(1) == 2 * iterations);

	CHECK(fixture_create_qps(fix, IB_QPT_RC, IB_POLL_DIRECT, 0));
	CHECK(count_poll(&fix->a, 0, &empty));
	report("poll-empty", tenths(&empty));
	CHECK(count_messages(fix, 1, "message", &means));
	report("post-recv", tenths(&means.post_recv));
	report("post-send", tenths(&means.post_send));
	report("poll-send", tenths(&means.poll_send));
	report("poll-recv", tenths(&means.poll_recv));
	return count_messages(fix, BATCH, "message-batched", &means) &&
	       count_messages_on_shared_cqs(fix) && count_storage_reads(fix);
}

#endif

const struct test_case instruction_cases[] = {
#ifdef CONFIG_X86_64
	{ "count_instructions", count_instructions, .unlisted = true },
#endif
	{}
};
