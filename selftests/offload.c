// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The adapter's TCP offload in iWARP mode, and the features that it does not offer in that mode. */
#include <linux/sockios.h>
#include <rdma/ib_user_verbs.h>
#include <sys/ioctl.h>

#include "exchange.h"
#include "harness.h"
#include "leak_check.h"
#include "log.h"

#define BULK (64 * MIB)

LEAK_CHECKED_FIXTURE(offload, , )

static uint64_t tcp_segments(void)
{
	return atoll(shell("awk '/^Tcp: [0-9]/ { print $11 + $12 }' /proc/net/snmp"));
}

static bool is_acknowledged(int socket)
{
	int bytes;

	CHECK(!ioctl(socket, SIOCOUTQ, &bytes));
	return !bytes;
}

TEST_F(offload, leaves_the_tcp_counters_still_during_a_bulk_write)
{
	struct buffer source = peer_buffer(&self->peer, MIB, 0, 0);
	struct buffer sink = buffer_new(self->local.pd, MIB, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&source, 0, MIB);
	uint64_t segments = tcp_segments(), bytes;

	ASSERT_TRUE(no_stray_socket(&self->leak_check));
	peer_fill(&self->peer, &source, 0, MIB, 1);
	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	peer_begin_stream(&self->peer, make_wr(IBV_WR_RDMA_WRITE, &sge, &sink, 0));
	/* The test's own TCP traffic is now over, and has shown that the counters work. */
	AWAIT(is_acknowledged(self->peer.socket) &&
	      is_acknowledged(self->leak_check.observer.socket));
	ASSERT_GT(tcp_segments(), segments);

	segments = tcp_segments();
	bytes = port_traffic().rx_bytes;
	AWAIT(port_traffic().rx_bytes >= bytes + BULK);
	EXPECT_EQ(segments, tcp_segments());

	ASSERT_EQ(0, rdma_disconnect(self->local.id));
	peer_end_stream(&self->peer);
	EXPECT_TRUE(buffer_holds(&sink, 0, MIB, 1));
}

TEST_F(offload, holds_a_send_until_a_receive_is_posted)
{
	struct buffer source = buffer_new(self->local.pd, MIB, 0, 0);
	struct buffer sink = peer_buffer(&self->peer, MIB, 1, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&source, 0, MIB);
	struct ibv_send_wr wr = make_wr(IBV_WR_SEND, &sge, NULL, 0);

	buffer_fill(&source, 0, MIB, 1);
	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	post_send(&self->local, &wr);
	ASSERT_TRUE(peer_cq_empty(&self->peer));
	ASSERT_TRUE(cq_empty(self->local.cq));

	peer_post_recv(&self->peer, buffer_sge(&sink, 0, MIB), 0);
	ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->local.cq).status);
	ASSERT_EQ(MIB, peer_completion(&self->peer).byte_len);
	EXPECT_TRUE(peer_holds(&self->peer, &sink, 0, MIB, 1));
}

TEST_F(offload, lets_either_end_send_first)
{
	for (int i = 0; i < 2; i++) {
		self->local.settings.peer_initiates = i;
		peer_pair(&self->peer, &self->local, IBV_QPT_RC);
		EXPECT_TRUE(local_transfer_ok(&self->local, &self->peer, IBV_WR_SEND, 100));
	}
}

LOOPBACK_FIXTURE(device, REQUIRE("MODE", "iwarp"); REQUIRE("PROVIDER", "ferrule"))

TEST_F(device, is_an_rnic_that_advertises_only_what_iwarp_has)
{
	struct ibv_context *context = self->local.context;
	struct ibv_device_attr_ex device = device_attributes(context);

	EXPECT_EQ(IBV_TRANSPORT_IWARP, context->device->transport_type);
	EXPECT_EQ(IBV_NODE_RNIC, context->device->node_type);
	EXPECT_EQ(0, device.orig_attr.max_ah);
	EXPECT_EQ(0, device.orig_attr.max_mcast_grp);
	EXPECT_EQ(0, device.packet_pacing_caps.supported_qpts);
	EXPECT_EQ(0, device.device_cap_flags_ex &
		  (IBV_DEVICE_RC_RNR_NAK_GEN | IB_UVERBS_DEVICE_ATOMIC_WRITE |
		   IB_UVERBS_DEVICE_FLUSH_GLOBAL));
}

