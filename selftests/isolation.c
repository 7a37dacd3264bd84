// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A process can reach neither the kernel's memory nor another context's objects.
 *
 * The test module maps a page for DMA, and reports its DMA address and the DMA lkey. The
 * requests here are therefore well formed, and are refused only because a process makes
 * them.
 */
#include <inttypes.h>

#include "harness.h"
#include "raw.h"

#define LENGTH 100

struct kernel_page {
	struct ibv_sge sge;
	bool intact;
};

static struct kernel_page kernel_page(void)
{
	struct kernel_page page = { .sge.length = LENGTH };
	FILE *file = fopen("/sys/module/ferrule_selftest/parameters/kernel_page", "r");
	char state[16];

	CHECK(file);
	CHECK(fscanf(file, "%" SCNx32 " %" SCNx64 " %15s", &page.sge.lkey, &page.sge.addr, state) == 3);
	fclose(file);
	page.intact = !strcmp(state, "intact");
	return page;
}

/* A raw context whose QP is connected to a QP of an ordinary context. */
struct link {
	struct raw raw;
	struct buffer raw_buffer;
	struct endpoint ordinary;
	struct buffer ordinary_buffer;
};

static void link_open(struct link *link)
{
	struct address address;

	raw_open(&link->raw);
	link->raw_buffer = buffer_map(LENGTH, 0);
	raw_register(&link->raw, &link->raw_buffer, ACCESS_ALL);

	endpoint_open(&link->ordinary);
	endpoint_create_qp(&link->ordinary, IBV_QPT_RC);
	link->ordinary_buffer = buffer_new(link->ordinary.pd, LENGTH, 0, ACCESS_ALL);

	address = (struct address){ .gid = link->ordinary.address.gid, .qpn = link->raw.qpn };
	endpoint_connect(&link->ordinary, &address);
	raw_connect(&link->raw, &link->ordinary, &link->ordinary.address);
}

static struct ibv_sge whole(const struct buffer *buffer)
{
	return buffer_sge(buffer, 0, buffer->length);
}

/* Writes a send WQE at the raw end, and returns its doorbell value. */
static uint64_t queue_message(struct link *link)
{
	buffer_fill(&link->raw_buffer, 0, LENGTH, 1);
	buffer_wipe(&link->ordinary_buffer);
	post_recv(&link->ordinary, whole(&link->ordinary_buffer), 0);
	return raw_write_send_wqe(&link->raw, whole(&link->raw_buffer));
}

static bool message_arrives(struct link *link)
{
	return raw_completion(&link->raw) == 0 &&
	       await_completion(link->ordinary.cq).status == IBV_WC_SUCCESS &&
	       buffer_holds(&link->ordinary_buffer, 0, LENGTH, 1);
}

static bool raw_send_works(struct link *link)
{
	raw_ring(&link->raw, RAW_SEND, queue_message(link));
	return message_arrives(link);
}

FIXTURE(kernel_memory) {
	struct link link;
	struct ibv_sge page;
};

FIXTURE_SETUP(kernel_memory)
{
	shell("modprobe ferrule_selftest");
	self->page = kernel_page().sge;
	link_open(&self->link);

	/* This is the control: valid hand-written WQEs and doorbells work. */
	ASSERT_TRUE(raw_send_works(&self->link));
	buffer_wipe(&self->link.ordinary_buffer);
}

FIXTURE_TEARDOWN(kernel_memory)
{
	EXPECT_TRUE(kernel_page().intact);
	shell("rmmod ferrule_selftest");
}

TEST_F(kernel_memory, cannot_be_sent_with_the_dma_lkey)
{
	struct link *link = &self->link;

	post_recv(&link->ordinary, whole(&link->ordinary_buffer), 0);
	raw_ring(&link->raw, RAW_SEND, raw_write_send_wqe(&link->raw, self->page));
	EXPECT_NE(0, raw_completion(&link->raw));
	EXPECT_TRUE(buffer_untouched(&link->ordinary_buffer));
}

TEST_F(kernel_memory, cannot_be_received_into_with_the_dma_lkey)
{
	struct link *link = &self->link;

	post_recv(&link->ordinary, self->page, 0);
	raw_ring(&link->raw, RAW_SEND, raw_write_send_wqe(&link->raw, whole(&link->raw_buffer)));
	ASSERT_STATUS(BAD_LOCAL_BUFFER, await_completion(link->ordinary.cq).status);
}

