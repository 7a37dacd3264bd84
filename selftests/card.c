// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The behaviour of a physical card that a driver and a provider must cope with. The lab's
 * adapter checks each access, and may imitate any of the card's variations.
 */
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "harness.h"

LOOPBACK_FIXTURE(card, REQUIRE("PROFILE", "erdma"))

static bool has_variation(const char *variation)
{
	return strstr(lab_env("VARIATIONS"), variation);
}

TEST_F(card, takes_more_commands_than_its_ring_holds)
{
	struct buffer memory = buffer_map(PAGE, 0);

	for (int i = 0; i < 100; i++) {
		buffer_register(&memory, self->local.pd, ACCESS_ALL);
		buffer_deregister(&memory);
	}
	EXPECT_TRUE(loopback_write_works(&self->local, PAGE));
}

TEST_F(card, fills_lists_of_receives_in_order_for_several_laps)
{
	enum { COUNT = QUEUE_DEPTH / 2, PIECE = 100, LISTS = 5 };
	struct endpoint *local = &self->local, *receiver = local->loopback_peer ?: local;
	struct buffer source = buffer_new(local->pd, LISTS * COUNT * PIECE, 0, 0);
	struct buffer sink = buffer_new(local->pd, source.length, 0, ACCESS_ALL);
	uint64_t received = 0;

	buffer_fill(&source, 0, source.length, 1);
	for (int first = 0; first < LISTS * COUNT; first += COUNT) {
		struct ibv_recv_wr wrs[COUNT], *bad;
		struct ibv_sge sges[COUNT];

		for (int i = 0; i < COUNT; i++) {
			sges[i] = buffer_sge(&sink, (first + i) * PIECE, PIECE);
			wrs[i] = (struct ibv_recv_wr){
				first + i, i < COUNT - 1 ? &wrs[i + 1] : NULL, &sges[i], 1
			};
		}
		ASSERT_EQ(0, ibv_post_recv(receiver->qp, wrs, &bad));

		for (int i = 0; i < COUNT; i++) {
			struct ibv_sge sge = buffer_sge(&source, (first + i) * PIECE, PIECE);
			struct ibv_send_wr wr = make_wr(IBV_WR_SEND, &sge, NULL, 0);

			post_send(local, &wr);
		}
		for (int i = 0; i < 2 * COUNT; i++) {
			struct ibv_wc wc = await_completion(local->cq);

			ASSERT_STATUS(IBV_WC_SUCCESS, wc.status);
			if (wc.opcode == IBV_WC_RECV) {
				ASSERT_EQ(received++, wc.wr_id);
			}
		}
	}
	EXPECT_EQ(LISTS * COUNT, received);
	EXPECT_TRUE(cq_empty(local->cq));
	EXPECT_TRUE(buffer_holds(&sink, 0, sink.length, 1));
}

/* The variations insert their extra CQEs after the first CQE of a CQ. */
TEST_F(card, reports_each_completion_once_and_with_its_event)
{
	for (int i = 0; i < 5; i++)
		generate_cq_event(&self->local);
	EXPECT_TRUE(cq_empty(self->local.cq));
}

TEST_F(card, keeps_a_queue_pair_working_whatever_events_it_has_had)
{
	if (has_variation("unknown-events")) {
		EXPECT_EQ(IBV_EVENT_QP_FATAL, await_async_event(self->local.context).event_type);
	}
	EXPECT_TRUE(loopback_write_works(&self->local, 3 * PAGE));
}

/*
 * A card may never flush such a request, and a program that drains the QP by posting one
 * would wait for ever.
 */
TEST_F(card, gets_no_request_for_a_queue_pair_in_the_error_state)
{
	struct ibv_send_wr send = make_wr(IBV_WR_SEND, NULL, NULL, 0), *bad_send = NULL;
	struct ibv_recv_wr receive = {}, *bad_receive = NULL;

	endpoint_set_state(&self->local, IBV_QPS_ERR);
	/* The stock provider's error numbers are negative. */
	EXPECT_EQ(EIO, abs(ibv_post_send(self->local.qp, &send, &bad_send)));
	EXPECT_EQ(&send, bad_send);
	EXPECT_EQ(EIO, abs(ibv_post_recv(self->local.qp, &receive, &bad_receive)));
	EXPECT_EQ(&receive, bad_receive);
}

TEST_F(card, stops_a_queue_pair_that_is_reset)
{
	ASSERT_TRUE(loopback_write_works(&self->local, PAGE));
	/* Upstream's driver ignores the reset of a connected iWARP QP. */
	if (is_iwarp() && lab_env_is("DRIVER", "erdma"))
		endpoint_set_state(&self->local, IBV_QPS_ERR);
	endpoint_set_state(&self->local, IBV_QPS_RESET);
	EXPECT_EQ(is_iwarp() ? IBV_QPS_ERR : IBV_QPS_RESET, endpoint_state(&self->local));
}

/* Behind the IOMMU, a write to pages that were unpinned too soon fails the run. */
TEST_F(card, has_an_mr_unpinned_only_after_it_has_destroyed_it)
{
	struct buffer source = buffer_new(self->local.pd, 8 * PAGE, 0, 0);
	uint64_t pinned = own_pinned_pages();
	struct buffer sink = buffer_new(self->local.pd, source.length, 0, ACCESS_ALL);
	struct buffer target = buffer_alias((uintptr_t)sink.data, sink.rkey);

	ASSERT_LT(pinned, own_pinned_pages());
	buffer_deregister(&sink);
	transfer(&self->local, IBV_WR_RDMA_WRITE, &source, &target, source.length);
	AWAIT(own_pinned_pages() == pinned);
	EXPECT_TRUE(is_bus_master());
}

/* This test has no fixture, because rdma_cm refuses a process whose credentials have changed. */
TEST(card_needs_cap_sys_rawio_only_if_it_lacks_extend_db)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
	struct ibv_device *device;

	REQUIRE("PROFILE", "erdma");
	device = device_open()->device;
	ASSERT_EQ(0, syscall(SYS_capget, &header, sets));
	sets[0].effective &= ~(1U << CAP_SYS_RAWIO);
	ASSERT_EQ(0, syscall(SYS_capset, &header, sets));
	if (has_variation("no-extend-db"))
		EXPECT_REFUSED(EPERM, ibv_open_device(device));
	else
		EXPECT_NE(NULL, ibv_open_device(device));
}

/* The trace shows whether the driver deletes a GID from the card while a QP still uses it. */
TEST_F(card, works_after_its_interface_has_been_down)
{
	struct endpoint again;

	shell("ip link set %s down", lab_env("NETDEV"));
	AWAIT(!port_is_active());
	shell("ip link set %s up", lab_env("NETDEV"));
	AWAIT(port_is_active());
	endpoint_open(&again);
	endpoint_loop_back(&again);
	EXPECT_TRUE(loopback_write_works(&again, PAGE));
	endpoint_close(&again);
}

TEST(driver_unloads_and_starts_the_card_again)
{
	REQUIRE("PROFILE", "erdma");
	shell("rmmod %s", lab_env("DRIVER"));
	EXPECT_FALSE(is_bus_master());
	shell("modprobe %s", lab_env("DRIVER"));
	AWAIT(port_is_active());
	/* Upstream's driver tells the card the MTU only when the MTU changes. */
	shell("mtu=$(cat /sys/class/net/%1$s/mtu) && ip link set %1$s mtu 1500 && "
	      "ip link set %1$s mtu $mtu", lab_env("NETDEV"));
}
