// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Multicast groups of UD QPs. */
#include "harness.h"

#define LENGTH 100
#define UNICAST_LENGTH 60

/* The sender is self->local. The peer and self->member are in the group. */
FIXTURE(multicast) {
	struct endpoint local, member;
	struct peer peer;
	struct address remote, group;
	struct buffer source;
};

FIXTURE_VARIANT(multicast) {
	enum peer_location location;
	enum network network;
};

FIXTURE_VARIANT_ADD(multicast, one_guest) { ONE_GUEST, IPV4 };
FIXTURE_VARIANT_ADD(multicast, two_guests) { TWO_GUESTS, IPV4 };
FIXTURE_VARIANT_ADD(multicast, two_guests_ipv6) { TWO_GUESTS, IPV6 };

FIXTURE_SETUP(multicast)
{
	struct settings settings;

	REQUIRE_EXTENDED();
	START_PEER();
	endpoint_open(&self->local);
	settings = self->local.settings;
	settings.network = variant->network;
	self->remote = peer_pair_with(&self->peer, &self->local, IBV_QPT_UD, settings);
	self->source = buffer_new(self->local.pd, LENGTH, 0, 0);
	buffer_fill(&self->source, 0, LENGTH, 1);

	endpoint_open(&self->member);
	endpoint_configure(&self->member, settings);
	endpoint_create_qp(&self->member, IBV_QPT_UD);
	endpoint_connect(&self->member, &self->remote);

	self->group = (struct address){ group_gid(variant->network, 1), .qpn = MULTICAST_QPN };
	ASSERT_EQ(0, ibv_attach_mcast(self->member.qp, &self->group.gid, 0));
	peer_attach(&self->peer, &self->group, true);
}

FIXTURE_TEARDOWN(multicast)
{
	EXPECT_EQ(0, ibv_detach_mcast(self->member.qp, &self->group.gid, 0));
	peer_attach(&self->peer, &self->group, false);
	endpoint_close(&self->member);
	endpoint_close(&self->local);
	peer_stop(&self->peer);
}

static void send_to(FIXTURE_DATA(multicast) *self, const struct address *to, size_t length)
{
	struct ibv_sge sge = buffer_sge(&self->source, 0, length);

	CHECK(post_and_wait(&self->local, make_ud_wr(&self->local, &sge, to)) == IBV_WC_SUCCESS);
}

/*
 * Sends to @group, and then by unicast to the member and to the peer. Datagrams keep their
 * order, so the unicast shows whether each has received the multicast once or not at all.
 */
static void expect_reach(struct __test_metadata *_metadata, FIXTURE_DATA(multicast) *self,
			 const struct address *group, bool member, bool peer)
{
	struct buffer member_buf = buffer_new(self->member.pd, GRH_LENGTH + LENGTH, 0, ACCESS_ALL);
	struct buffer peer_buf = peer_buffer(&self->peer, GRH_LENGTH + LENGTH, 0, ACCESS_ALL);
	uint8_t payload[LENGTH];

	for (int i = 0; i <= member; i++)
		post_recv(&self->member, buffer_sge(&member_buf, 0, member_buf.length), 0);
	for (int i = 0; i <= peer; i++)
		peer_post_recv(&self->peer, buffer_sge(&peer_buf, 0, peer_buf.length), 0);
	send_to(self, group, LENGTH);
	send_to(self, &self->member.address, UNICAST_LENGTH);
	send_to(self, &self->remote, UNICAST_LENGTH);

	if (member) {
		struct ibv_wc wc = await_completion(self->member.cq);

		ASSERT_STATUS(IBV_WC_SUCCESS, wc.status);
		ASSERT_EQ(GRH_LENGTH + LENGTH, wc.byte_len);
		EXPECT_EQ(self->local.qp->qp_num, wc.src_qp);
		EXPECT_EQ(self->member.qp->qp_num, wc.qp_num);
		EXPECT_TRUE(pattern_matches(member_buf.data + GRH_LENGTH, LENGTH, 1, 0));
	}
	if (peer) {
		ASSERT_EQ(GRH_LENGTH + LENGTH, peer_completion(&self->peer).byte_len);
		peer_peek(&self->peer, &peer_buf, GRH_LENGTH, payload, LENGTH);
		EXPECT_TRUE(pattern_matches(payload, LENGTH, 1, 0));
	}
	ASSERT_EQ(GRH_LENGTH + UNICAST_LENGTH, await_completion(self->member.cq).byte_len);
	ASSERT_EQ(GRH_LENGTH + UNICAST_LENGTH, peer_completion(&self->peer).byte_len);
}

TEST_F(multicast, reaches_each_member_of_its_group_once)
{
	struct address other = { group_gid(variant->network, 2), .qpn = MULTICAST_QPN };

	ASSERT_EQ(0, ibv_attach_mcast(self->member.qp, &self->group.gid, 0));
	expect_reach(_metadata, self, &self->group, true, true);
	expect_reach(_metadata, self, &other, false, false);
}

TEST_F(multicast, skips_a_detached_qp_until_it_is_attached_again)
{
	peer_attach(&self->peer, &self->group, false);
	expect_reach(_metadata, self, &self->group, true, false);

	peer_attach(&self->peer, &self->group, true);
	ASSERT_EQ(0, ibv_detach_mcast(self->member.qp, &self->group.gid, 0));
	expect_reach(_metadata, self, &self->group, false, true);
	ASSERT_EQ(0, ibv_attach_mcast(self->member.qp, &self->group.gid, 0));
}
