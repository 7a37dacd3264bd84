// SPDX-License-Identifier: GPL-2.0 OR MIT
/* With --profile erdma, Ferrule's driver and provider offer nothing that ERDMA lacks. */
#include "exchange.h"
#include "harness.h"

TWO_GUEST_FIXTURE(base_profile, REQUIRE("PROFILE", "erdma"))

TEST_F(base_profile, has_no_rate_limit)
{
	struct ibv_qp_rate_limit_attr limit = { .rate_limit = 10000 };
	struct ibv_device_attr_ex device;

	ASSERT_EQ(0, ibv_query_device_ex(self->local.context, NULL, &device));
	EXPECT_EQ(0, device.packet_pacing_caps.supported_qpts);
	EXPECT_EQ(0, device.packet_pacing_caps.qp_rate_limit_max);

	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	EXPECT_EQ(EOPNOTSUPP, ibv_modify_qp_rate_limit(self->local.qp, &limit));
	EXPECT_TRUE(local_moves(&self->local, &self->peer, IBV_WR_RDMA_WRITE, PAGE));
}

TEST_F(base_profile, has_no_counters_of_the_wire)
{
	char *counters = shell("rdma statistic show link $FERRULE_DEV/1");

	EXPECT_NE(NULL, strstr(counters, "tx_packets_cnt"));
	EXPECT_EQ(NULL, strstr(counters, "retransmissions"));
	EXPECT_EQ(NULL, strstr(counters, "crc_errors"));
}

TEST_F(base_profile, ignores_path_mtu_access_flags_and_read_depth)
{
	struct settings settings = self->local.settings;
	uint64_t packets = port_traffic().tx_packets;

	settings.path_mtu = IBV_MTU_256;
	settings.access = 0;
	settings.max_dest_rd_atomic = 0;
	peer_pair_with(&self->peer, &self->local, IBV_QPT_RC, settings);
	EXPECT_TRUE(local_moves(&self->local, &self->peer, IBV_WR_RDMA_WRITE, 64 * KIB));
	EXPECT_LT(port_traffic().tx_packets - packets, 64 * KIB / 256);
	EXPECT_TRUE(local_moves(&self->local, &self->peer, IBV_WR_RDMA_READ, PAGE));
}

TEST_F(base_profile, ignores_rnr_retry)
{
	struct ibv_send_wr wr = request(IBV_WR_SEND, NULL, NULL, 0);
	uint64_t refusals = port_traffic().rx_packets;

	self->local.settings.rnr_retry = 0;
	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	post_send(&self->local, &wr);
	AWAIT(port_traffic().rx_packets > refusals + 20);
	peer_post_recv(&self->peer, (struct ibv_sge){}, 0);
	ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->local.cq).status);
}
