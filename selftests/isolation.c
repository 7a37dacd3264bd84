// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A process reaches neither the kernel's memory nor another context's objects.
 *
 * The kernel test module plays the victim: it maps a page for DMA and says at
 * which address, and what the DMA lkey is. So these requests are refused for
 * who makes them, and not for being nonsense.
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

/* A raw context whose queue pair is connected to an ordinary one. */
struct link {
	struct raw raw;
	struct buffer raw_buffer;
	struct endpoint plain;
	struct buffer plain_buffer;
};

static void link_open(struct link *link)
{
	struct address address;

	raw_open(&link->raw);
	link->raw_buffer = buffer_map(LENGTH, 0);
	raw_register(&link->raw, &link->raw_buffer, ACCESS_ALL);

	endpoint_open(&link->plain);
	endpoint_create_qp(&link->plain, IBV_QPT_RC);
	link->plain_buffer = buffer_new(link->plain.pd, LENGTH, 0, ACCESS_ALL);

	address = (struct address){ .gid = link->plain.address.gid, .qpn = link->raw.qpn };
	endpoint_connect(&link->plain, &address);
	raw_connect(&link->raw, &link->plain, &link->plain.address);
}

static struct ibv_sge whole(const struct buffer *buffer)
{
	return buffer_sge(buffer, 0, buffer->length);
}

/* Prepares a send from the raw end, and returns its doorbell word. */
static uint64_t queue_message(struct link *link)
{
	buffer_fill(&link->raw_buffer, 0, LENGTH, 1);
	buffer_wipe(&link->plain_buffer);
	post_recv(&link->plain, whole(&link->plain_buffer), 0);
	return raw_queue_send(&link->raw, whole(&link->raw_buffer));
}

static bool message_arrives(struct link *link)
{
	return raw_completion(&link->raw) == 0 &&
	       await_completion(link->plain.cq).status == IBV_WC_SUCCESS &&
	       buffer_holds(&link->plain_buffer, 0, LENGTH, 1);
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

	/* The control: hand-made entries and doorbells work when they are legitimate. */
	ASSERT_TRUE(raw_send_works(&self->link));
	buffer_wipe(&self->link.plain_buffer);
}

FIXTURE_TEARDOWN(kernel_memory)
{
	EXPECT_TRUE(kernel_page().intact);
	shell("rmmod ferrule_selftest");
}

TEST_F(kernel_memory, cannot_be_sent_with_the_dma_lkey)
{
	struct link *link = &self->link;

	post_recv(&link->plain, whole(&link->plain_buffer), 0);
	raw_ring(&link->raw, RAW_SEND, raw_queue_send(&link->raw, self->page));
	EXPECT_NE(0, raw_completion(&link->raw));
	EXPECT_TRUE(buffer_untouched(&link->plain_buffer));
}

TEST_F(kernel_memory, cannot_be_received_into_with_the_dma_lkey)
{
	struct link *link = &self->link;

	post_recv(&link->plain, self->page, 0);
	raw_ring(&link->raw, RAW_SEND, raw_queue_send(&link->raw, whole(&link->raw_buffer)));
	ASSERT_STATUS(BAD_LOCAL_BUFFER, await_completion(link->plain.cq).status);
}

TEST_F(kernel_memory, cannot_be_named_in_a_read_write_or_atomic)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	struct buffer page = { .data = (uint8_t *)self->page.addr, .rkey = self->page.lkey };
	struct buffer *own = &self->link.plain_buffer;
	struct endpoint *local = &self->link.plain;
	struct ibv_sge own_word = buffer_sge(own, 0, 8);

	self->page.length = 8;
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		endpoint_loop_back(local);
		ASSERT_STATUS(BAD_LOCAL_BUFFER,
			      perform(local, request(opcodes[i], &self->page, own, 0)));
		endpoint_loop_back(local);
		ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR,
			      perform(local, request(opcodes[i], &own_word, &page, 0)));
		ASSERT_TRUE(buffer_untouched(own));
	}
}

