// SPDX-License-Identifier: GPL-2.0 OR MIT
/* An MR, a process or the driver goes away in the middle of a transfer. */
#include <pthread.h>

#include "cm.h"
#include "harness.h"

#define LENGTH (4 * MIB)

/* This differs from GUARD and from the first byte of the pattern for seed 1. */
#define STAMP 0x3c

static void await_first_byte(const struct buffer *sink)
{
	double until = deadline();

	while (*(volatile uint8_t *)sink->data == GUARD)
		CHECK(!expired(until));
}

/*
 * Marks the last byte of each page. That is much faster than a wipe, so it misses fewer
 * late writes.
 */
static void stamp(const struct buffer *sink)
{
	for (size_t offset = sink->length; offset; offset -= PAGE)
		sink->data[offset - 1] = STAMP;
}

static bool stamps_intact(const struct buffer *sink)
{
	for (size_t offset = sink->length; offset; offset -= PAGE)
		if (sink->data[offset - 1] != STAMP)
			return false;
	return true;
}

/* Makes the peer write all of @sink repeatedly, and returns once bytes arrive. */
static void receive_stream(struct peer *peer, const struct buffer *sink)
{
	struct buffer source = peer_buffer(peer, sink->length, 0, 0);
	struct ibv_sge sge = buffer_sge(&source, 0, source.length);

	peer_fill(peer, &source, 0, source.length, 1);
	peer_begin_stream(peer, make_wr(IBV_WR_RDMA_WRITE, &sge, sink, 0));
	await_first_byte(sink);
}

/* A thread that repeatedly reads all of one of the peer's buffers. */
struct reader {
	struct endpoint *local;
	struct ibv_sge sge;
	struct buffer source;
	pthread_t thread;
	enum ibv_wc_status status;
};

static void *keep_reading(void *argument)
{
	struct reader *reader = argument;

	reader->status = stream(reader->local,
				make_wr(IBV_WR_RDMA_READ, &reader->sge, &reader->source, 0));
	return NULL;
}

static void start_reading(struct reader *reader, struct endpoint *local, struct peer *peer,
			  const struct buffer *sink)
{
	reader->local = local;
	reader->sge = buffer_sge(sink, 0, sink->length);
	reader->source = peer_buffer(peer, sink->length, 0, ACCESS_ALL);
	peer_fill(peer, &reader->source, 0, sink->length, 1);
	CHECK(!pthread_create(&reader->thread, NULL, keep_reading, reader));
	await_first_byte(sink);
}

static enum ibv_wc_status finish_reading(struct reader *reader)
{
	CHECK(!pthread_join(reader->thread, NULL));
	return reader->status;
}

CONNECTED_FIXTURE(deregistration)

/*
 * Short messages test the WQEs that follow the deregistration, and long ones a message in
 * progress.
 */
#define FOR_EACH_LENGTH(length) for (size_t length = 16 * KIB; length <= 16 * MIB; length *= 4)

TEST_F(deregistration, stops_incoming_writes_before_it_returns)
{
	FOR_EACH_LENGTH(length) {
		struct buffer sink = buffer_new(self->local.pd, length, 0, ACCESS_ALL);

		peer_pair(&self->peer, &self->local, IBV_QPT_RC);
		receive_stream(&self->peer, &sink);
		buffer_deregister(&sink);
		stamp(&sink);
		ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR, peer_end_stream(&self->peer));
		ASSERT_TRUE(stamps_intact(&sink));
	}
}

TEST_F(deregistration, stops_read_responses_before_it_returns)
{
	FOR_EACH_LENGTH(length) {
		struct buffer sink = buffer_new(self->local.pd, length, 0, ACCESS_ALL);
		struct reader reader;

		peer_pair(&self->peer, &self->local, IBV_QPT_RC);
		start_reading(&reader, &self->local, &self->peer, &sink);
		buffer_deregister(&sink);
		stamp(&sink);
		ASSERT_STATUS(BAD_LOCAL_BUFFER, finish_reading(&reader));
		ASSERT_TRUE(stamps_intact(&sink));
	}
}

FIXTURE(removal) {
	struct usage idle;
	struct endpoint local;
	struct peer peer;
	struct buffer sink;
};

FIXTURE_SETUP(removal)
{
	self->peer = peer_start(ONE_GUEST);
	if (is_iwarp())
		cm_open_devices();
	self->idle = usage_snapshot();
	endpoint_open(&self->local);
	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	self->sink = buffer_new(self->local.pd, LENGTH, 0, ACCESS_ALL);
}

/* Every test ends by checking that nothing has leaked, and that the device still works. */
FIXTURE_TEARDOWN(removal)
{
	ibv_close_device(self->local.context);
	endpoint_close_cm(&self->local);
	EXPECT_EQ(0, own_pinned_pages());

	endpoint_open(&self->local);
	endpoint_loop_back(&self->local);
	EXPECT_TRUE(loopback_write_works(&self->local, MIB));
	endpoint_close(&self->local);
	EXPECT_TRUE(usage_equals(&self->idle));
}

TEST_F(removal, of_a_writer_by_sigkill_leaves_nothing)
{
	receive_stream(&self->peer, &self->sink);
	if (has_kernel_driver())
		ASSERT_GE(pinned_pages(), self->idle.pinned_pages + 2 * LENGTH / PAGE);
	peer_kill(&self->peer);

	stamp(&self->sink);
	EXPECT_EQ(self->idle.pinned_pages + own_pinned_pages(), pinned_pages());
	EXPECT_TRUE(stamps_intact(&self->sink));
}

TEST_F(removal, of_a_responder_by_sigkill_leaves_nothing)
{
	enum ibv_wc_status status;
	struct reader reader;

	start_reading(&reader, &self->local, &self->peer, &self->sink);
	peer_kill(&self->peer);
	EXPECT_EQ(self->idle.pinned_pages + own_pinned_pages(), pinned_pages());

	/*
	 * A read may arrive after the peer's MR was destroyed, or after its QP was
	 * destroyed too.
	 */
	status = finish_reading(&reader);
	EXPECT_TRUE(status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_RETRY_EXC_ERR ||
		    (is_iwarp() && status == IBV_WC_WR_FLUSH_ERR))
		TH_LOG("%s", ibv_wc_status_str(status));
}

TEST_F(removal, of_the_module_leaves_nothing_and_it_loads_again)
{
	struct ibv_port_attr port;

	REQUIRE("DRIVER", "ferrule");
	receive_stream(&self->peer, &self->sink);
	shell("rmmod ferrule");
	stamp(&self->sink);

	/* Both processes still have their contexts open. */
	EXPECT_EQ(0, own_pinned_pages());
	EXPECT_EQ(self->idle.pinned_pages, pinned_pages());
	EXPECT_EQ(-1, access("/sys/module/ferrule", F_OK));
	EXPECT_EQ(-1, access(self->local.context->device->ibdev_path, F_OK));
	EXPECT_NE(0, ibv_query_port(self->local.context, PORT, &port));
	/* Ringing a doorbell that has been unmapped must not kill the process. */
	post_recv(&self->local, buffer_sge(&self->sink, 0, LENGTH), 0);
	peer_kill(&self->peer);

	shell("modprobe ferrule");
	EXPECT_TRUE(stamps_intact(&self->sink));
}
