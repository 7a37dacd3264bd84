// SPDX-License-Identifier: GPL-2.0 OR MIT
/* On iWARP, rdma_cm identifies a QP by its QPN. A process can connect only its own QPs. */
#include <sys/wait.h>

#include "harness.h"

FIXTURE(ownership) {
	struct peer peer;
	struct endpoint active, passive;
	uint32_t foreign_qpn;
};

FIXTURE_VARIANT(ownership) {
	bool kernel;
};

FIXTURE_VARIANT_ADD(ownership, of_another_process) { false };
FIXTURE_VARIANT_ADD(ownership, of_the_kernel) { true };

FIXTURE_SETUP(ownership)
{
	REQUIRE("MODE", "iwarp");
	REQUIRE("DRIVER", "ferrule");
	self->peer = peer_start(ONE_GUEST);
	if (variant->kernel)
		self->foreign_qpn = atoi(shell("modprobe ferrule_selftest && "
					       "cat /sys/module/ferrule_selftest/parameters/idle_qp"));
	else
		self->foreign_qpn = peer_create_qp(&self->peer, IBV_QPT_RC).qpn;

	endpoint_open(&self->active);
	endpoint_open(&self->passive);
	endpoint_create_qp(&self->active, IBV_QPT_RC);
	endpoint_create_qp(&self->passive, IBV_QPT_RC);
	cm_listen(&self->passive);
}

FIXTURE_TEARDOWN(ownership)
{
	EXPECT_NE(NULL, strstr(shell("rdma resource show qp link $FERRULE_DEV/- lqpn %u",
				     self->foreign_qpn), "state INIT"));
	endpoint_close(&self->active);
	endpoint_close(&self->passive);
	peer_stop(&self->peer);
	if (variant->kernel)
		shell("rmmod ferrule_selftest");
}

/* These two functions return 0 or an errno value. */
static int connect_as(struct endpoint *endpoint, uint32_t qpn)
{
	return rdma_connect(endpoint->id, &(struct rdma_conn_param){ .qp_num = qpn }) ? errno : 0;
}

static int accept_as(struct endpoint *endpoint, uint32_t qpn)
{
	return rdma_accept(endpoint->id, &(struct rdma_conn_param){ .qp_num = qpn }) ? errno : 0;
}

TEST_F(ownership, is_checked_on_connecting)
{
	cm_resolve(&self->active, &self->passive.address);
	EXPECT_EQ(EPERM, connect_as(&self->active, self->foreign_qpn));

	ASSERT_EQ(0, connect_as(&self->active, self->active.qp->qp_num));
	cm_expect(&self->passive, RDMA_CM_EVENT_CONNECT_REQUEST);
	ASSERT_EQ(0, accept_as(&self->passive, self->passive.qp->qp_num));
	cm_expect(&self->active, RDMA_CM_EVENT_ESTABLISHED);
}

TEST_F(ownership, is_checked_on_accepting)
{
	cm_connect(&self->active, &self->passive.address, NULL);
	cm_expect(&self->passive, RDMA_CM_EVENT_CONNECT_REQUEST);
	EXPECT_EQ(EPERM, accept_as(&self->passive, self->foreign_qpn));
	cm_expect(&self->active, RDMA_CM_EVENT_REJECTED);
}

/* A process that has the context's file descriptor could use the QP through any other verb too. */
TEST(child_that_inherits_the_context_may_connect_its_queue_pair)
{
	struct endpoint local, child;
	pid_t pid;
	int status;

	REQUIRE("MODE", "iwarp");
	endpoint_open(&local);
	endpoint_create_qp(&local, IBV_QPT_RC);
	child = endpoint_sibling(&local);
	ASSERT_LE(0, pid = fork());
	if (!pid) {
		cm_resolve(&child, &(struct address){ local.address.gid, .port = 18603 });
		_exit(connect_as(&child, local.qp->qp_num));
	}
	ASSERT_EQ(pid, waitpid(pid, &status, 0));
	EXPECT_EQ(0, status);
	endpoint_close(&local);
}
