// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The device offers what it advertises, and refuses the rest cleanly. */
#include <fcntl.h>

#include "harness.h"

static struct ibv_device_attr limits_of(struct ibv_context *context)
{
	struct ibv_device_attr limits;

	CHECK(!ibv_query_device(context, &limits));
	return limits;
}

LOOPBACK_FIXTURE(limits, REQUIRE("DRIVER", "ferrule"); REQUIRE("PROVIDER", "ferrule"))

/* A flag may join this list together with the test that proves it. */
TEST_F(limits, every_advertised_capability_has_a_test)
{
	const unsigned int tested =
		IBV_DEVICE_MEM_MGT_EXTENSIONS |	/* kernel_verbs.sh */
		IBV_DEVICE_PORT_ACTIVE_EVENT |	/* link_down_and_up_give_events */
		IBV_DEVICE_RC_RNR_NAK_GEN |	/* send_waits_until_a_receive_is_posted */
		IBV_DEVICE_SYS_IMAGE_GUID;	/* below */
	struct ibv_device_attr_ex device;

	ASSERT_EQ(0, ibv_query_device_ex(self->local.context, NULL, &device));
	EXPECT_EQ(0, device.device_cap_flags_ex & ~(uint64_t)tested);
	EXPECT_EQ(0, device.orig_attr.device_cap_flags & ~tested);
	EXPECT_EQ(0, device.odp_caps.general_caps);
	EXPECT_NE(0, device.orig_attr.sys_image_guid);
	EXPECT_NE(IBV_ATOMIC_NONE, device.orig_attr.atomic_cap);
}

TEST_F(limits, what_is_not_advertised_is_not_supported)
{
	struct ibv_device_attr limits = limits_of(self->local.context);
	struct ibv_qp_init_attr uc = endpoint_qp_attr(&self->local, IBV_QPT_UC);
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 1, .max_sge = 1 } };

	EXPECT_EQ(0, limits.max_srq);
	EXPECT_REFUSED(EOPNOTSUPP, ibv_create_srq(self->local.pd, &srq));
	EXPECT_EQ(0, limits.max_mw);
	EXPECT_REFUSED(EOPNOTSUPP, ibv_alloc_mw(self->local.pd, IBV_MW_TYPE_1));
	EXPECT_REFUSED(EOPNOTSUPP, ibv_create_qp(self->local.pd, &uc));
	EXPECT_EQ(0, limits.max_mcast_grp);
}

static struct ibv_qp *create_qp(struct endpoint *local, struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr attr = endpoint_qp_attr(local, IBV_QPT_RC);

	attr.cap = cap;
	return ibv_create_qp(local->pd, &attr);
}

TEST_F(limits, oversized_request_is_einval_and_logs_nothing)
{
	struct ibv_device_attr limits = limits_of(self->local.context);
	const struct ibv_qp_cap caps[] = {
		{ limits.max_qp_wr + 1, 1, 1, 1, 0 },
		{ 1, limits.max_qp_wr + 1, 1, 1, 0 },
		{ 1, 1, MAX_SEND_SGE + 1, 1, 0 },
		{ 1, 1, 1, limits.max_sge + 1, 0 },
		{ 1, 1, 1, 1, MAX_INLINE + 1 },
		{ UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX },
	};
	int kernel_log = open("/dev/kmsg", O_RDONLY | O_NONBLOCK);
	int own_log = memfd_create("stderr", 0), real_stderr = dup(STDERR_FILENO);
	char text[1024] = "";

	ASSERT_EQ(0, lseek(kernel_log, 0, SEEK_END));
	dup2(own_log, STDERR_FILENO);
	for (size_t i = 0; i < ARRAY_SIZE(caps); i++)
		EXPECT_REFUSED(EINVAL, create_qp(&self->local, caps[i]));
	EXPECT_REFUSED(EINVAL, ibv_create_cq(self->local.context, limits.max_cqe + 1, NULL, NULL, 0));
	EXPECT_REFUSED(EINVAL, ibv_create_cq(self->local.context, -1, NULL, NULL, 0));
	dup2(real_stderr, STDERR_FILENO);

	EXPECT_EQ(0, pread(own_log, text, sizeof(text) - 1, 0))
		TH_LOG("%s", text);
	/* The kernel has other things to say at any time. */
	while (memset(text, 0, sizeof(text)), read(kernel_log, text, sizeof(text) - 1) > 0) {
		EXPECT_FALSE(strstr(text, "ferrule") || strstr(text, "infiniband"))
			TH_LOG("%s", text);
	}
}

