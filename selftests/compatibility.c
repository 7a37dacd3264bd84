// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Inputs that the specification does not require a device to accept, but rxe and mlx5 both do. */
#include "exchange.h"
#include "harness.h"
#include "tool_pair.h"

PAIR_FIXTURE(lenient)

static struct ibv_qp_attr qp_attributes(struct endpoint *endpoint)
{
	struct ibv_qp_init_attr initial;
	struct ibv_qp_attr attr;

	CHECK(!ibv_query_qp(endpoint->qp, &attr, RC_RTR_MASK | RC_RTS_MASK, &initial));
	return attr;
}

TEST_F(lenient, receive_may_reach_past_its_mr_as_far_as_nothing_is_written)
{
	struct ibv_sge source = buffer_sge(&self->source, 0, PAIR_LENGTH);
	struct ibv_sge sinks[] = { buffer_sge(&self->sink, 0, PAIR_LENGTH), { 8, 8, 0xbad } };

	sinks[0].length += MIB;
	self->remote.cap.max_recv_sge = 2;
	RECONNECT(IBV_QPT_RC);
	ASSERT_EQ(0, try_post_recv(&self->remote, sinks, 2, 0));
	ASSERT_STATUS(IBV_WC_SUCCESS,
		      post_and_wait(&self->local, make_wr(IBV_WR_SEND, &source, NULL, 0)));
	ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->remote.cq).status);
	EXPECT_TRUE(buffer_holds(&self->sink, 0, PAIR_LENGTH, 1));

	/* The last byte would fall outside the MR, so nothing is written. */
	buffer_wipe(&self->sink);
	sinks[0].addr += PAIR_LENGTH - 99;
	source.length = 100;
	post_recv(&self->remote, sinks[0], 0);
	ASSERT_STATUS(IBV_WC_REM_OP_ERR,
		      post_and_wait(&self->local, make_wr(IBV_WR_SEND, &source, NULL, 0)));
	ASSERT_STATUS(IBV_WC_LOC_PROT_ERR, await_completion(self->remote.cq).status);
	EXPECT_TRUE(buffer_untouched(&self->sink));
}

TEST_F(lenient, datagram_longer_than_its_receive_is_dropped_and_the_receive_is_kept)
{
	for (int shared = 0; shared < 2; shared++) {
		struct ibv_sge fits = buffer_sge(&self->source, 0, 100), over = fits;
		struct endpoint other = endpoint_sibling(&self->remote), *receiver = &self->remote;
		uint64_t drops = port_counter("rx_disable_drop_cnt");
		struct ibv_wc wc;

		if (shared)
			endpoint_create_srq(&self->remote, 4, 1);
		RECONNECT(IBV_QPT_UD);
		post_recv(&self->remote, buffer_sge(&self->sink, 0, GRH_LENGTH + 100), 7);
		over.length++;
		ASSERT_STATUS(IBV_WC_SUCCESS,
			      post_and_wait(&self->local,
					    make_ud_wr(&self->local, &over, &receiver->address)));
		AWAIT(port_counter("rx_disable_drop_cnt") > drops);

		/* An SRQ keeps the receive WQE for any of its QPs. */
		if (shared) {
			receiver = &other;
			receiver->srq = self->remote.srq;
			endpoint_create_qp(receiver, IBV_QPT_UD);
			endpoint_connect(receiver, &self->local.address);
		}
		ASSERT_STATUS(IBV_WC_SUCCESS,
			      post_and_wait(&self->local,
					    make_ud_wr(&self->local, &fits, &receiver->address)));
		wc = await_completion(self->remote.cq);
		ASSERT_STATUS(IBV_WC_SUCCESS, wc.status);
		EXPECT_EQ(7, wc.wr_id);
		EXPECT_EQ(GRH_LENGTH + 100, wc.byte_len);
		EXPECT_TRUE(pattern_matches(self->sink.data + GRH_LENGTH, 100, 1, 0));
		if (shared)
			endpoint_destroy_qp(receiver);
	}
}

TEST_F(lenient, mr_of_length_0_exists_and_reaches_nothing)
{
	void *const addresses[] = { NULL, self->sink.map, self->sink.data };

	for (size_t i = 0; i < ARRAY_SIZE(addresses); i++) {
		struct ibv_mr *mr = ibv_reg_mr(self->remote.pd, addresses[i], 0, ACCESS_ALL);
		struct buffer empty;

		ASSERT_NE(NULL, mr);
		empty = buffer_alias((uintptr_t)addresses[i], mr->rkey);
		ASSERT_STATUS(IBV_WC_SUCCESS,
			      transfer(&self->local, IBV_WR_RDMA_WRITE, &self->source, &empty, 0));
		ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR,
			      transfer(&self->local, IBV_WR_RDMA_WRITE, &self->source, &empty, 1));
		EXPECT_TRUE(buffer_untouched(&self->sink));
		ASSERT_EQ(0, ibv_dereg_mr(mr));
		RECONNECT(IBV_QPT_RC);
	}
}

TEST_F(lenient, counts_and_timers_may_be_wider_than_their_fields)
{
	struct ibv_qp_attr attr;

	self->local.settings.retry_cnt = 15;
	self->local.settings.rnr_retry = 8;
	self->local.settings.min_rnr_timer = 0x20 | 12;
	RECONNECT(IBV_QPT_RC);
	ASSERT_STATUS(IBV_WC_SUCCESS, WRITE_TO(&self->sink));
	attr = qp_attributes(&self->local);
	EXPECT_EQ(7, attr.retry_cnt);
	EXPECT_EQ(7, attr.rnr_retry);
	EXPECT_EQ(12, attr.min_rnr_timer);
}

