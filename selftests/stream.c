// SPDX-License-Identifier: GPL-2.0 OR MIT
/* An iWARP stream that the adapter has offloaded, with a plain TCP socket at its other end. */
#include "harness.h"
#include "leak_check.h"
#include "mpa.h"

#define LENGTH 101

/* Terminate causes from RFC 5040 section 7.2, RFC 5041 section 7.2 and RFC 5044 section 8. */
#define INVALID_STAG 0x1100
#define OUT_OF_BOUNDS 0x1101
#define NO_BUFFER 0x1202
#define BAD_CRC 0x2002

FIXTURE(stream) {
	struct leak_check leak_check;
	struct endpoint local;
	struct peer peer;
	struct buffer sink;
	uint8_t payload[LENGTH];
};

/* @active is true if the adapter initiates the connection. */
FIXTURE_VARIANT(stream) { bool active; };
FIXTURE_VARIANT_ADD(stream, active) { true };
FIXTURE_VARIANT_ADD(stream, passive) { false };

static void send_fpdu(struct peer *peer, struct bytes fpdu)
{
	tcp_send(peer, fpdu.data, fpdu.length);
}

/* Connects with CRC, and completes the ready-to-receive exchange of peer-to-peer mode. */
FIXTURE_SETUP(stream)
{
	struct mpa frame = {
		REQUEST_KEY, MPA_ENHANCED | MPA_CRC, 2, MPA_PEER_TO_PEER | 1, MPA_WRITE_FIRST | 1,
		.text = "",
	};
	struct endpoint *local = &self->local;
	struct peer *peer = &self->peer;

	REQUIRE_STANDARD();
	BEGIN_LEAK_CHECK();
	endpoint_create_qp(local, IBV_QPT_RC);
	if (variant->active) {
		struct address remote = tcp_listen(peer);

		cm_connect(local, &remote, NULL);
		tcp_accept(peer);
		mpa_receive(peer);
		strcpy(frame.key, REPLY_KEY);
		mpa_send(peer, frame);
		/* The adapter repeats its zero-length write if the peer stays silent. */
		for (int i = 0; i < 2; i++) {
			ASSERT_EQ(RDMAP_WRITE, fpdu_receive(peer, true).data[3] & 0xf);
		}
	} else {
		cm_listen(local);
		tcp_connect(peer, &local->address);
		mpa_send(peer, frame);
		cm_expect(local, RDMA_CM_EVENT_CONNECT_REQUEST);
		ASSERT_EQ(0, cm_accept(local, NULL));
		mpa_receive(peer);
		send_fpdu(peer, fpdu_write(&(struct buffer){}, "", 0, true));
	}
	cm_expect(local, RDMA_CM_EVENT_ESTABLISHED);
	self->sink = buffer_new(local->pd, LENGTH, 3, ACCESS_ALL);
	pattern_store(self->payload, LENGTH, 1, 0);
}

FIXTURE_TEARDOWN(stream)
{
	END_LEAK_CHECK();
}

#define POST_RECV() post_recv(&self->local, buffer_sge(&self->sink, 0, LENGTH), 0)

TEST_F(stream, carries_a_send_and_a_write_exactly_as_the_rfcs_say)
{
	struct buffer target = buffer_alias(0x1122334455667788, 0x99aabbcc);
	struct bytes send = fpdu_send(1, self->payload, LENGTH, true), seen;
	struct bytes write = fpdu_write(&target, self->payload, LENGTH, true);

	buffer_fill(&self->sink, 0, LENGTH, 1);
	ASSERT_STATUS(IBV_WC_SUCCESS, transfer(&self->local, IBV_WR_SEND, &self->sink, NULL, LENGTH));
	ASSERT_STATUS(IBV_WC_SUCCESS,
		      transfer(&self->local, IBV_WR_RDMA_WRITE, &self->sink, &target, LENGTH));
	seen = fpdu_receive(&self->peer, true);
	EXPECT_EQ(0, memcmp(send.data, seen.data, send.length));
	seen = fpdu_receive(&self->peer, true);
	EXPECT_EQ(0, memcmp(write.data, seen.data, write.length));
}

TEST_F(stream, takes_messages_a_byte_at_a_time)
{
	const struct bytes fpdus[] = {
		fpdu_write(&self->sink, self->payload, LENGTH, true), fpdu_send(1, "", 0, true),
	};

	POST_RECV();
	for (size_t i = 0; i < ARRAY_SIZE(fpdus); i++)
		for (size_t at = 0; at < fpdus[i].length; at++)
			tcp_send(&self->peer, fpdus[i].data + at, 1);
	ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->local.cq).status);
	EXPECT_TRUE(buffer_holds(&self->sink, 0, LENGTH, 1));
}

