// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Parent domains, thread domains, and PDs that another process imports. */
#include <pthread.h>

#include "harness.h"

#define MAX_BLOCKS 16

/* The state of a parent domain's custom allocator. */
struct heap {
	enum { SERVE, DECLINE, FAIL } policy;
	int calls, live;
	struct block {
		void *start;
		size_t size;
		uint64_t type;
	} blocks[MAX_BLOCKS];
};

static void *heap_alloc(struct ibv_pd *pd __attribute__((unused)), void *context, size_t size,
			size_t alignment, uint64_t type)
{
	struct heap *heap = context;
	struct block *block = &heap->blocks[heap->calls];

	CHECK(heap->calls++ < MAX_BLOCKS);
	/* The provider uses MADV_DONTFORK on its queues, which works only on whole pages. */
	CHECK(size && size % PAGE == 0 && alignment == PAGE);
	if (heap->policy != SERVE)
		return heap->policy == DECLINE ? IBV_ALLOCATOR_USE_DEFAULT : NULL;

	*block = (struct block){ aligned_alloc(alignment, size), size, type };
	heap->live++;
	/* An allocator need not return zeroed memory. */
	return memset(block->start, 0xff, size);
}

static void heap_free(struct ibv_pd *pd __attribute__((unused)), void *context, void *start,
		      uint64_t type)
{
	struct heap *heap = context;
	struct block *block = heap->blocks;

	while (block->start != start)
		CHECK(++block < heap->blocks + heap->calls);
	CHECK(block->type == type);
	free(start);
	block->start = NULL;
	heap->live--;
}

/* Returns a sibling of @endpoint in a new parent domain. @heap and @td may each be NULL. */
static struct endpoint in_parent(const struct endpoint *endpoint, struct heap *heap,
				 struct ibv_td *td)
{
	struct ibv_parent_domain_init_attr attr = {
		.pd = endpoint->pd,
		.td = td,
		.comp_mask = heap ? IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
				    IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT : 0,
		.alloc = heap_alloc,
		.free = heap_free,
		.pd_context = heap,
	};
	struct endpoint sibling = endpoint_sibling(endpoint);

	CHECK(sibling.pd = ibv_alloc_parent_domain(endpoint->context, &attr));
	return sibling;
}

/* Gives @endpoint its own CQ in its parent domain, and a loopback QP. */
static void create_queues(struct endpoint *endpoint)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = 4 * QUEUE_DEPTH,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
		.parent_domain = endpoint->pd,
	};

	CHECK(endpoint->cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(endpoint->context, &attr)));
	endpoint_loop_back(endpoint);
}

static void destroy_queues(struct endpoint *endpoint)
{
	CHECK(ibv_dealloc_pd(endpoint->pd) == EBUSY);
	endpoint_destroy_qp(endpoint);
	CHECK(!endpoint->srq || !ibv_destroy_srq(endpoint->srq));
	CHECK(!ibv_destroy_cq(endpoint->cq));
	CHECK(!ibv_dealloc_pd(endpoint->pd));
}

/* Returns true if an empty send completes at both ends of the loopback QP. */
static bool send_works(struct endpoint *endpoint)
{
	struct ibv_send_wr wr = make_wr(IBV_WR_SEND, NULL, NULL, 0);

	post_recv(endpoint, (struct ibv_sge){}, 1);
	post_send(endpoint, &wr);
	for (int ends = 0; ends < 2; ends++)
		if (await_completion(endpoint->cq).status != IBV_WC_SUCCESS)
			return false;
	return cq_empty(endpoint->cq);
}

LOOPBACK_FIXTURE(domains, REQUIRE_EXTENDED())

TEST_F(domains, allocator_provides_every_queue_and_gets_it_back)
{
	struct heap heap = { .policy = SERVE };
	struct endpoint child = in_parent(&self->local, &heap, NULL);
	int for_srq;

	endpoint_create_srq(&child, QUEUE_DEPTH, 1);
	for_srq = heap.live;
	ASSERT_GE(for_srq, 1);
	create_queues(&child);
	ASSERT_GE(heap.live, for_srq + 2);

	EXPECT_TRUE(send_works(&child));
	EXPECT_TRUE(loopback_write_works(&child, PAGE));
	destroy_queues(&child);
	EXPECT_EQ(0, heap.live);
}

TEST_F(domains, allocator_may_fail_or_leave_it_to_the_provider)
{
	struct heap heap = { .policy = FAIL };
	struct endpoint child = in_parent(&self->local, &heap, NULL);
	struct ibv_qp_init_attr attr = endpoint_qp_attr(&child, IBV_QPT_RC);

	EXPECT_REFUSED(ENOMEM, ibv_create_qp(child.pd, &attr));
	heap = (struct heap){ .policy = DECLINE };
	create_queues(&child);
	EXPECT_GE(heap.calls, 2);
	EXPECT_TRUE(send_works(&child));
	destroy_queues(&child);
}