/* Tries to point the process's own region at the kernel's page. */
TEST_F(kernel_memory, cannot_be_mapped_by_fast_registration)
{
	enum { EVERY_RIGHT = 0x1f << 1, ONE_PAGE = 1 << 12 };
	struct link *link = &self->link;
	struct {
		uint64_t address;
		uint32_t length, key, attributes, reserved;
		uint64_t page;
	} body = {
		.address = (uintptr_t)link->raw_buffer.data,
		.length = LENGTH,
		.key = link->raw_buffer.lkey,
		.attributes = EVERY_RIGHT | ONE_PAGE,
		.page = self->page.addr,
	};

	post_recv(&link->plain, whole(&link->plain_buffer), 0);
	raw_queue_entry(&link->raw, RAW_OP_REG_MR, 0, &body, sizeof(body));
	raw_ring(&link->raw, RAW_SEND, raw_queue_send(&link->raw, whole(&link->raw_buffer)));

	/* Refused as an entry that this queue pair may not post, whatever its key. */
	EXPECT_EQ(RAW_BAD_ENTRY, raw_completion(&link->raw));
	EXPECT_EQ(RAW_FLUSHED, raw_completion(&link->raw));
	EXPECT_TRUE(buffer_untouched(&link->plain_buffer));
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
 * Rings @word on each of @link's pages. The adapter takes doorbells in order,
 * so it has dealt with those once @link's own next message has given an event.
 */
static void knock_everywhere(struct link *link, uint64_t word)
{
	for (int page = 0; page < RAW_DOORBELLS; page++)
		raw_knock(&link->raw, page, word);

	raw_ring(&link->raw, RAW_COMPLETION, raw_arming(&link->raw));
	CHECK(raw_send_works(link));
	CHECK(input_arrives(link->raw.channel));
}

TEST_F(contexts, cannot_ring_each_others_send_doorbell)
{
	struct link *owner = &self->owner;
	uint64_t word = queue_message(owner);

	owner->raw.records[RAW_SEND] = word;
	knock_everywhere(&self->other, word);
	EXPECT_TRUE(raw_cq_empty(&owner->raw));
	EXPECT_TRUE(buffer_untouched(&owner->plain_buffer));

	raw_knock(&owner->raw, RAW_SEND, word);
	EXPECT_TRUE(message_arrives(owner));
}

TEST_F(contexts, cannot_ring_each_others_receive_doorbell)
{
	struct link *owner = &self->owner;
	uint64_t word = raw_queue_receive(&owner->raw, whole(&owner->raw_buffer));
	struct ibv_sge sge = whole(&owner->plain_buffer);
	struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, NULL, 0);
	uint64_t heard;

	knock_everywhere(&self->other, word);
	buffer_fill(&owner->plain_buffer, 0, LENGTH, 2);
	heard = port_traffic().rx_packets;
	post_send(&owner->plain, &wr);
	/* The message and its answer, which must be "not ready". */
	AWAIT(port_traffic().rx_packets >= heard + 2);
	EXPECT_TRUE(raw_cq_empty(&owner->raw));
	EXPECT_TRUE(buffer_untouched(&owner->raw_buffer));

	raw_ring(&owner->raw, RAW_RECEIVE, word);
	EXPECT_EQ(0, raw_completion(&owner->raw));
	EXPECT_TRUE(buffer_holds(&owner->raw_buffer, 0, LENGTH, 2));
}

TEST_F(contexts, cannot_arm_each_others_cq)
{
	struct link *owner = &self->owner;
	uint64_t word = raw_arming(&owner->raw);

	/* With a completion after the word's index, arming gives an event at once. */
	ASSERT_TRUE(raw_send_works(owner));
	owner->raw.records[RAW_COMPLETION] = word;
	knock_everywhere(&self->other, word);
	EXPECT_FALSE(has_input(owner->raw.channel));

	raw_knock(&owner->raw, RAW_COMPLETION, word);
	EXPECT_TRUE(input_arrives(owner->raw.channel));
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

TEST_F(contexts, are_not_harmed_by_each_others_malformed_entries)
{
	struct raw *raw = &self->other.raw;
	uint64_t word = raw_queue_entry(raw, RAW_OP_UNKNOWN, 0xff, &(uint64_t){}, sizeof(uint64_t));

	raw_ring(raw, RAW_SEND, word);
	EXPECT_EQ(RAW_BAD_ENTRY, raw_completion(raw));
	/* Indices far beyond the queues' ends. */
	raw_ring(raw, RAW_SEND, word ^ 0x7fff);
	raw_ring(raw, RAW_RECEIVE, word ^ 0x7fff);

	EXPECT_TRUE(raw_send_works(&self->owner));
}

TEST_F(contexts, cannot_use_each_others_keys)
{
	struct buffer *theirs = &self->owner.plain_buffer, *own = &self->other.plain_buffer;
	struct endpoint *thief = &self->other.plain;

	endpoint_loop_back(thief);
	ASSERT_STATUS(IBV_WC_SUCCESS, transfer(thief, IBV_WR_RDMA_WRITE, own, own, LENGTH));

	buffer_fill(own, 0, LENGTH, 3);
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR, transfer(thief, IBV_WR_RDMA_WRITE, own, theirs, LENGTH));
	endpoint_loop_back(thief);
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR, transfer(thief, IBV_WR_RDMA_READ, own, theirs, LENGTH));
	endpoint_loop_back(thief);
	ASSERT_STATUS(BAD_LOCAL_BUFFER, transfer(thief, IBV_WR_RDMA_WRITE, theirs, own, LENGTH));
	endpoint_loop_back(thief);
	ASSERT_STATUS(BAD_LOCAL_BUFFER, transfer(thief, IBV_WR_RDMA_READ, theirs, own, LENGTH));

	EXPECT_TRUE(buffer_holds(own, 0, LENGTH, 3));
	EXPECT_TRUE(buffer_untouched(theirs));
	EXPECT_TRUE(raw_send_works(&self->owner));
}

