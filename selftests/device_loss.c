// SPDX-License-Identifier: GPL-2.0 OR MIT
/* No process waits for ever on a device whose adapter has died, or whose driver has been removed. */
#include "harness.h"
#include "sabotage.h"
#include "tool.h"

#define REQUESTS 8

FIXTURE(device_loss) {
	struct endpoint local;
};

FIXTURE_VARIANT(device_loss) {
	bool adapter_dies;
};

FIXTURE_VARIANT_ADD(device_loss, adapter_dies) { true };
FIXTURE_VARIANT_ADD(device_loss, module_is_removed) { false };

FIXTURE_SETUP(device_loss)
{
	REQUIRE("SABOTAGE", "1");
	REQUIRE("DRIVER", "ferrule");
	REQUIRE("MODE", "roce");
	endpoint_open(&self->local);
}

FIXTURE_TEARDOWN(device_loss)
{
	EXPECT_EQ(0, ibv_close_device(self->local.context));
	sabotage(BEHAVE, 0);
	shell("modprobe -r ferrule && modprobe ferrule");
}

#define LOSE_DEVICE() (variant->adapter_dies ? sabotage(DIE, 0) : (void)shell("rmmod ferrule"))

/* Posts an unsignaled send, which stays pending while the remote QP has no receive. */
static void post_empty_send(struct endpoint *endpoint, uint64_t wr_id)
{
	post_send(endpoint, &(struct ibv_send_wr){ .wr_id = wr_id, .opcode = IBV_WR_SEND });
}

/*
 * Returns true if the CQ holds exactly @count flushed requests, with wr_ids from @first in
 * order.
 */
static bool are_flushed(struct endpoint *endpoint, uint64_t first, int count)
{
	for (uint64_t wr_id = first; wr_id < first + count; wr_id++) {
		struct ibv_wc wc = await_completion(endpoint->cq);

		if (wc.status != IBV_WC_WR_FLUSH_ERR || wc.wr_id != wr_id ||
		    wc.qp_num != endpoint->qp->qp_num) {
			note("request %lu of queue pair %u ended with \"%s\"", wc.wr_id, wc.qp_num,
			     ibv_wc_status_str(wc.status));
			return false;
		}
	}
	return cq_empty(endpoint->cq);
}

TEST_F(device_loss, flushes_each_request_once_after_those_that_had_completed)
{
	struct endpoint *sender = &self->local, receiver = endpoint_sibling(sender);
	struct ibv_send_wr write = make_wr(IBV_WR_RDMA_WRITE, NULL, NULL, 0);

	ASSERT_NE(NULL, receiver.cq = ibv_create_cq(sender->context, REQUESTS, NULL, NULL, 0));
	endpoint_loop_back(sender);
	endpoint_loop_back(&receiver);
	ASSERT_EQ(0, ibv_req_notify_cq(sender->cq, 0));
	post_send(sender, &write);
	await_cq_event(sender->cq);
	for (int i = 0; i < REQUESTS; i++) {
		post_empty_send(sender, i);
		post_recv(&receiver, (struct ibv_sge){}, i);
	}
	ASSERT_TRUE(cq_empty(receiver.cq));

	LOSE_DEVICE();
	EXPECT_TRUE(are_flushed(&receiver, 0, REQUESTS));
	ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(sender->cq).status);
	EXPECT_TRUE(are_flushed(sender, 0, REQUESTS));

	post_empty_send(sender, REQUESTS);
	EXPECT_TRUE(are_flushed(sender, REQUESTS, 1));
	post_recv(&receiver, (struct ibv_sge){}, REQUESTS);
	EXPECT_TRUE(are_flushed(&receiver, REQUESTS, 1));
}

TEST_F(device_loss, flushes_a_shared_receive_queue)
{
	struct endpoint *local = &self->local;

	REQUIRE_EXTENDED();
	endpoint_create_srq(local, REQUESTS, 1);
	endpoint_loop_back(local);
	post_recv(local, (struct ibv_sge){}, 7);

	LOSE_DEVICE();
	EXPECT_TRUE(are_flushed(local, 7, 1));
}

/* The test reads events until the channel fails, as a program does whose CQ stays empty. */
TEST_F(device_loss, ends_the_wait_for_a_completion_event)
{
	struct ibv_comp_channel *channel = self->local.channel;
	struct ibv_cq *cq;
	void *context;

	ASSERT_EQ(0, ibv_req_notify_cq(self->local.cq, 0));
	LOSE_DEVICE();
	do {
		ASSERT_TRUE(await_readable(channel->fd));
	} while (!ibv_get_cq_event(channel, &cq, &context));
	EXPECT_EQ(EIO, errno);
}

/* Starts a tool's server and client, and waits until they have exchanged data. */
static void start_pair(struct tool tools[2], const char *server, const char *client)
{
	uint64_t bytes = port_traffic().tx_bytes;

	tool_start(&tools[0], server);
	CHECK(tool_listens(&tools[0]));
	tool_start(&tools[1], client);
	AWAIT(port_traffic().tx_bytes > bytes + 64 * KIB);
}

#define EXPECT_PAIR_TO_END(server, client)					\
	do {									\
		struct tool tools[2];						\
										\
		start_pair(tools, server, client);				\
		LOSE_DEVICE();							\
		EXPECT_TRUE(tool_ends(&tools[0]));				\
		EXPECT_TRUE(tool_ends(&tools[1]));				\
	} while (0)

#define PINGPONG "ibv_rc_pingpong -d $FERRULE_DEV -g $FERRULE_GID -e -n 1000000000"

TEST_F(device_loss, ends_ibv_rc_pingpong)
{
	EXPECT_PAIR_TO_END(PINGPONG, PINGPONG " guest1");
}

/* The main thread of rping waits for an rdma_cm event, so a flush alone does not end it. */
TEST_F(device_loss, ends_rping)
{
	EXPECT_PAIR_TO_END("rping -s -S 4096", "rping -c -S 4096 -a guest1");
}
