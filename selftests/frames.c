// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Malformed and stray frames are counted and dropped. Each frame is the RDMA write that a
 * live connection expects next, except for one defect.
 */
#include <stddef.h>

#include "exchange.h"
#include "frame.h"
#include "harness.h"

#define BAD_CRC "crc_errors"
#define MALFORMED "malformed_frames"
#define STRAY "rx_disable_drop_cnt"

FIXTURE(frames) {
	struct endpoint local;
	struct peer peer;
	struct buffer sink;
	struct frame frame;
};

FIXTURE_SETUP(frames)
{
	struct address remote;

	REQUIRE_EXTENDED();
	OPEN_IN_TWO_GUESTS();
	remote = peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	self->sink = peer_buffer(&self->peer, FRAME_PAYLOAD, 0, ACCESS_ALL);
	self->frame = frame_make_write(&self->peer, &self->local, &remote, &self->sink);
}

FIXTURE_TEARDOWN(frames)
{
	endpoint_close(&self->local);
	peer_stop(&self->peer);
}

static uint64_t drops(struct peer *peer)
{
	return peer_counter(peer, BAD_CRC) + peer_counter(peer, MALFORMED) +
	       peer_counter(peer, STRAY);
}

static void expect_dropped(struct __test_metadata *_metadata, FIXTURE_DATA(frames) *self,
			   size_t length, const char *counter)
{
	uint64_t all = drops(&self->peer), these = peer_counter(&self->peer, counter);

	frame_send(&self->frame, length);
	AWAIT(drops(&self->peer) > all);
	EXPECT_EQ(all + 1, drops(&self->peer));
	EXPECT_EQ(these + 1, peer_counter(&self->peer, counter));
	EXPECT_TRUE(peer_untouched(&self->peer, &self->sink));
	EXPECT_TRUE(local_transfer_ok(&self->local, &self->peer, IBV_WR_RDMA_WRITE, 3 * PAGE));
}

TEST_F(frames, without_a_defect_is_carried_out)
{
	uint64_t dropped = drops(&self->peer), received = peer_traffic(&self->peer).rx_packets;

	frame_send(&self->frame, sizeof(self->frame));
	AWAIT(peer_traffic(&self->peer).rx_packets > received);
	EXPECT_TRUE(peer_holds(&self->peer, &self->sink, 0, FRAME_PAYLOAD, 1));
	EXPECT_EQ(dropped, drops(&self->peer));
}

TEST_F(frames, with_a_damaged_payload_is_dropped)
{
	self->frame.payload[9] ^= 4;
	expect_dropped(_metadata, self, sizeof(self->frame), BAD_CRC);
}

/* Defines a test for a frame that has @defect, but a correct ICRC. */
#define DROPPED(name, counter, length, defect)					\
	TEST_F(frames, name##_is_dropped)					\
	{									\
		struct frame *frame = &self->frame;				\
										\
		frame_resize(frame, length);					\
		defect;								\
		frame_update_checksums(frame, length);				\
		expect_dropped(_metadata, self, length, counter);		\
	}

#define WHOLE sizeof(struct frame)
#define UP_TO(field) (offsetof(struct frame, field) + ICRC_LENGTH)

DROPPED(that_ends_in_its_base_header, MALFORMED, UP_TO(bth.qpn), )
DROPPED(that_ends_in_its_rdma_header, MALFORMED, UP_TO(reth.rkey), )
DROPPED(shorter_than_its_ip_length, MALFORMED, WHOLE, frame->ip.tot_len = htobe16(1000))
DROPPED(shorter_than_its_udp_length, MALFORMED, WHOLE, frame->udp.len = htobe16(1000))
DROPPED(with_more_padding_than_payload, MALFORMED, UP_TO(payload), frame->bth.flags = 0x30)
DROPPED(with_a_reserved_opcode, MALFORMED, WHOLE, frame->bth.opcode = 0x1f)
DROPPED(of_another_transport_version, MALFORMED, WHOLE, frame->bth.flags = 1)

DROPPED(for_no_queue_pair, STRAY, WHOLE, frame->bth.qpn = htobe32(0xabcdef))
DROPPED(for_another_address, STRAY, WHOLE, frame->ip.daddr ^= htobe32(0x80))
DROPPED(from_another_address, STRAY, WHOLE, frame->ip.saddr ^= htobe32(0x80))
DROPPED(of_another_partition, STRAY, WHOLE, frame->bth.pkey = htobe16(0x8123))

/* Random transport headers with a correct ICRC may break the connection that they address. */
TEST_F(frames, with_random_headers_harm_no_other_connection)
{
	uint64_t dropped = drops(&self->peer);
	struct peer target = peer_start(TWO_GUESTS);
	struct endpoint other;

	endpoint_open(&other);
	srandom(1);
	for (int round = 0; round < 16; round++) {
		struct address remote = peer_pair(&target, &other, IBV_QPT_RC);

		for (int i = 0; i < 64; i++) {
			size_t length = UP_TO(reth) + random() % (WHOLE - UP_TO(reth) + 1);
			struct frame frame = self->frame;

			frame.bth.opcode = random() % (i % 2 ? 0x20 : 0x100);
			frame.bth.flags = random() & 0xf0;
			frame.bth.qpn = htobe32(remote.qpn);
			frame.bth.psn = htobe32(other.address.psn + random() % 3 - 1);
			frame.reth.length = htobe32(random() >> random() % 32);
			frame_resize(&frame, length);
			frame_update_checksums(&frame, length);
			frame_send(&frame, length);
		}
		ASSERT_TRUE(local_transfer_ok(&self->local, &self->peer, IBV_WR_SEND, 3 * PAGE));
	}
	EXPECT_GT(drops(&self->peer), dropped);
	/* The frames carry the sink's rkey, but the QP that they address is in another PD. */
	EXPECT_TRUE(peer_untouched(&self->peer, &self->sink));
	endpoint_close(&other);
	peer_stop(&target);
}
