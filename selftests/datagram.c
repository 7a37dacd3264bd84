// SPDX-License-Identifier: GPL-2.0 OR MIT
/* UD QPs and address handles. */
#include <netinet/ip.h>

#include "harness.h"

/* The service level that UCX takes to mean IPv4. Soft-RoCE always reports 0. */
#define IPV4_LEVEL 2

FIXTURE(datagram) {
	struct endpoint local;
	struct peer peer;
	struct address remote;
	struct ibv_ah *ah;
	struct buffer source, sink;
	size_t mtu;
};

PEER_LOCATION_VARIANTS(datagram);

FIXTURE_SETUP(datagram)
{
	struct ibv_ah_attr ah_attr;

	REQUIRE("DRIVER", "ferrule");
	REQUIRE("PROVIDER", "ferrule");
	START_PEER();
	endpoint_open(&self->local);
	self->remote = peer_pair(&self->peer, &self->local, IBV_QPT_UD);
	ah_attr = endpoint_ah_attr(&self->local, &self->remote);
	self->ah = ibv_create_ah(self->local.pd, &ah_attr);
	ASSERT_NE(NULL, self->ah);

	self->mtu = endpoint_mtu(&self->local);
	self->source = buffer_new(self->local.pd, self->mtu + 1, 7, 0);
	self->sink = peer_buffer(&self->peer, GRH_LENGTH + self->mtu + 1, PAGE - 60, ACCESS_ALL);
	buffer_fill(&self->source, 0, self->source.length, 1);
}

FIXTURE_TEARDOWN(datagram)
{
	EXPECT_EQ(0, ibv_destroy_ah(self->ah));
	endpoint_close(&self->local);
	peer_stop(&self->peer);
}

static struct ibv_send_wr datagram(FIXTURE_DATA(datagram) *self, struct ibv_sge *sge)
{
	struct ibv_send_wr wr = make_wr(IBV_WR_SEND, sge, NULL, 0);

	wr.wr.ud.ah = self->ah;
	wr.wr.ud.remote_qpn = self->remote.qpn;
	wr.wr.ud.remote_qkey = QKEY;
	return wr;
}

/* Posts @wr, which sends the first @length bytes of the source, and checks what arrives. */
static struct ibv_wc deliver(struct __test_metadata *_metadata, FIXTURE_DATA(datagram) *self,
			     struct ibv_send_wr wr, size_t length)
{
	struct buffer payload = self->sink;
	uint8_t grh[GRH_LENGTH];
	struct ibv_wc wc;
	struct iphdr ip;

	peer_wipe(&self->peer, &self->sink);
	peer_post_recv(&self->peer, buffer_sge(&self->sink, 0, self->sink.length), length);
	ASSERT_STATUS(IBV_WC_SUCCESS, post_and_wait(&self->local, wr));

	wc = peer_completion(&self->peer);
	ASSERT_STATUS(IBV_WC_SUCCESS, wc.status);
	EXPECT_EQ(IBV_WC_RECV, wc.opcode);
	EXPECT_EQ(GRH_LENGTH + length, wc.byte_len);
	if (!peer_is_soft_roce(&self->peer)) {
		EXPECT_EQ(IPV4_LEVEL, wc.sl);
	}
	EXPECT_EQ(self->local.qp->qp_num, wc.src_qp);
	EXPECT_EQ(self->remote.qpn, wc.qp_num);
	EXPECT_TRUE(wc.wc_flags & IBV_WC_GRH);

	/* Over IPv4, the IP header is in the last 20 bytes of the GRH buffer (IBTA A17.4.5.2). */
	peer_peek(&self->peer, &self->sink, 0, grh, sizeof(grh));
	memcpy(&ip, grh + sizeof(grh) - sizeof(ip), sizeof(ip));
	EXPECT_EQ(4, (int)ip.version);
	EXPECT_EQ(IPPROTO_UDP, ip.protocol);
	EXPECT_EQ(0, memcmp(&ip.saddr, &self->local.address.gid.raw[12], 4));
	EXPECT_EQ(0, memcmp(&ip.daddr, &self->remote.gid.raw[12], 4));

	payload.data += GRH_LENGTH;
	payload.map_length -= payload.data - payload.map;
	payload.map = payload.data;
	EXPECT_TRUE(peer_holds(&self->peer, &payload, 0, length, 1));
	return wc;
}

