// SPDX-License-Identifier: GPL-2.0 OR MIT
/* With --profile erdma, or on upstream's driver, Ferrule offers nothing that ERDMA lacks. */
#include <rdma/ib_user_verbs.h>

#include "exchange.h"
#include "harness.h"
#include "log.h"

#define REQUIRE_BASE()								\
	do {									\
		REQUIRE("PROVIDER", "ferrule");					\
		if (has_extended_queues())					\
			SKIP(return, "needs --profile erdma or --driver erdma");\
	} while (0)

LOOPBACK_FIXTURE(extensions, REQUIRE_BASE())

TEST_F(extensions, are_not_advertised)
{
	const uint64_t flags = IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_MEM_WINDOW |
			       IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
			       IB_UVERBS_DEVICE_ATOMIC_WRITE | IB_UVERBS_DEVICE_FLUSH_GLOBAL |
			       IB_UVERBS_DEVICE_FLUSH_PERSISTENT;
	struct ibv_device_attr_ex device = device_attributes(self->local.context);
	/* The kernel answers the two queries by different paths. */
	struct ibv_device_attr answers[2] = { device.orig_attr };

	ASSERT_EQ(0, ibv_query_device(self->local.context, &answers[1]));
	for (struct ibv_device_attr *limits = answers; limits < answers + 2; limits++) {
		EXPECT_EQ(0, limits->device_cap_flags & flags);
		EXPECT_EQ(1, limits->max_sge);
		EXPECT_EQ(1, limits->max_sge_rd);
		EXPECT_EQ(0, limits->max_srq);
		EXPECT_EQ(0, limits->max_mw);
		EXPECT_EQ(0, limits->max_mcast_grp);
	}
	EXPECT_EQ(0, device.device_cap_flags_ex & flags);
	EXPECT_EQ(0, device.completion_timestamp_mask);
	EXPECT_EQ(0, device.hca_core_clock);
	EXPECT_EQ(0, device.cq_mod_caps.max_cq_count);
}

TEST_F(extensions, of_queue_pairs_are_refused_cleanly)
{
	const struct ibv_qp_cap caps[] = {
		{ 1, 1, MAX_SEND_SGE + 1, 1, 0 }, { 1, 1, 1, 2, 0 }, { 1, 1, 1, 1, MAX_INLINE + 1 },
	};
	struct endpoint *local = &self->local;
	struct ibv_qp_init_attr attr = endpoint_qp_attr(local, IBV_QPT_UC);
	struct ibv_qp_init_attr_ex built = {
		.qp_type = IBV_QPT_RC,
		.send_cq = local->cq,
		.recv_cq = local->cq,
		.cap = local->cap,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = local->pd,
		.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_WRITE | IBV_QP_EX_WITH_FLUSH,
	};
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct ibv_qp_attr drained = { .qp_state = IBV_QPS_SQD };
	union ibv_gid group = group_gid(IPV4, 1);
	struct log log = log_watch();

	EXPECT_REFUSED(EOPNOTSUPP, ibv_create_qp(local->pd, &attr));
	attr.qp_type = IBV_QPT_RC;
	for (size_t i = 0; i < ARRAY_SIZE(caps); i++) {
		attr.cap = caps[i];
		EXPECT_REFUSED(EINVAL, ibv_create_qp(local->pd, &attr));
	}
	EXPECT_REFUSED(EOPNOTSUPP, ibv_create_qp_ex(local->context, &built));
	EXPECT_REFUSED(EOPNOTSUPP, ibv_create_srq(local->pd, &srq));
	EXPECT_EQ(EOPNOTSUPP, ibv_attach_mcast(local->qp, &group, 0));
	/* Upstream's driver accepts the transition to SQD. */
	if (lab_env_is("DRIVER", "ferrule")) {
		EXPECT_EQ(EOPNOTSUPP, ibv_modify_qp(local->qp, &drained, IBV_QP_STATE));
	}
	EXPECT_TRUE(log_stayed_empty(&log));
	EXPECT_TRUE(loopback_write_works(local, PAGE));
}

