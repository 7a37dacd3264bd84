// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Threads call verbs at random while the kernel sends traffic too. The seed fixes each
 * thread's choices, but not how the threads interleave.
 *
 * The variables STRESS_SECONDS, STRESS_SEED and STRESS_THREADS override the defaults.
 */
#include "harness.h"
#include "load.h"

#define MAX_THREADS 16
#define SCRATCH (2 * MIB + PAGE)
#define LONGEST (256 * KIB)

struct worker {
	pthread_t thread;
	unsigned short random[3];
	unsigned long steps;
	/* Two connected endpoints, of which @a is the requester. */
	struct endpoint a, b;
	/* Every thread may write to this buffer, with the current rkey or a stale one. */
	struct buffer scratch;
	_Atomic uint32_t scratch_key;
};

static struct worker workers[MAX_THREADS];
static int threads;
static double end;

/* All threads use the PD of this endpoint, and modify its queues concurrently. */
static struct endpoint common;

static uint32_t random_below(struct worker *self, uint32_t limit)
{
	return nrand48(self->random) % limit;
}

/* Returns a size from 1 to @most, with small sizes as likely as large ones. */
static uint32_t size_up_to(struct worker *self, uint32_t most)
{
	return 1 + random_below(self, (most >> random_below(self, 16)) ?: 1);
}

/* Replaces the CQs and the QPs, whatever requests are outstanding. */
static void reconnect(struct worker *self)
{
	for (struct endpoint *end = &self->a; end <= &self->b; end++) {
		int vector = random_below(self, end->context->num_comp_vectors);

		endpoint_replace_cq(end, ibv_create_cq(end->context,
						       2 * QUEUE_DEPTH + random_below(self, 4096),
						       NULL, NULL, vector));
		if (end->srq)
			CHECK(!ibv_destroy_srq(end->srq));
		end->srq = NULL;
		if (!random_below(self, 3))
			endpoint_create_srq(end, QUEUE_DEPTH, 1 + random_below(self, EXTENDED_SGE));
		end->cap.max_send_sge = 1 + random_below(self, EXTENDED_SGE);
		end->cap.max_send_wr = QUEUE_DEPTH + size_up_to(self, 1024);
		end->settings.service_level = random_below(self, 8);
		/* Other threads may keep the adapter busy for any time. */
		end->settings.timeout = 0;
	}
	endpoint_pair(&self->a, &self->b, IBV_QPT_RC);
}

static void check_transfer(struct worker *self)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND };
	enum ibv_wr_opcode opcode = opcodes[random_below(self, ARRAY_SIZE(opcodes))];
	size_t length = size_up_to(self, LONGEST);
	struct buffer local = buffer_new(common.pd, length, random_below(self, PAGE), ACCESS_ALL);
	struct buffer remote = buffer_new(common.pd, length, random_below(self, PAGE), ACCESS_ALL);
	bool reads = opcode == IBV_WR_RDMA_READ;

	buffer_fill(reads ? &remote : &local, 0, length, self->steps);
	if (opcode == IBV_WR_SEND)
		post_recv(&self->b, buffer_sge(&remote, 0, length), 0);
	CHECK(transfer(&self->a, opcode, &local, &remote, length) == IBV_WC_SUCCESS);
	if (opcode == IBV_WR_SEND)
		CHECK(await_completion(self->b.cq).byte_len == length);
	CHECK(buffer_holds(reads ? &local : &remote, 0, length, self->steps));
	buffer_free(&local);
	buffer_free(&remote);
}