TEST_F(domains, parent_protects_as_its_pd_does)
{
	struct endpoint child = in_parent(&self->local, NULL, NULL);
	struct buffer source = buffer_new(self->local.pd, 100, 0, 0);
	struct buffer sink = buffer_new(child.pd, 100, 0, ACCESS_ALL);

	create_queues(&child);
	buffer_fill(&source, 0, 100, 1);
	ASSERT_STATUS(IBV_WC_SUCCESS, transfer(&child, IBV_WR_RDMA_WRITE, &source, &sink, 100));
	EXPECT_TRUE(buffer_holds(&sink, 0, 100, 1));
	buffer_free(&sink);
	destroy_queues(&child);
}

static void *send_many(void *endpoint)
{
	for (int i = 0; i < 4 * QUEUE_DEPTH; i++)
		CHECK(send_works(endpoint));
	return NULL;
}

TEST_F(domains, threads_work_at_once_each_in_its_thread_domain)
{
	struct endpoint children[2];
	struct ibv_td *tds[2];
	pthread_t threads[2];

	for (int i = 0; i < 2; i++) {
		tds[i] = ibv_alloc_td(self->local.context, &(struct ibv_td_init_attr){});
		ASSERT_NE(NULL, tds[i]);
		children[i] = in_parent(&self->local, NULL, tds[i]);
		create_queues(&children[i]);
	}
	for (int i = 0; i < 2; i++)
		CHECK(!pthread_create(&threads[i], NULL, send_many, &children[i]));
	for (int i = 0; i < 2; i++) {
		ASSERT_EQ(0, pthread_join(threads[i], NULL));
		ASSERT_EQ(EBUSY, ibv_dealloc_td(tds[i]));
		destroy_queues(&children[i]);
		EXPECT_EQ(0, ibv_dealloc_td(tds[i]));
	}
}

/* Runs in another process, and fills the owner's MR through new queues in the imported PD. */
static void fill_by_import(int file, uint32_t pd_handle, uint32_t mr_handle, uint64_t address)
{
	struct ibv_context *context = ibv_import_device(file);
	struct buffer source, sink;
	struct endpoint importer;
	struct ibv_pd *pd;
	struct ibv_mr *mr;

	CHECK(context);
	CHECK(pd = ibv_import_pd(context, pd_handle));
	CHECK(mr = ibv_import_mr(pd, mr_handle));
	endpoint_init(&importer, pd);
	/*
	 * Only an extended context supports SRQs, so this shows that the imported context
	 * is one.
	 */
	endpoint_create_srq(&importer, 1, EXTENDED_SGE);
	endpoint_loop_back(&importer);

	source = buffer_new(pd, mr->length, 0, 0);
	sink = buffer_alias(address, mr->rkey);
	buffer_fill(&source, 0, mr->length, 1);
	CHECK(transfer(&importer, IBV_WR_RDMA_WRITE, &source, &sink, mr->length) == IBV_WC_SUCCESS);

	buffer_free(&source);
	endpoint_destroy_qp(&importer);
	CHECK(!ibv_destroy_srq(importer.srq));
	ibv_unimport_mr(mr);
	ibv_unimport_pd(pd);
	endpoint_close(&importer);
}

TEST_F(domains, another_process_imports_a_context_a_pd_and_an_mr)
{
	struct buffer shared = buffer_new(self->local.pd, PAIR_LENGTH, 1, ACCESS_ALL);
	struct buffer copy = buffer_new(self->local.pd, PAIR_LENGTH, 2, ACCESS_ALL);
	pid_t child = fork();
	int status;

	if (!child) {
		fill_by_import(dup(self->local.context->cmd_fd), self->local.pd->handle,
			       shared.mr->handle, (uintptr_t)shared.data);
		_exit(0);
	}
	ASSERT_EQ(child, waitpid(child, &status, 0));
	ASSERT_EQ(0, status);
	EXPECT_TRUE(buffer_holds(&shared, 0, PAIR_LENGTH, 1));

	/* Unimporting has not destroyed the PD or the MR. */
	ASSERT_STATUS(IBV_WC_SUCCESS,
		      transfer(&self->local, IBV_WR_RDMA_READ, &copy, &shared, PAIR_LENGTH));
	EXPECT_TRUE(buffer_holds(&copy, 0, PAIR_LENGTH, 1));
}
