// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Completion events, and the vectors that deliver them. */
#include "harness.h"

#define MAX_INTERRUPTS 64

LOOPBACK_FIXTURE(events, )

static void recreate_cq(struct endpoint *local, int vector)
{
	struct ibv_cq *cq = ibv_create_cq(local->context, QUEUE_DEPTH, NULL, local->channel, vector);

	endpoint_replace_cq(local, cq);
	endpoint_loop_back(local);
}

TEST_F(events, arming_gives_one_event)
{
	generate_completion(&self->local);
	ASSERT_TRUE(no_cq_event(&self->local));

	/* This is more often than the sequence number in the CQ doorbell can count. */
	for (int i = 0; i < 300; i++) {
		generate_cq_event(&self->local);
		generate_completion(&self->local);
	}
	EXPECT_TRUE(no_cq_event(&self->local));
}

TEST_F(events, arming_for_solicited_events_ignores_the_others)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND };

	post_recv(&self->local, (struct ibv_sge){}, 1);
	post_recv(&self->local, (struct ibv_sge){}, 2);
	ASSERT_EQ(0, ibv_req_notify_cq(self->local.cq, 1));

	post_send(&self->local, &wr);
	ASSERT_EQ(1, await_completion(self->local.cq).wr_id);
	ASSERT_TRUE(no_cq_event(&self->local));

	wr.send_flags = IBV_SEND_SOLICITED;
	post_send(&self->local, &wr);
	await_cq_event(self->local.cq);
	ASSERT_EQ(2, await_completion(self->local.cq).wr_id);
}

TEST_F(events, failed_completion_counts_as_solicited)
{
	post_recv(&self->local, (struct ibv_sge){}, 1);
	ASSERT_EQ(0, ibv_req_notify_cq(self->local.cq, 1));
	endpoint_set_state(&self->local, IBV_QPS_ERR);
	await_cq_event(self->local.cq);
	ASSERT_STATUS(IBV_WC_WR_FLUSH_ERR, await_completion(self->local.cq).status);
}

TEST_F(events, recreated_cq_gives_one_event_for_one_completion)
{
	for (int i = 0; i < 5; i++) {
		/* The old CQ is destroyed while it is armed. */
		ASSERT_EQ(0, ibv_req_notify_cq(self->local.cq, 0));
		recreate_cq(&self->local, 0);
		generate_cq_event(&self->local);
		ASSERT_TRUE(no_cq_event(&self->local));
		ASSERT_TRUE(cq_empty(self->local.cq));
	}
}

/* Reads how often each of the device's interrupts has fired, summed over all CPUs. */
static void count_interrupts(uint64_t counts[MAX_INTERRUPTS])
{
	char *line = shell("for irq in %s/msi_irqs/*; do"
			   " read -r counts </sys/kernel/irq/${irq##*/}/per_cpu_count && echo $counts;"
			   " done", pci_function());

	for (int irq = 0; *line; line++) {
		CHECK(irq < MAX_INTERRUPTS);
		counts[irq] += strtoull(line, &line, 10);
		irq += *line == '\n';
	}
}

/* Returns the interrupt that fires most often while @local's CQ generates events. */
static int interrupt_of(struct endpoint *local)
{
	uint64_t before[MAX_INTERRUPTS] = {}, after[MAX_INTERRUPTS] = {};
	int busiest = 0;

	count_interrupts(before);
	for (int i = 0; i < 20; i++)
		generate_cq_event(local);
	count_interrupts(after);

	for (int irq = 0; irq < MAX_INTERRUPTS; irq++)
		if (after[irq] - before[irq] > after[busiest] - before[busiest])
			busiest = irq;
	CHECK(after[busiest] > before[busiest]);
	return busiest;
}

TEST_F(events, each_cpu_has_a_vector_with_its_own_interrupt)
{
	int vectors = self->local.context->num_comp_vectors;
	bool taken[MAX_INTERRUPTS] = {};

	ASSERT_GE(vectors, sysconf(_SC_NPROCESSORS_ONLN));
	for (int vector = 0; vector < vectors; vector++) {
		int irq;

		recreate_cq(&self->local, vector);
		irq = interrupt_of(&self->local);
		ASSERT_FALSE(taken[irq]);
		taken[irq] = true;
	}
	EXPECT_EQ(NULL, ibv_create_cq(self->local.context, QUEUE_DEPTH, NULL, NULL, vectors));
}