TEST_F(contexts, cannot_use_each_others_address_handles)
{
	struct endpoint *owner = &self->owner.plain, *thief = &self->other.plain;
	struct ibv_sge sge = whole(&self->other.plain_buffer);
	struct ibv_ah_attr route = endpoint_route(owner, &owner->address);
	struct ibv_send_wr wr;

	endpoint_create_qp(thief, IBV_QPT_UD);
	endpoint_connect(thief, &thief->address);
	wr = datagram_to(thief, &sge, &thief->address);
	ASSERT_STATUS(IBV_WC_SUCCESS, perform(thief, wr));

	wr.wr.ud.ah = ibv_create_ah(owner->pd, &route);
	ASSERT_NE(NULL, wr.wr.ud.ah);
	/* Gets the handle's number past the provider's check. */
	wr.wr.ud.ah->context = thief->context;
	ASSERT_STATUS(IBV_WC_LOC_QP_OP_ERR, perform(thief, wr));
}

/* Whether the steps from each of @numbers to the next are mostly different, unlike a counter's. */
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
	struct endpoint *local = &self->other.plain;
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

/* The intruder knows the connection's number and its next PSN. */
TEST_F(contexts, cannot_speak_on_each_others_connection)
{
	struct endpoint *intruder = &self->other.plain;
	struct link *owner = &self->owner;
	uint64_t word = queue_message(owner);
	struct ibv_sge sge = whole(&self->other.plain_buffer);

	endpoint_create_qp(intruder, IBV_QPT_RC);
	intruder->address.psn = 0;
	intruder->settings.timeout = 8;
	endpoint_connect(intruder, &owner->plain.address);
	buffer_fill(&self->other.plain_buffer, 0, LENGTH, 3);
	ASSERT_STATUS(IBV_WC_RETRY_EXC_ERR, perform(intruder, request(IBV_WR_SEND, &sge, NULL, 0)));
	EXPECT_TRUE(buffer_untouched(&owner->plain_buffer));

	raw_ring(&owner->raw, RAW_SEND, word);
	EXPECT_TRUE(message_arrives(owner));
}

/* Puts noise in all that @raw shares with the adapter. Its doorbells also name @victim's queues. */
static void scribble(struct raw *raw, const struct raw *victim, uint64_t seed)
{
	const uint64_t numbers[] = { raw->qpn, raw->cqn, victim->qpn, victim->cqn };
	uint64_t noise[RAW_QUEUE / sizeof(uint64_t)];

	pattern_store(raw->sq, RAW_QUEUE, seed, 0);
	pattern_store(raw->rq, RAW_QUEUE, seed, RAW_QUEUE);
	pattern_store(raw->cq, RAW_QUEUE, seed, 2 * RAW_QUEUE);
	pattern_store((uint8_t *)noise, RAW_QUEUE, seed, 3 * RAW_QUEUE);
	raw_ring(raw, RAW_SEND, (uint64_t)raw->qpn << 32 | RAW_DEPTH);

	for (size_t i = 0; i < ARRAY_SIZE(noise); i++) {
		/* Most keep a real number, and an index that is near enough to count. */
		uint64_t word = i % 5 ? numbers[i % 4] << 32 | (noise[i] & 0xff00001f) : noise[i];

		raw->records[i % RAW_DOORBELLS] = word;
		raw->doorbells[i % RAW_DOORBELLS][i] = word;
	}
}

TEST_F(contexts, are_not_harmed_by_each_others_scribbling)
{
	struct link *owner = &self->owner;

	for (uint64_t seed = 1; seed <= 4; seed++) {
		uint64_t word = queue_message(owner);
		struct link vandal;

		link_open(&vandal);
		scribble(&vandal.raw, &owner->raw, seed);
		/* The adapter takes doorbells in order. */
		ASSERT_TRUE(raw_send_works(&self->other));
		EXPECT_TRUE(raw_cq_empty(&owner->raw));
		EXPECT_FALSE(has_input(owner->raw.channel));

		raw_ring(&owner->raw, RAW_SEND, word);
		EXPECT_TRUE(message_arrives(owner));
	}
}