TEST_F(limits, largest_queues_hold_what_they_advertise)
{
	struct ibv_device_attr limits = limits_of(self->local.context);
	struct endpoint *local = &self->local;
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND };

	endpoint_destroy_qp(local);
	ASSERT_EQ(0, ibv_destroy_cq(local->cq));
	local->cq = ibv_create_cq(local->context, limits.max_cqe, NULL, NULL, 0);
	ASSERT_NE(NULL, local->cq);
	ASSERT_GE(local->cq->cqe, limits.max_cqe);
	local->qp = create_qp(local, (struct ibv_qp_cap){ limits.max_qp_wr, limits.max_qp_wr,
							  MAX_SEND_SGE, limits.max_sge, MAX_INLINE });
	ASSERT_NE(NULL, local->qp);
	local->address.qpn = local->qp->qp_num;
	endpoint_connect(local, &local->address);

	for (int i = 0; i < limits.max_qp_wr; i++)
		post_recv(local, (struct ibv_sge){}, i);
	for (int i = 0; i < limits.max_qp_wr; i++)
		post_send(local, &send);
	for (int i = 0; i < limits.max_qp_wr; i++) {
		struct ibv_wc wc = await_completion(local->cq);

		ASSERT_STATUS(IBV_WC_SUCCESS, wc.status);
		ASSERT_EQ(i, wc.wr_id);
	}
}

/* A kind of object that the device has a fixed number of. */
struct kind {
	/* In the output of "rdma resource", if it is there. */
	const char *name;
	void *(*create)(struct endpoint *local);
	int (*destroy)(void *object);
};

static void *create_pd(struct endpoint *local)
{
	return ibv_alloc_pd(local->context);
}

static void *create_mr(struct endpoint *local)
{
	return ibv_reg_mr(local->pd, local, 1, 0);
}

static void *create_cq(struct endpoint *local)
{
	return ibv_create_cq(local->context, 1, NULL, NULL, 0);
}

static void *create_small_qp(struct endpoint *local)
{
	return create_qp(local, (struct ibv_qp_cap){ 1, 1, 1, 1, 0 });
}

static void *create_ah(struct endpoint *local)
{
	struct ibv_ah_attr route = endpoint_route(local, &local->address);

	return ibv_create_ah(local->pd, &route);
}

static int destroy_pd(void *pd) { return ibv_dealloc_pd(pd); }
static int destroy_mr(void *mr) { return ibv_dereg_mr(mr); }
static int destroy_cq(void *cq) { return ibv_destroy_cq(cq); }
static int destroy_qp(void *qp) { return ibv_destroy_qp(qp); }
static int destroy_ah(void *ah) { return ibv_destroy_ah(ah); }

static void exhaust(struct __test_metadata *_metadata, struct endpoint *local, int advertised,
		    struct kind kind)
{
	struct usage before = usage_now();
	void **objects = calloc(advertised + 1, sizeof(*objects));
	/* The kernel's own objects, and the fixture's, count against the limit. */
	const char *listed = strstr(before.resources, kind.name);
	int existing = listed ? atoi(listed + strlen(kind.name)) : 0;
	int count = 0, error;

	while (count <= advertised && (objects[count] = kind.create(local)))
		count++;
	error = errno;
	ASSERT_GE(count + existing, advertised)
		TH_LOG("%s", strerror(error));
	ASSERT_LE(count, advertised);
	EXPECT_EQ(ENOMEM, error);

	ASSERT_EQ(0, kind.destroy(objects[count / 2]));
	objects[count / 2] = kind.create(local);
	ASSERT_NE(NULL, objects[count / 2]);

	while (count) {
		ASSERT_EQ(0, kind.destroy(objects[--count]));
	}
	EXPECT_TRUE(usage_is(&before));
	EXPECT_TRUE(loopback_write_works(local, PAGE));
}

LOOPBACK_FIXTURE(exhaustion, REQUIRE("DRIVER", "ferrule"); REQUIRE("PROVIDER", "ferrule"))

#define EXHAUST(object, create)							\
	TEST_F(exhaustion, every_advertised_##object##_can_be_created_and_no_more) \
	{									\
		exhaust(_metadata, &self->local, limits_of(self->local.context).max_##object, \
			(struct kind){ #object " ", create, destroy_##object });\
	}

EXHAUST(pd, create_pd)
EXHAUST(mr, create_mr)
EXHAUST(cq, create_cq)
EXHAUST(qp, create_small_qp)
EXHAUST(ah, create_ah)