TEST_F(datagram, arrives_behind_a_grh_with_its_source)
{
	const size_t lengths[] = { 0, 1, 100, self->mtu - 1, self->mtu };

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		struct ibv_sge sge = buffer_sge(&self->source, 0, lengths[i]);

		deliver(_metadata, self, datagram(self, &sge), lengths[i]);
	}
}

TEST_F(datagram, gathers_several_sges)
{
	struct ibv_sge sges[MAX_SEND_SGE];
	struct ibv_send_wr wr = datagram(self, sges);

	for (int i = 0; i < MAX_SEND_SGE; i++)
		sges[i] = buffer_sge(&self->source, 101 * i, 101);
	wr.num_sge = MAX_SEND_SGE;
	deliver(_metadata, self, wr, 101 * MAX_SEND_SGE);
}

TEST_F(datagram, carries_inline_and_immediate_data)
{
	struct ibv_sge sge = { .addr = (uintptr_t)self->source.data, .length = MAX_INLINE };
	struct ibv_send_wr wr = datagram(self, &sge);
	struct ibv_wc wc;

	wr.opcode = IBV_WR_SEND_WITH_IMM;
	wr.imm_data = htobe32(0x01020384);
	wr.send_flags |= IBV_SEND_INLINE;
	wc = deliver(_metadata, self, wr, MAX_INLINE);
	EXPECT_TRUE(wc.wc_flags & IBV_WC_WITH_IMM);
	EXPECT_EQ(wr.imm_data, wc.imm_data);
}

TEST_F(datagram, with_a_wrong_qkey_is_dropped)
{
	struct ibv_sge wrong = buffer_sge(&self->source, 1, 200);
	struct ibv_sge right = buffer_sge(&self->source, 0, 100);
	struct ibv_send_wr wr = datagram(self, &wrong);

	peer_post_recv(&self->peer, buffer_sge(&self->sink, 0, self->sink.length), 0);
	wr.wr.ud.remote_qkey ^= 1;
	ASSERT_STATUS(IBV_WC_SUCCESS, post_and_wait(&self->local, wr));

	/* This datagram must consume the receive that was posted for the dropped one. */
	deliver(_metadata, self, datagram(self, &right), 100);
}

TEST_F(datagram, longer_than_the_mtu_is_not_sent)
{
	struct ibv_sge sge = buffer_sge(&self->source, 0, self->mtu + 1);

	peer_post_recv(&self->peer, buffer_sge(&self->sink, 0, self->sink.length), 0);
	ASSERT_STATUS(EXTENDED_OR_BASE(IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_QP_OP_ERR),
		      post_and_wait(&self->local, datagram(self, &sge)));
	EXPECT_TRUE(peer_cq_empty(&self->peer));
	EXPECT_TRUE(peer_untouched(&self->peer, &self->sink));
}

TEST_F(datagram, through_a_handle_of_another_pd_is_not_sent)
{
	struct ibv_ah_attr ah_attr = endpoint_ah_attr(&self->local, &self->remote);
	struct ibv_sge sge = buffer_sge(&self->source, 0, 100);
	struct ibv_send_wr wr = datagram(self, &sge);

	wr.wr.ud.ah = ibv_create_ah(ibv_alloc_pd(self->local.context), &ah_attr);
	ASSERT_NE(NULL, wr.wr.ud.ah);
	peer_post_recv(&self->peer, buffer_sge(&self->sink, 0, self->sink.length), 0);

	ASSERT_STATUS(IBV_WC_LOC_QP_OP_ERR, post_and_wait(&self->local, wr));
	EXPECT_TRUE(peer_untouched(&self->peer, &self->sink));
}

/* libibverbs accepts the IPv4 header only if its checksum is correct. */
TEST_F(datagram, can_be_answered_through_a_handle_made_from_its_completion)
{
	struct ibv_sge sge = buffer_sge(&self->source, 0, 100);
	struct ibv_wc wc = deliver(_metadata, self, datagram(self, &sge), 100);
	struct buffer reply = buffer_new(self->local.pd, GRH_LENGTH + 100, 0, ACCESS_ALL);

	post_recv(&self->local, buffer_sge(&reply, 0, reply.length), 0);
	ASSERT_STATUS(IBV_WC_SUCCESS, peer_echo(&self->peer, &self->sink, wc));
	wc = await_completion(self->local.cq);
	ASSERT_STATUS(IBV_WC_SUCCESS, wc.status);
	EXPECT_EQ(self->remote.qpn, wc.src_qp);
	EXPECT_EQ(IPV4_LEVEL, wc.sl);
	EXPECT_TRUE(pattern_matches(reply.data + GRH_LENGTH, 100, 1, 0));
}