TEST_F(lenient, read_depth_of_0_at_the_requester_is_a_depth_of_1)
{
	self->remote.settings.max_rd_atomic = 0;
	RECONNECT(IBV_QPT_RC);
	ASSERT_STATUS(IBV_WC_SUCCESS,
		      transfer(&self->remote, IBV_WR_RDMA_READ, &self->sink, &self->source, PAIR_LENGTH));
	EXPECT_TRUE(buffer_holds(&self->sink, 0, PAIR_LENGTH, 1));
	EXPECT_EQ(1, qp_attributes(&self->remote).max_rd_atomic);
}

TEST_F(lenient, attributes_that_mean_nothing_here_are_ignored)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTS,
		.cur_qp_state = IBV_QPS_SQD,
		.path_mig_state = IBV_MIG_MIGRATED,
		.qp_access_flags = ACCESS_ALL | IBV_ACCESS_ON_DEMAND,
	};

	ASSERT_EQ(0, ibv_modify_qp(self->remote.qp, &attr, IBV_QP_STATE | IBV_QP_CUR_STATE |
				   IBV_QP_PATH_MIG_STATE | IBV_QP_ACCESS_FLAGS));
	ASSERT_STATUS(IBV_WC_SUCCESS, WRITE_TO(&self->sink));
	EXPECT_TRUE(buffer_holds(&self->sink, 0, PAIR_LENGTH, 1));
}

TEST_F(lenient, send_flags_that_mean_nothing_here_are_ignored)
{
	struct ibv_sge sge = buffer_sge(&self->source, 0, PAIR_LENGTH);
	struct ibv_send_wr write = make_wr(IBV_WR_RDMA_WRITE, &sge, &self->sink, 0);
	struct ibv_send_wr empty_read = make_wr(IBV_WR_RDMA_READ, NULL, &self->sink, 0);

	write.send_flags |= IBV_SEND_IP_CSUM | 1 << 20;
	ASSERT_STATUS(IBV_WC_SUCCESS, post_and_wait(&self->local, write));
	EXPECT_TRUE(buffer_holds(&self->sink, 0, PAIR_LENGTH, 1));
	empty_read.send_flags |= IBV_SEND_INLINE;
	ASSERT_STATUS(IBV_WC_SUCCESS, post_and_wait(&self->local, empty_read));
}

TEST_F(lenient, atomic_writes_only_the_first_word_of_a_longer_buffer)
{
	ASSERT_STATUS(IBV_WC_SUCCESS, transfer(&self->remote, IBV_WR_ATOMIC_FETCH_AND_ADD,
					       &self->sink, &self->source, 64));
	EXPECT_TRUE(buffer_holds(&self->sink, 0, 8, 1));
}

TEST_F(lenient, parent_domain_may_allow_unprotected_memory)
{
	/*
	 * Bit 2 is IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC, which older
	 * headers lack.
	 */
	struct ibv_parent_domain_init_attr attr = { .pd = self->local.pd, .comp_mask = 1 << 2 };
	struct ibv_pd *parent = ibv_alloc_parent_domain(self->local.context, &attr);

	ASSERT_NE(NULL, parent);
	EXPECT_EQ(0, ibv_dealloc_pd(parent));
}

TEST_F(lenient, attribute_that_is_refused_is_explained_in_the_log)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };

	/* Earlier tests may have exhausted the log's rate limit, which recovers in five seconds. */
	shell("dmesg --clear");
	AWAIT(ibv_modify_qp(self->local.qp, &attr, IBV_QP_STATE) == EINVAL &&
	      strstr(shell("dmesg"), "cannot go from ReadyToSend to ReadyToReceive"));
}

/* The peer keeps the lab's MTU, and this guest gets an MTU of 1500. */
FIXTURE(small_mtu) {
	struct endpoint local;
	struct peer peer;
	uint64_t mtu;
};

FIXTURE_SETUP(small_mtu)
{
	REQUIRE_EXTENDED();
	self->mtu = read_number("/sys/class/net/%s/mtu", lab_env("NETDEV"));
	OPEN_IN_TWO_GUESTS();
	shell("ip link set %s mtu 1500", lab_env("NETDEV"));
}

FIXTURE_TEARDOWN(small_mtu)
{
	shell("ip link set %s mtu %lu", lab_env("NETDEV"), self->mtu);
	endpoint_close(&self->local);
	peer_stop(&self->peer);
}

TEST_F(small_mtu, accepts_a_path_mtu_above_the_ports_mtu)
{
	self->local.settings.path_mtu = IBV_MTU_4096;
	peer_pair_with(&self->peer, &self->local, IBV_QPT_RC, self->local.settings);
	EXPECT_EQ(IBV_MTU_4096, qp_attributes(&self->local).path_mtu);
	EXPECT_TRUE(all_transfers_ok(&self->local, &self->peer, 100 * KIB));
}

TEST_F(small_mtu, connects_through_rdma_cm_in_both_directions)
{
	const struct tool_spec server = { .command = "rping -V -C 5 -S 20000 -s" };
	const struct tool_spec local_client = { .command = "rping -V -C 5 -S 20000 -c -a guest2" };
	const struct tool_spec peer_client = { .command = "rping -V -C 5 -S 20000 -c -a guest1" };

	EXPECT_TRUE(tool_pair_succeeds(&self->peer, true, server, local_client));
	EXPECT_TRUE(tool_pair_succeeds(&self->peer, false, server, peer_client));
}