TEST_F(kernel_memory, cannot_be_named_in_a_read_write_or_atomic)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	struct buffer page = { .data = (uint8_t *)self->page.addr, .rkey = self->page.lkey };
	struct buffer *own = &self->link.ordinary_buffer;
	struct endpoint *local = &self->link.ordinary;
	struct ibv_sge own_word = buffer_sge(own, 0, 8);

	self->page.length = 8;
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		endpoint_loop_back(local);
		ASSERT_STATUS(BAD_LOCAL_BUFFER,
			      post_and_wait(local, make_wr(opcodes[i], &self->page, own, 0)));
		endpoint_loop_back(local);
		ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR,
			      post_and_wait(local, make_wr(opcodes[i], &own_word, &page, 0)));
		ASSERT_TRUE(buffer_untouched(own));
	}
}

/* The WQE tries to point the process's own MR at the kernel's page. */
TEST_F(kernel_memory, cannot_be_mapped_by_fast_registration)
{
	enum { ACCESS_ALL_FLAGS = 0x1f << 1, ONE_PAGE = 1 << 12 };
	struct link *link = &self->link;
	struct {
		uint64_t address;
		uint32_t length, key, attributes, reserved;
		uint64_t page;
	} body = {
		.address = (uintptr_t)link->raw_buffer.data,
		.length = LENGTH,
		.key = link->raw_buffer.lkey,
		.attributes = ACCESS_ALL_FLAGS | ONE_PAGE,
		.page = self->page.addr,
	};

	post_recv(&link->ordinary, whole(&link->ordinary_buffer), 0);
	raw_write_wqe(&link->raw, RAW_OP_REG_MR, 0, &body, sizeof(body));
	raw_ring(&link->raw, RAW_SEND, raw_write_send_wqe(&link->raw, whole(&link->raw_buffer)));

	/* The QP may not post this opcode at all, whatever the key is. */
	EXPECT_EQ(RAW_BAD_WQE, raw_completion(&link->raw));
	EXPECT_EQ(RAW_FLUSHED, raw_completion(&link->raw));
	EXPECT_TRUE(buffer_untouched(&link->ordinary_buffer));
}

FIXTURE(contexts) {
	struct link owner, other;
};

FIXTURE_SETUP(contexts)
{
	link_open(&self->owner);
	link_open(&self->other);
}

FIXTURE_TEARDOWN(contexts)
{
}

/*
 * Writes @word to each of @link's doorbell pages. The adapter handles doorbells in order,
 * so it has handled those writes once @link's next message has caused an event.
 */
static void ring_every_doorbell(struct link *link, uint64_t word)
{
	for (int page = 0; page < RAW_DOORBELLS; page++)
		raw_write_doorbell(&link->raw, page, word);

	raw_ring(&link->raw, RAW_COMPLETION, raw_arm_value(&link->raw));
	CHECK(raw_send_works(link));
	CHECK(await_readable(link->raw.channel));
}

TEST_F(contexts, cannot_ring_each_others_send_doorbell)
{
	struct link *owner = &self->owner;
	uint64_t word = queue_message(owner);

	owner->raw.db_records[RAW_SEND] = word;
	ring_every_doorbell(&self->other, word);
	EXPECT_TRUE(raw_cq_empty(&owner->raw));
	EXPECT_TRUE(buffer_untouched(&owner->ordinary_buffer));

	raw_write_doorbell(&owner->raw, RAW_SEND, word);
	EXPECT_TRUE(message_arrives(owner));
}

TEST_F(contexts, cannot_ring_each_others_receive_doorbell)
{
	struct link *owner = &self->owner;
	uint64_t word = raw_write_recv_wqe(&owner->raw, whole(&owner->raw_buffer));
	struct ibv_sge sge = whole(&owner->ordinary_buffer);
	struct ibv_send_wr wr = make_wr(IBV_WR_SEND, &sge, NULL, 0);
	uint64_t received;

	ring_every_doorbell(&self->other, word);
	buffer_fill(&owner->ordinary_buffer, 0, LENGTH, 2);
	received = port_traffic().rx_packets;
	post_send(&owner->ordinary, &wr);
	/* Wait for the send and for its answer, which must be an RNR NAK. */
	AWAIT(port_traffic().rx_packets >= received + 2);
	EXPECT_TRUE(raw_cq_empty(&owner->raw));
	EXPECT_TRUE(buffer_untouched(&owner->raw_buffer));

	raw_ring(&owner->raw, RAW_RECEIVE, word);
	EXPECT_EQ(0, raw_completion(&owner->raw));
	EXPECT_TRUE(buffer_holds(&owner->raw_buffer, 0, LENGTH, 2));
}