TEST_F(device, refuses_the_rest_cleanly)
{
	struct endpoint *local = &self->local;
	struct ibv_qp_init_attr uc = endpoint_qp_attr(local, IBV_QPT_UC);
	struct ibv_qp_init_attr ud = endpoint_qp_attr(local, IBV_QPT_UD);
	struct ibv_qp_init_attr_ex built = {
		.qp_type = IBV_QPT_RC,
		.send_cq = local->cq,
		.recv_cq = local->cq,
		.cap = local->cap,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = local->pd,
		.send_ops_flags = IBV_QP_EX_WITH_FLUSH,
	};
	struct ibv_ah_attr ah_attr = endpoint_ah_attr(local, &local->address);
	struct ibv_qp_rate_limit_attr limit = { .rate_limit = 10000 };
	union ibv_gid group = group_gid(IPV4, 1);
	struct log log = log_watch();

	EXPECT_REFUSED(EOPNOTSUPP, ibv_create_qp(local->pd, &uc));
	EXPECT_REFUSED(EOPNOTSUPP, ibv_create_qp(local->pd, &ud));
	EXPECT_REFUSED(EOPNOTSUPP, ibv_create_qp_ex(local->context, &built));
	EXPECT_REFUSED(EOPNOTSUPP, ibv_create_ah(local->pd, &ah_attr));
	EXPECT_EQ(EOPNOTSUPP, ibv_attach_mcast(local->qp, &group, 0));
	EXPECT_EQ(EOPNOTSUPP, ibv_modify_qp_rate_limit(local->qp, &limit));
	EXPECT_TRUE(log_stayed_empty(&log));
	EXPECT_TRUE(loopback_write_works(local, PAGE));
}

TEST_F(device, enforces_the_access_flags_of_a_queue_pair)
{
	struct endpoint *local = &self->local;
	struct buffer local_buf = buffer_new(local->pd, 8, 0, ACCESS_ALL);
	struct buffer remote_buf = buffer_new(local->pd, 8, 0, ACCESS_ALL);
	struct ibv_qp_attr attr = { .qp_access_flags = IBV_ACCESS_REMOTE_WRITE };

	REQUIRE("DRIVER", "ferrule");
	REQUIRE("PROFILE", "extended");
	ASSERT_STATUS(IBV_WC_SUCCESS,
		      transfer(local, IBV_WR_RDMA_READ, &local_buf, &remote_buf, 8));
	ASSERT_EQ(0, ibv_modify_qp(local->loopback_peer->qp, &attr, IBV_QP_ACCESS_FLAGS));
	ASSERT_TRUE(loopback_write_works(local, PAGE));

	buffer_fill(&remote_buf, 0, 8, 1);
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR,
		      transfer(local, IBV_WR_RDMA_READ, &local_buf, &remote_buf, 8));
	EXPECT_TRUE(buffer_untouched(&local_buf));
}

TEST_F(device, connects_a_queue_pair_again_after_a_reset)
{
	struct endpoint *local = &self->local, other = endpoint_sibling(local);

	REQUIRE("DRIVER", "ferrule");
	REQUIRE("PROFILE", "extended");
	for (int i = 0; i < 3; i++) {
		/* Both queues advance, and the receive is never consumed. */
		ASSERT_TRUE(loopback_write_works(local, PAGE));
		ASSERT_EQ(0, ibv_post_recv(local->qp, &(struct ibv_recv_wr){}, &(struct ibv_recv_wr *){}));
		endpoint_close_cm(local);
		endpoint_set_state(local, IBV_QPS_RESET);

		endpoint_create_qp(&other, IBV_QPT_RC);
		cm_pair(local, &other);
		ASSERT_EQ(0, ibv_post_recv(local->qp, &(struct ibv_recv_wr){ .wr_id = 7 },
					   &(struct ibv_recv_wr *){}));
		post_send(&other, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND });
		ASSERT_EQ(7, await_completion(local->cq).wr_id);
	}
	endpoint_destroy_qp(&other);
}