TEST_F(extensions, of_cqs_mrs_and_pds_are_refused_cleanly)
{
	struct endpoint *local = &self->local;
	struct ibv_context *context = local->context;
	struct buffer region = buffer_new(local->pd, PAGE, 0, 0);
	struct ibv_cq_init_attr_ex stamped = {
		.cqe = 1,
		.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
	};
	struct ibv_modify_cq_attr moderation = { IBV_CQ_ATTR_MODERATE, { 2, 2 } };
	struct ibv_values_ex clock = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };
	struct ibv_parent_domain_init_attr parent = { .pd = local->pd };
	struct log log = log_watch();

	EXPECT_EQ(EOPNOTSUPP, ibv_resize_cq(local->cq, 2 * local->cq->cqe));
	EXPECT_EQ(EOPNOTSUPP, ibv_modify_cq(local->cq, &moderation));
	EXPECT_REFUSED(EOPNOTSUPP, ibv_create_cq_ex(context, &stamped));
	EXPECT_EQ(EOPNOTSUPP, ibv_query_rt_values_ex(context, &clock));

	EXPECT_REFUSED(EOPNOTSUPP, ibv_alloc_mw(local->pd, IBV_MW_TYPE_1));
	EXPECT_REFUSED(EOPNOTSUPP, ibv_alloc_mw(local->pd, IBV_MW_TYPE_2));
	EXPECT_REFUSED(EOPNOTSUPP, ibv_reg_mr(local->pd, region.data, PAGE, IBV_ACCESS_FLUSH_GLOBAL));
	EXPECT_REFUSED(EOPNOTSUPP, ibv_reg_dmabuf_mr(local->pd, 0, PAGE, 0, -1, 0));
	errno = 0;
	ibv_rereg_mr(region.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_READ);
	EXPECT_EQ(EOPNOTSUPP, errno);

	EXPECT_REFUSED(EOPNOTSUPP, ibv_alloc_parent_domain(context, &parent));
	EXPECT_REFUSED(EOPNOTSUPP, ibv_alloc_td(context, &(struct ibv_td_init_attr){}));
	EXPECT_REFUSED(EOPNOTSUPP, ibv_import_pd(context, local->pd->handle));
	EXPECT_TRUE(log_stayed_empty(&log));
	EXPECT_TRUE(loopback_write_works(local, PAGE));
}

TWO_GUEST_FIXTURE(base_profile, REQUIRE("PROFILE", "erdma"))

TEST_F(base_profile, has_no_rate_limit)
{
	struct ibv_qp_rate_limit_attr limit = { .rate_limit = 10000 };
	struct ibv_device_attr_ex device = device_attributes(self->local.context);

	EXPECT_EQ(0, device.packet_pacing_caps.supported_qpts);
	EXPECT_EQ(0, device.packet_pacing_caps.qp_rate_limit_max);

	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	EXPECT_EQ(EOPNOTSUPP, ibv_modify_qp_rate_limit(self->local.qp, &limit));
	EXPECT_TRUE(local_transfer_ok(&self->local, &self->peer, IBV_WR_RDMA_WRITE, PAGE));
}

TEST_F(base_profile, has_no_counters_of_the_wire)
{
	char *counters = shell("rdma statistic show link $FERRULE_DEV/1");

	EXPECT_NE(NULL, strstr(counters, "tx_packets_cnt"));
	EXPECT_EQ(NULL, strstr(counters, "retransmissions"));
	EXPECT_EQ(NULL, strstr(counters, "crc_errors"));
}

TEST_F(base_profile, reports_its_own_path_mtu_access_flags_and_read_depth)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	struct settings settings = self->local.settings;
	uint64_t packets = port_traffic().tx_packets;

	settings.path_mtu = IBV_MTU_256;
	settings.access = 0;
	settings.max_dest_rd_atomic = 0;
	peer_pair_with(&self->peer, &self->local, IBV_QPT_RC, settings);
	EXPECT_TRUE(local_transfer_ok(&self->local, &self->peer, IBV_WR_RDMA_WRITE, 64 * KIB));
	EXPECT_LT(port_traffic().tx_packets - packets, 64 * KIB / 256);
	EXPECT_TRUE(local_transfer_ok(&self->local, &self->peer, IBV_WR_RDMA_READ, PAGE));

	ASSERT_EQ(0, ibv_query_qp(self->local.qp, &attr, RC_INIT_MASK | RC_RTR_MASK, &init));
	EXPECT_EQ(endpoint_mtu(&self->local), 128 << attr.path_mtu);
	EXPECT_EQ(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
		  attr.qp_access_flags);
	EXPECT_EQ(device_attributes(self->local.context).orig_attr.max_qp_rd_atom,
		  attr.max_dest_rd_atomic);
	/* The adapter does not tell the driver these values, so the driver reports 0. */
	EXPECT_EQ(0, attr.timeout | attr.retry_cnt | attr.rnr_retry | attr.min_rnr_timer);
}

TEST_F(base_profile, ignores_rnr_retry)
{
	struct ibv_send_wr wr = make_wr(IBV_WR_SEND, NULL, NULL, 0);
	uint64_t rnr_naks = port_traffic().rx_packets;

	self->local.settings.rnr_retry = 0;
	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	post_send(&self->local, &wr);
	AWAIT(port_traffic().rx_packets > rnr_naks + 20);
	peer_post_recv(&self->peer, (struct ibv_sge){}, 0);
	ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->local.cq).status);
}