/* Sends @fpdu, and returns the cause in the Terminate that answers it. */
static int terminates(FIXTURE_DATA(stream) *self, struct bytes fpdu)
{
	send_fpdu(&self->peer, fpdu);
	fpdu = fpdu_receive(&self->peer, true);
	CHECK(!tcp_await_close(&self->peer));
	cm_expect(&self->local, RDMA_CM_EVENT_DISCONNECTED);
	CHECK(endpoint_state(&self->local) == IBV_QPS_ERR);
	CHECK(buffer_untouched(&self->sink));
	return fpdu_terminate_cause(&fpdu);
}

TEST_F(stream, terminates_on_a_bad_crc_and_places_nothing)
{
	struct bytes fpdu = fpdu_write(&self->sink, self->payload, LENGTH, true);
	uint64_t errors = port_counter("crc_errors");

	fpdu.data[fpdu.length / 2] ^= 1;
	EXPECT_EQ(BAD_CRC, terminates(self, fpdu));
	EXPECT_EQ(errors + 1, port_counter("crc_errors"));
}

TEST_F(stream, terminates_on_garbage)
{
	struct bytes garbage = { .length = 200 };

	pattern_store(garbage.data, garbage.length, 2, 0);
	/* The length must be short, or the adapter would wait for the rest of the FPDU. */
	garbage.data[0] = 0;
	garbage.data[1] = 100;
	POST_RECV();
	EXPECT_LE(0, terminates(self, garbage));
	ASSERT_STATUS(IBV_WC_WR_FLUSH_ERR, await_completion(self->local.cq).status);
}

TEST_F(stream, terminates_on_a_wrong_key)
{
	struct buffer wrong = buffer_alias((uintptr_t)self->sink.data, self->sink.rkey ^ 1);
	int cause = terminates(self, fpdu_write(&wrong, self->payload, LENGTH, true));

	EXPECT_EQ(INVALID_STAG, cause);
	EXPECT_TRUE(async_event_is(self->local.context, IBV_EVENT_QP_ACCESS_ERR, self->local.qp));
}

TEST_F(stream, terminates_on_a_write_beyond_the_mr)
{
	struct buffer beyond = buffer_alias((uintptr_t)self->sink.data + 1, self->sink.rkey);

	EXPECT_EQ(OUT_OF_BOUNDS, terminates(self, fpdu_write(&beyond, self->payload, LENGTH, true)));
}

TEST_F(stream, terminates_when_a_send_never_gets_a_receive)
{
	EXPECT_EQ(NO_BUFFER, terminates(self, fpdu_send(1, self->payload, LENGTH, true)));
}

TEST_F(stream, delivers_what_came_before_a_fin)
{
	POST_RECV();
	POST_RECV();
	send_fpdu(&self->peer, fpdu_send(1, self->payload, LENGTH, true));
	tcp_close(&self->peer, BY_FIN);
	cm_expect(&self->local, RDMA_CM_EVENT_DISCONNECTED);
	ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->local.cq).status);
	ASSERT_STATUS(IBV_WC_WR_FLUSH_ERR, await_completion(self->local.cq).status);
	EXPECT_TRUE(buffer_holds(&self->sink, 0, LENGTH, 1));
}

TEST_F(stream, ends_on_a_fin_in_mid_message)
{
	struct bytes fpdu = fpdu_send(1, self->payload, LENGTH, true);

	POST_RECV();
	tcp_send(&self->peer, fpdu.data, fpdu.length - 1);
	tcp_close(&self->peer, BY_FIN);
	cm_expect(&self->local, RDMA_CM_EVENT_DISCONNECTED);
	ASSERT_STATUS(IBV_WC_WR_FLUSH_ERR, await_completion(self->local.cq).status);
	EXPECT_TRUE(buffer_untouched(&self->sink));
}

TEST_F(stream, ends_on_a_reset)
{
	POST_RECV();
	tcp_close(&self->peer, BY_RST);
	cm_expect(&self->local, RDMA_CM_EVENT_DISCONNECTED);
	ASSERT_STATUS(IBV_WC_WR_FLUSH_ERR, await_completion(self->local.cq).status);
}

TEST_F(stream, ends_after_its_data_when_the_application_disconnects)
{
	ASSERT_STATUS(IBV_WC_SUCCESS, transfer(&self->local, IBV_WR_SEND, &self->sink, NULL, LENGTH));
	ASSERT_EQ(0, rdma_disconnect(self->local.id));
	EXPECT_EQ(fpdu_send(1, self->payload, LENGTH, true).length, tcp_await_close(&self->peer));
	cm_expect(&self->local, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(stream, ends_when_the_peer_falls_silent)
{
	tcp_drop_input(&self->peer);
	ASSERT_STATUS(IBV_WC_RETRY_EXC_ERR,
		      transfer(&self->local, IBV_WR_SEND, &self->sink, NULL, LENGTH));
	cm_expect(&self->local, RDMA_CM_EVENT_DISCONNECTED);
	tcp_close(&self->peer, BY_RST);
}