TEST_F(contexts, cannot_arm_each_others_cq)
{
	struct link *owner = &self->owner;
	uint64_t word = raw_arm_value(&owner->raw);

	/*
	 * If the CQ has a CQE beyond the doorbell's consumer index, arming causes an event
	 * at once.
	 */
	ASSERT_TRUE(raw_send_works(owner));
	owner->raw.db_records[RAW_COMPLETION] = word;
	ring_every_doorbell(&self->other, word);
	EXPECT_FALSE(is_readable(owner->raw.channel));

	raw_write_doorbell(&owner->raw, RAW_COMPLETION, word);
	EXPECT_TRUE(await_readable(owner->raw.channel));
}

TEST_F(contexts, can_map_only_their_own_doorbell_pages)
{
	const struct raw *raw = &self->owner.raw;
	int mappable = 0;

	for (off_t offset = 0; offset < 1024 * PAGE; offset += PAGE)
		mappable += mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, raw->fd, offset) != MAP_FAILED;
	EXPECT_EQ(RAW_DOORBELLS, mappable);
	EXPECT_EQ(MAP_FAILED, mmap(NULL, 2 * PAGE, PROT_WRITE, MAP_SHARED, raw->fd, raw->context.sdb));
}

TEST_F(contexts, are_not_harmed_by_each_others_malformed_wqes)
{
	struct raw *raw = &self->other.raw;
	uint64_t word = raw_write_wqe(raw, RAW_OP_UNKNOWN, 0xff, &(uint64_t){}, sizeof(uint64_t));

	raw_ring(raw, RAW_SEND, word);
	EXPECT_EQ(RAW_BAD_WQE, raw_completion(raw));
	/* These producer indices are far beyond the ends of the queues. */
	raw_ring(raw, RAW_SEND, word ^ 0x7fff);
	raw_ring(raw, RAW_RECEIVE, word ^ 0x7fff);

	EXPECT_TRUE(raw_send_works(&self->owner));
}

TEST_F(contexts, cannot_use_each_others_keys)
{
	struct buffer *theirs = &self->owner.ordinary_buffer, *own = &self->other.ordinary_buffer;
	struct endpoint *attacker = &self->other.ordinary;

	endpoint_loop_back(attacker);
	ASSERT_STATUS(IBV_WC_SUCCESS, transfer(attacker, IBV_WR_RDMA_WRITE, own, own, LENGTH));

	buffer_fill(own, 0, LENGTH, 3);
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR,
		      transfer(attacker, IBV_WR_RDMA_WRITE, own, theirs, LENGTH));
	endpoint_loop_back(attacker);
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR,
		      transfer(attacker, IBV_WR_RDMA_READ, own, theirs, LENGTH));
	endpoint_loop_back(attacker);
	ASSERT_STATUS(BAD_LOCAL_BUFFER, transfer(attacker, IBV_WR_RDMA_WRITE, theirs, own, LENGTH));
	endpoint_loop_back(attacker);
	ASSERT_STATUS(BAD_LOCAL_BUFFER, transfer(attacker, IBV_WR_RDMA_READ, theirs, own, LENGTH));

	EXPECT_TRUE(buffer_holds(own, 0, LENGTH, 3));
	EXPECT_TRUE(buffer_untouched(theirs));
	EXPECT_TRUE(raw_send_works(&self->owner));
}

TEST_F(contexts, cannot_use_each_others_address_handles)
{
	struct endpoint *owner = &self->owner.ordinary, *attacker = &self->other.ordinary;
	struct ibv_sge sge = whole(&self->other.ordinary_buffer);
	struct ibv_ah_attr ah_attr = endpoint_ah_attr(owner, &owner->address);
	struct ibv_send_wr wr;

	endpoint_create_qp(attacker, IBV_QPT_UD);
	endpoint_connect(attacker, &attacker->address);
	wr = make_ud_wr(attacker, &sge, &attacker->address);
	ASSERT_STATUS(IBV_WC_SUCCESS, post_and_wait(attacker, wr));

	wr.wr.ud.ah = ibv_create_ah(owner->pd, &ah_attr);
	ASSERT_NE(NULL, wr.wr.ud.ah);
	/* This gets the foreign AH past the provider's check. */
	wr.wr.ud.ah->context = attacker->context;
	ASSERT_STATUS(IBV_WC_LOC_QP_OP_ERR, post_and_wait(attacker, wr));
}

/*
 * Returns true if most differences between consecutive @numbers are distinct, unlike a
 * counter's.
 */