/* Posts random work requests, which may fail, and returns their number. */
static int post_random_requests(struct worker *self)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND,
	};
	int count = 1 + random_below(self, QUEUE_DEPTH);

	for (int i = 0; i < count; i++) {
		enum ibv_wr_opcode opcode = opcodes[random_below(self, ARRAY_SIZE(opcodes))];
		struct worker *victim = &workers[random_below(self, threads)];
		struct buffer target = buffer_alias((uintptr_t)victim->scratch.data, victim->scratch_key);
		size_t length = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : size_up_to(self, LONGEST);
		struct ibv_sge sge = buffer_sge(&self->scratch, 0, length);
		struct ibv_send_wr wr = make_wr(opcode, &sge, &target,
						random_below(self, SCRATCH / 8) * 8);

		wr.wr_id = i;
		if (opcode == IBV_WR_SEND && random_below(self, 8))
			post_recv(&self->b, buffer_sge(&self->scratch, 0, LONGEST), 0);
		post_send(&self->a, &wr);
	}
	return count;
}

static void replace_scratch(struct worker *self)
{
	struct buffer *scratch = &self->scratch;

	if (random_below(self, 2)) {
		buffer_deregister(scratch);
		buffer_register(scratch, common.pd, ACCESS_ALL);
	} else {
		CHECK(!ibv_rereg_mr(scratch->mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, scratch->data,
				    size_up_to(self, SCRATCH), 0));
	}
	self->scratch_key = scratch->rkey;
}

static void resize(struct worker *self)
{
	struct ibv_srq_attr larger = { .max_wr = QUEUE_DEPTH + size_up_to(self, 1024) };

	CHECK(!ibv_resize_cq(self->a.cq, 2 * QUEUE_DEPTH + size_up_to(self, 4096)));
	CHECK(!self->b.srq || !ibv_modify_srq(self->b.srq, &larger, IBV_SRQ_MAX_WR));
}

/* Checks that each work request completes exactly once and in order, even if it fails. */
static void check_flush(struct worker *self)
{
	int count = post_random_requests(self);

	if (random_below(self, 2))
		replace_scratch(self);
	if (random_below(self, 2))
		CHECK(!ibv_resize_cq(self->a.cq, 2 * QUEUE_DEPTH + size_up_to(self, 4096)));
	endpoint_set_state(&self->a, IBV_QPS_ERR);
	for (int i = 0; i < count; i++)
		CHECK(await_completion(self->a.cq).wr_id == i);
	CHECK(cq_empty(self->a.cq));
	reconnect(self);
}

static void abandon_requests(struct worker *self)
{
	post_random_requests(self);
	if (random_below(self, 2))
		endpoint_set_state(random_below(self, 2) ? &self->a : &self->b, IBV_QPS_RESET);
	reconnect(self);
}

/* Closes a context in mid-transfer, so that the kernel has to destroy its objects. */
static void abandon_context(struct worker *self)
{
	struct ibv_send_wr wr;
	struct endpoint local;
	struct buffer memory;
	struct ibv_sge sge;

	endpoint_open(&local);
	endpoint_create_qp(&local, IBV_QPT_RC);
	CHECK(ibv_alloc_mw(local.pd, 1 + random_below(self, 2)));
	memory = buffer_new(local.pd, 2 * LONGEST, 0, ACCESS_ALL);
	if (!is_iwarp()) {
		endpoint_connect(&local, &local.address);
		sge = buffer_sge(&memory, 0, LONGEST);
		wr = make_wr(IBV_WR_RDMA_WRITE, &sge, &memory, LONGEST);
		for (int i = random_below(self, QUEUE_DEPTH); i; i--)
			post_send(&local, &wr);
	}
	close(local.channel->fd);
	CHECK(!ibv_close_device(local.context));
	CHECK(!munmap(memory.map, memory.map_length));
}

