// SPDX-License-Identifier: GPL-2.0 OR MIT
/* MRs of every shape that the translation tables distinguish. */
#include <pwd.h>
#include <sys/resource.h>

#include "harness.h"

/* The number of page addresses that fit in a command, and in one page of a translation table. */
#define DIRECT_ENTRIES 4
#define TABLE_ENTRIES 512

LOOPBACK_FIXTURE(region, )

/* Writes @length bytes of @region through its rkey, and reads them back. */
static void write_and_read_back(struct __test_metadata *_metadata, struct endpoint *local,
				const struct buffer *region, size_t offset, size_t length)
{
	struct buffer other = buffer_new(local->pd, length, 11, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&other, 0, length);

	buffer_fill(&other, 0, length, offset + length);
	ASSERT_STATUS(IBV_WC_SUCCESS,
		      post_and_wait(local, make_wr(IBV_WR_RDMA_WRITE, &sge, region, offset)));
	buffer_wipe(&other);
	ASSERT_STATUS(IBV_WC_SUCCESS,
		      post_and_wait(local, make_wr(IBV_WR_RDMA_READ, &sge, region, offset)));
	ASSERT_TRUE(buffer_holds(&other, 0, length, offset + length));
	buffer_free(&other);
}

/* Tests an MR that covers @pages completely, and then one that omits some bytes at each end. */
static void use_pages(struct __test_metadata *_metadata, struct endpoint *local, size_t pages)
{
	for (size_t shift = 0; shift <= 123; shift += 123) {
		size_t length = pages * PAGE - 2 * shift;
		struct buffer region = buffer_new(local->pd, length, shift, ACCESS_ALL);

		write_and_read_back(_metadata, local, &region, 0, length);
		ASSERT_TRUE(buffer_holds(&region, 0, length, length))
			TH_LOG("with %zu pages", pages);
		buffer_free(&region);
	}
}

TEST_F(region, without_a_table)
{
	for (size_t pages = 1; pages <= DIRECT_ENTRIES; pages++)
		use_pages(_metadata, &self->local, pages);
}

TEST_F(region, with_a_table_of_one_level)
{
	use_pages(_metadata, &self->local, DIRECT_ENTRIES + 1);
	use_pages(_metadata, &self->local, TABLE_ENTRIES);
}

/* Behind an IOMMU, the driver maps an MR in aligned pieces of 32 MiB. */
TEST_F(region, that_is_mapped_in_pieces)
{
	const size_t piece = 32 * MIB, length = piece + 3 * PAGE - 246;
	struct buffer region = buffer_new(self->local.pd, length, 123, ACCESS_ALL);
	size_t boundary = piece - (uintptr_t)region.data % piece;
	size_t from = boundary > 100 ? boundary - 100 : 0;

	write_and_read_back(_metadata, &self->local, &region, from, 200);
	ASSERT_TRUE(buffer_holds(&region, from, 200, from + 200));
	buffer_wipe(&region);
	write_and_read_back(_metadata, &self->local, &region, length - 200, 200);
	ASSERT_TRUE(buffer_holds(&region, length - 200, 200, length));
	buffer_free(&region);
}

TEST_F(region, with_a_table_of_two_levels)
{
	use_pages(_metadata, &self->local, TABLE_ENTRIES + 1);
	use_pages(_metadata, &self->local, 3 * TABLE_ENTRIES);
}

/*
 * A table of three levels needs more than 1 GiB. Most of the first GiB is one small file
 * that is mapped repeatedly, and only the two ends of the MR have their own pages.
 */