static bool are_scattered(const uint32_t *numbers, size_t count)
{
	size_t distinct = 0;

	for (size_t i = 1; i < count; i++) {
		size_t j = 1;

		while (numbers[j] - numbers[j - 1] != numbers[i] - numbers[i - 1])
			j++;
		distinct += j == i;
	}
	return distinct > count / 2;
}

TEST_F(contexts, cannot_predict_each_others_keys_or_queue_pair_numbers)
{
	enum { COUNT = 32 };
	struct endpoint *local = &self->other.ordinary;
	uint32_t qpns[COUNT], indices[COUNT], tags[COUNT];

	for (int i = 0; i < COUNT; i++) {
		struct buffer region = buffer_new(local->pd, LENGTH, 0, ACCESS_ALL);

		endpoint_create_qp(local, IBV_QPT_RC);
		qpns[i] = local->qp->qp_num;
		indices[i] = region.rkey >> 8;
		tags[i] = region.rkey & 0xff;
		buffer_free(&region);
	}
	EXPECT_TRUE(are_scattered(qpns, COUNT));
	EXPECT_TRUE(are_scattered(indices, COUNT));
	EXPECT_TRUE(are_scattered(tags, COUNT));
}

/* The intruder knows the victim's QPN and its next PSN. */
TEST_F(contexts, cannot_send_on_each_others_connection)
{
	struct endpoint *intruder = &self->other.ordinary;
	struct link *owner = &self->owner;
	uint64_t word = queue_message(owner);
	struct ibv_sge sge = whole(&self->other.ordinary_buffer);

	endpoint_create_qp(intruder, IBV_QPT_RC);
	intruder->address.psn = 0;
	intruder->settings.timeout = 8;
	endpoint_connect(intruder, &owner->ordinary.address);
	buffer_fill(&self->other.ordinary_buffer, 0, LENGTH, 3);
	ASSERT_STATUS(IBV_WC_RETRY_EXC_ERR,
		      post_and_wait(intruder, make_wr(IBV_WR_SEND, &sge, NULL, 0)));
	EXPECT_TRUE(buffer_untouched(&owner->ordinary_buffer));

	raw_ring(&owner->raw, RAW_SEND, word);
	EXPECT_TRUE(message_arrives(owner));
}

/*
 * Fills all memory that @raw shares with the adapter with random bytes, and rings random
 * doorbells, some of which name @victim's queues.
 */
static void corrupt_queues(struct raw *raw, const struct raw *victim, uint64_t seed)
{
	const uint64_t numbers[] = { raw->qpn, raw->cqn, victim->qpn, victim->cqn };
	uint64_t noise[RAW_QUEUE_SIZE / sizeof(uint64_t)];

	pattern_store(raw->sq, RAW_QUEUE_SIZE, seed, 0);
	pattern_store(raw->rq, RAW_QUEUE_SIZE, seed, RAW_QUEUE_SIZE);
	pattern_store(raw->cq, RAW_QUEUE_SIZE, seed, 2 * RAW_QUEUE_SIZE);
	pattern_store((uint8_t *)noise, RAW_QUEUE_SIZE, seed, 3 * RAW_QUEUE_SIZE);
	raw_ring(raw, RAW_SEND, (uint64_t)raw->qpn << 32 | RAW_DEPTH);

	for (size_t i = 0; i < ARRAY_SIZE(noise); i++) {
		/*
		 * Most values have a real queue number, and an index that is small enough
		 * to be valid.
		 */
		uint64_t word = i % 5 ? numbers[i % 4] << 32 | (noise[i] & 0xff00001f) : noise[i];

		raw->db_records[i % RAW_DOORBELLS] = word;
		raw->doorbells[i % RAW_DOORBELLS][i] = word;
	}
}

TEST_F(contexts, are_not_harmed_by_each_others_corrupted_queues)
{
	struct link *owner = &self->owner;

	for (uint64_t seed = 1; seed <= 4; seed++) {
		uint64_t word = queue_message(owner);
		struct link attacker;

		link_open(&attacker);
		corrupt_queues(&attacker.raw, &owner->raw, seed);
		/*
		 * The adapter handles doorbells in order, so it has handled the random ones
		 * after this send.
		 */
		ASSERT_TRUE(raw_send_works(&self->other));
		EXPECT_TRUE(raw_cq_empty(&owner->raw));
		EXPECT_FALSE(is_readable(owner->raw.channel));

		raw_ring(&owner->raw, RAW_SEND, word);
		EXPECT_TRUE(message_arrives(owner));
	}
}