/* Another thread may have changed the QP's state, so a call may fail, but only with EINVAL. */
static void change_common_queues(struct worker *self)
{
	struct ibv_qp_attr attr = { .qp_state = random_below(self, IBV_QPS_ERR + 1) };
	struct ibv_srq_attr limit = { .srq_limit = random_below(self, QUEUE_DEPTH) };
	int error = ibv_modify_qp(common.qp, &attr, IBV_QP_STATE);

	CHECK(!error || error == EINVAL);
	CHECK(endpoint_state(&common) <= IBV_QPS_ERR);
	CHECK(!ibv_modify_srq(common.srq, &limit, IBV_SRQ_LIMIT));
	CHECK(!ibv_resize_cq(common.cq, size_up_to(self, 4096)));
	CHECK(!ibv_req_notify_cq(common.cq, random_below(self, 2)));
	if (!is_iwarp()) {
		union ibv_gid group = group_gid(IPV4, random_below(self, 4));
		struct ibv_ah_attr ah_attr = endpoint_ah_attr(&common, &common.address);
		struct ibv_ah *ah = ibv_create_ah(common.pd, &ah_attr);

		CHECK(ah && !ibv_destroy_ah(ah));
		error = endpoint_try_modify_to(&common, &common.address, IBV_QPS_RTS);
		CHECK(!error || error == EINVAL);
		error = random_below(self, 2) ? ibv_attach_mcast(common.qp, &group, 0) :
						ibv_detach_mcast(common.qp, &group, 0);
		CHECK(!error || error == EINVAL);
	}
}

static void *work(void *argument)
{
	static void (*const steps[])(struct worker *) = {
		check_transfer, check_transfer, check_transfer, check_flush, abandon_requests,
		abandon_context, replace_scratch, resize, change_common_queues,
	};
	struct worker *self = argument;

	for (reconnect(self); !expired(end); self->steps++)
		steps[random_below(self, ARRAY_SIZE(steps))](self);
	endpoint_destroy_qp(&self->a);
	endpoint_destroy_qp(&self->b);
	return NULL;
}

static int setting(const char *name, int otherwise)
{
	return getenv(name) ? atoi(getenv(name)) : otherwise;
}

FIXTURE(stress) {
	uint64_t pinned_pages;
};

FIXTURE_SETUP(stress)
{
	REQUIRE_EXTENDED();
	self->pinned_pages = pinned_pages();
}

FIXTURE_TEARDOWN(stress)
{
	EXPECT_EQ(self->pinned_pages, pinned_pages());
}

TEST_F_TIMEOUT(stress, random_verbs_work_and_leak_nothing, INT32_MAX / 1000)
{
	int seed = setting("STRESS_SEED", 1);
	unsigned long steps = 0;
	struct load load;

	threads = setting("STRESS_THREADS", 4);
	ASSERT_TRUE(threads > 0 && threads <= MAX_THREADS);
	load_start(&load, false);
	endpoint_open(&common);
	endpoint_create_srq(&common, QUEUE_DEPTH, 1);
	endpoint_create_qp(&common, is_iwarp() ? IBV_QPT_RC : IBV_QPT_UD);
	for (int i = 0; i < threads; i++) {
		struct worker *worker = &workers[i];

		*worker = (struct worker){ .random = { i, seed, seed >> 16 } };
		endpoint_init(&worker->a, common.pd);
		endpoint_init(&worker->b, common.pd);
		worker->scratch = buffer_new(common.pd, SCRATCH, 0, ACCESS_ALL);
	}

	end = now() + setting("STRESS_SECONDS", 60);
	for (int i = 0; i < threads; i++)
		CHECK(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	for (int i = 0; i < threads; i++) {
		CHECK(!pthread_join(workers[i].thread, NULL));
		EXPECT_GT(workers[i].steps, 0);
		EXPECT_TRUE(guard_intact(workers[i].scratch.map, PAGE));
		EXPECT_TRUE(guard_intact(workers[i].scratch.data + SCRATCH, PAGE));
		close(workers[i].a.channel->fd);
		close(workers[i].b.channel->fd);
		steps += workers[i].steps;
	}
	note("measured: %lu steps in %d threads, from seed %d", steps, threads, seed);

	load_await_progress(&load);
	load_stop(&load);
	close(common.channel->fd);
	CHECK(!ibv_close_device(common.context));
}