TEST_F(region, with_a_table_of_three_levels)
{
	const size_t end = 3 * MIB, repeat = 2 * MIB - PAGE, length = GIB + end;
	int file = memfd_create("repeated", 0);
	struct buffer region = { .length = length };
	uint8_t *at, *tail;

	region.data = mmap(NULL, length, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	ASSERT_NE(MAP_FAILED, region.data);
	ASSERT_EQ(0, ftruncate(file, repeat));
	tail = region.data + GIB - end;
	for (at = region.data + end; at + repeat <= tail; at += repeat)
		CHECK(mmap(at, repeat, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE,
			   file, 0) == at);
	memset(region.data, GUARD, end + repeat);
	buffer_register(&region, self->local.pd, ACCESS_ALL);

	/*
	 * This range crosses from one top-level entry to the next, and ends at the MR's
	 * last byte.
	 */
	write_and_read_back(_metadata, &self->local, &region, GIB - end, 2 * end);
	EXPECT_TRUE(pattern_matches(tail, 2 * end, length, 0));
	EXPECT_TRUE(guard_intact(region.data, end + repeat));

	write_and_read_back(_metadata, &self->local, &region, 0, end);
	EXPECT_TRUE(pattern_matches(region.data, end, end, 0));
	buffer_deregister(&region);
}

TEST_F(region, on_huge_pages_is_writable_to_its_last_byte)
{
	enum { COUNT = DIRECT_ENTRIES + 1 };
	struct buffer region = buffer_map_huge(COUNT);

	for (size_t pages = 1; pages <= COUNT; pages += 2) {
		region.data = region.map + 5 * PAGE + 1;
		region.length = region.map + pages * HUGE_PAGE - region.data;
		buffer_wipe(&region);
		buffer_register(&region, self->local.pd, ACCESS_ALL);
		write_and_read_back(_metadata, &self->local, &region, 0, region.length);
		ASSERT_TRUE(buffer_holds(&region, 0, region.length, region.length));
		buffer_deregister(&region);
	}
}

TEST_F(region, pins_its_pages_until_it_is_deregistered)
{
	uint64_t own = own_pinned_pages(), all = pinned_pages();
	struct buffer region = buffer_new(self->local.pd, 100 * PAGE, 1, ACCESS_ALL);

	EXPECT_EQ(own + 101, own_pinned_pages());
	EXPECT_EQ(all + 101, pinned_pages());
	buffer_free(&region);
	EXPECT_EQ(own, own_pinned_pages());
	EXPECT_EQ(all, pinned_pages());
}

TEST_F(region, that_cannot_be_registered_leaves_nothing_pinned)
{
	struct buffer buffer = buffer_map(100 * PAGE, 0);
	struct ibv_pd *pd = self->local.pd;
	struct usage before = usage_snapshot();
	uint64_t own = own_pinned_pages();
	struct ibv_device_attr device;

	ASSERT_EQ(0, ibv_query_device(self->local.context, &device));
	EXPECT_REFUSED(EINVAL, ibv_reg_mr(pd, buffer.data, device.max_mr_size + 1, ACCESS_ALL));
	EXPECT_REFUSED(EINVAL, ibv_reg_mr(pd, buffer.data, PAGE, IBV_ACCESS_REMOTE_WRITE));

	ASSERT_EQ(0, mprotect(buffer.data + 99 * PAGE, PAGE, PROT_READ));
	EXPECT_REFUSED(EFAULT, ibv_reg_mr(pd, buffer.data, buffer.length, ACCESS_ALL));
	ASSERT_EQ(0, munmap(buffer.data + 99 * PAGE, PAGE));
	EXPECT_REFUSED(EFAULT, ibv_reg_mr(pd, buffer.data, buffer.length, 0));

	EXPECT_EQ(own, own_pinned_pages());
	EXPECT_TRUE(usage_equals(&before));
}

TEST_F(region, and_live_queues_survive_a_fork)
{
	struct buffer source = buffer_new(self->local.pd, 5 * PAGE, 1, 0);
	struct buffer sink = buffer_new(self->local.pd, 5 * PAGE, 2, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&source, 0, source.length);
	int pipe_fds[2], status;
	pid_t child;

	post_recv(&self->local, buffer_sge(&sink, 0, sink.length), 1);
	ASSERT_EQ(0, pipe(pipe_fds));
	child = fork();
	if (!child) {
		/* The child shares the parent's pages until the transfer is over. */
		close(pipe_fds[1]);
		_exit(!await_readable(pipe_fds[0]) || !buffer_untouched(&sink));
	}

	buffer_fill(&source, 0, source.length, 1);
	post_send(&self->local, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND, .sg_list = &sge,
						       .num_sge = 1 });
	ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->local.cq).status);
	EXPECT_TRUE(buffer_holds(&sink, 0, sink.length, 1));

	close(pipe_fds[1]);
	ASSERT_EQ(child, waitpid(child, &status, 0));
	EXPECT_EQ(0, status);
	EXPECT_TRUE(loopback_write_works(&self->local, PAGE));
}

#define MEMLOCK MIB

static void become_nobody(void)
{
	struct passwd *nobody = getpwnam("nobody");

	CHECK(nobody);
	CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ MEMLOCK, MEMLOCK }));
	CHECK(!setgid(nobody->pw_gid) && !setuid(nobody->pw_uid));
}

LOOPBACK_FIXTURE(unprivileged, become_nobody())

TEST_F(unprivileged, user_transfers_within_the_memlock_limit)
{
	struct identity requested = requested_identity();
	struct identity found = context_identity(self->local.context);

	EXPECT_STREQ(requested.text, found.text);
	EXPECT_TRUE(loopback_write_works(&self->local, MEMLOCK / 4));
}

TEST_F(unprivileged, user_cannot_pin_one_page_more_than_the_limit)
{
	uint64_t pinned = own_pinned_pages();
	size_t room = MEMLOCK - pinned * PAGE;
	struct buffer buffer = buffer_map(room + PAGE, 0);
	struct ibv_qp_init_attr attr = endpoint_qp_attr(&self->local, IBV_QPT_RC);
	struct ibv_mr *mr;

	EXPECT_REFUSED(ENOMEM, ibv_reg_mr(self->local.pd, buffer.data, room + PAGE, ACCESS_ALL));
	EXPECT_EQ(pinned, own_pinned_pages());

	mr = ibv_reg_mr(self->local.pd, buffer.data, room, ACCESS_ALL);
	ASSERT_NE(NULL, mr);
	/* The memory of a QP's queues counts against the limit too. */
	EXPECT_REFUSED(ENOMEM, ibv_create_qp(self->local.pd, &attr));
	EXPECT_EQ(MEMLOCK / PAGE, own_pinned_pages());

	ASSERT_EQ(0, ibv_dereg_mr(mr));
	EXPECT_TRUE(loopback_write_works(&self->local, MEMLOCK / 4));
}
