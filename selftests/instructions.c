// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A benchmark that `make bench` runs. It prints the instructions in which the provider posts and
 * polls, which it counts by setting the CPU's trap flag during each call.
 *
 * With the argument "own", only the instructions in the provider's library count. That leaves out
 * what stands in for a doorbell register under ferrule-run.
 */
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "check.h"
#include "pair.h"
#include "wr.h"

#ifdef __x86_64__

#define LENGTH 64
#define BATCH 16
#define ROUNDS 32
#define TRAP_FLAG 0x100

struct mean {
	double sum;
	int count;
};

/* The addresses of the instructions that count. */
static uintptr_t code_start, code_end = UINTPTR_MAX;
static volatile long steps;

static void on_trap(int signal __attribute__((unused)), siginfo_t *info __attribute__((unused)),
		    void *context)
{
	uintptr_t next = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];

	steps += next >= code_start && next < code_end;
}

/* These are functions so that their pushes cannot overwrite the red zone of the caller. */
static __attribute__((noipa)) void start_stepping(void)
{
	asm volatile("pushf; orq %0, (%%rsp); popf" : : "i"(TRAP_FLAG) : "cc", "memory");
}

static __attribute__((noipa)) void stop_stepping(void)
{
	asm volatile("pushf; andq %0, (%%rsp); popf" : : "i"(~TRAP_FLAG) : "cc", "memory");
}

/* Runs @statement, and evaluates to its instructions plus those of count_nothing(). */
#define STEPS(statement) (steps = 0, start_stepping(), ({ statement; }), stop_stepping(), steps)

static __attribute__((noipa)) long count_nothing(void)
{
	return STEPS();
}

/* Each iteration has two instructions. */
static __attribute__((noipa)) long count_loop(long iterations)
{
	return STEPS(asm volatile("1: dec %0; jnz 1b" : "+r"(iterations) : : "cc"));
}

/* Narrows the code that counts to the loaded segment that holds the address @wanted. */
static int select_segment(struct dl_phdr_info *object, size_t size __attribute__((unused)),
			  void *wanted)
{
	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
		uintptr_t start = object->dlpi_addr + segment->p_vaddr;

		if (segment->p_type == PT_LOAD && (uintptr_t)wanted - start < segment->p_memsz) {
			code_start = start;
			code_end = start + segment->p_memsz;
			return 1;
		}
	}
	return 0;
}

static void add_sample(struct mean *mean, long counted)
{
	mean->sum += counted - count_nothing();
	mean->count++;
}

static double value(const struct mean *mean)
{
	return mean->sum / mean->count;
}

static __attribute__((noipa)) void count_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr,
						   struct mean *mean)
{
	struct ibv_send_wr *bad;
	int error;

	add_sample(mean, STEPS(error = ibv_post_send(qp, wr, &bad)));
	CHECK(!error);
}

static __attribute__((noipa)) void count_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr,
						   struct mean *mean)
{
	struct ibv_recv_wr *bad;
	int error;

	add_sample(mean, STEPS(error = ibv_post_recv(qp, wr, &bad)));
	CHECK(!error);
}

/* Polls for @wanted successful completions. A poll is a sample only if it returns all of them. */
static __attribute__((noipa)) void count_poll(struct ibv_cq *cq, int wanted, struct mean *mean)
{
	struct ibv_wc wcs[BATCH];
	double until = deadline();
	int left = wanted, polled;

	do {
		long counted;

		CHECK(!expired(until));
		usleep(1000);
		counted = STEPS(polled = ibv_poll_cq(cq, BATCH, wcs));
		CHECK(polled >= 0 && polled <= left);
		for (int i = 0; i < polled; i++)
			CHECK(wcs[i].status == IBV_WC_SUCCESS);
		if (polled == wanted)
			add_sample(mean, counted);
		left -= polled;
	} while (left);
}

/*
 * Transfers @batch messages at a time, each posted by its own call, and polls for each batch. Prints
 * the sum of a message's posts and of its share of the polls.
 */
static void count_messages(const char *name, struct endpoint *from, struct endpoint *to,
			   enum ibv_wr_opcode opcode, int batch)
{
	struct buffer source = buffer_new(from->pd, LENGTH, 0, ACCESS_ALL);
	struct buffer sink = buffer_new(to->pd, LENGTH, 0, ACCESS_ALL);
	struct ibv_sge gather = buffer_sge(&source, 0, LENGTH), scatter = buffer_sge(&sink, 0, LENGTH);
	struct ibv_send_wr send = make_wr(opcode, &gather, &sink, 0);
	struct ibv_recv_wr recv = { .sg_list = &scatter, .num_sge = 1 };
	struct mean post_send = {}, post_recv = {}, poll_send = {}, poll_recv = {};
	bool is_send = opcode == IBV_WR_SEND;
	double total;

	buffer_fill(&source, 0, LENGTH, 1);
	while (poll_send.count < ROUNDS / batch || (is_send && poll_recv.count < ROUNDS / batch)) {
		for (int i = 0; i < batch; i++) {
			if (is_send)
				count_post_recv(to->qp, &recv, &post_recv);
			count_post_send(from->qp, &send, &post_send);
		}
		count_poll(from->cq, batch, &poll_send);
		if (is_send)
			count_poll(to->cq, batch, &poll_recv);
	}
	CHECK(buffer_holds(&sink, 0, LENGTH, 1));

	total = value(&post_send) + value(&poll_send) / batch;
	if (is_send)
		total += value(&post_recv) + value(&poll_recv) / batch;
	printf("%s %.1f\n", name, total);
	if (batch == 1) {
		printf("post-%s %.1f\npoll-%s %.1f\n", name, value(&post_send), name, value(&poll_send));
		if (is_send)
			printf("post-recv %.1f\npoll-recv %.1f\n", value(&post_recv), value(&poll_recv));
	}
	buffer_free(&source);
	buffer_free(&sink);
}

int main(int argc, char **argv)
{
	struct sigaction action = { .sa_sigaction = on_trap, .sa_flags = SA_SIGINFO };
	struct endpoint from, to;
	struct mean empty = {};

	CHECK(argc == 1 || (argc == 2 && !strcmp(argv[1], "own")));
	CHECK(!sigaction(SIGTRAP, &action, NULL));
	CHECK(count_loop(1001) - count_loop(1) == 2000);

	endpoint_open(&from);
	endpoint_open(&to);
	endpoint_pair(&from, &to, IBV_QPT_RC);
	if (argc == 2)
		CHECK(dl_iterate_phdr(select_segment, from.context->ops.post_send));

	count_poll(from.cq, 0, &empty);
	printf("poll-empty %.1f\n", value(&empty));
	count_messages("send", &from, &to, IBV_WR_SEND, 1);
	count_messages("send-batched", &from, &to, IBV_WR_SEND, BATCH);
	count_messages("write", &from, &to, IBV_WR_RDMA_WRITE, 1);
	count_messages("write-batched", &from, &to, IBV_WR_RDMA_WRITE, BATCH);
	return 0;
}

#else

int main(void)
{
	fputs("Only x86-64 lets a process step through its own instructions.\n", stderr);
	return 1;
}

#endif
