// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Each allocation and each command fails in turn: in probe, and in the verbs. */
#include <fcntl.h>

#include "harness.h"
#include "inject.h"
#include "load.h"
#include "sabotage.h"

#define DRIVER "/sys/bus/pci/drivers/ferrule"

/* An MR of this size needs a translation table of two levels. */
#define LARGE (3 * MIB)

#define FOR_EACH_STEP(name)							\
	FIXTURE_VARIANT(name) { enum step step; };				\
	FIXTURE_VARIANT_ADD(name, allocation) { ALLOCATION };			\
	FIXTURE_VARIANT_ADD(name, command) { COMMAND }

#define REQUIRE_INJECTION()							\
	do {									\
		REQUIRE("SABOTAGE", "1");					\
		REQUIRE_EXTENDED();						\
		if (variant->step == ALLOCATION)				\
			REQUIRE("KERNEL", "debug");				\
	} while (0)

/* Writes to a sysfs file from this thread, to which the fault injection applies. */
static bool store(int fd, const char *text)
{
	return pwrite(fd, text, strlen(text), 0) > 0;
}

static int attribute(const char *path)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);

	CHECK(fd >= 0);
	return fd;
}

static const char *function_name(void)
{
	return strrchr(pci_function(), '/') + 1;
}

static void rebind(void)
{
	shell("cd " DRIVER " && echo %1$s >unbind && echo %1$s >bind", function_name());
}

FIXTURE(verb) {
	struct usage idle;
	struct endpoint local;
	struct buffer small, large;
	int dma_buf;
	union ibv_gid group;
	struct ibv_ah_attr ah_attr;
};

FOR_EACH_STEP(verb);

FIXTURE_SETUP(verb)
{
	REQUIRE_INJECTION();
	REQUIRE("MODE", "roce");
	self->idle = usage_snapshot();
	endpoint_open(&self->local);
	endpoint_create_srq(&self->local, 4, 1);
	endpoint_create_qp(&self->local, IBV_QPT_UD);
	self->small = buffer_new(self->local.pd, PAGE, 0, ACCESS_ALL);
	self->large = buffer_map(LARGE, 0);
	self->dma_buf = buffer_export(&(struct buffer){ .map_length = 8 * PAGE });
	self->group = group_gid(IPV4, 1);
	self->ah_attr = endpoint_ah_attr(&self->local, &self->local.address);
}

FIXTURE_TEARDOWN(verb)
{
	ibv_close_device(self->local.context);
	close(self->dma_buf);
	if (!is_bus_master())
		rebind();
	EXPECT_TRUE(device_works());
	EXPECT_TRUE(usage_equals(&self->idle));
}

/*
 * Runs @attempt repeatedly, and fails its first step, then its second, and so on until a
 * run has no failure. @attempt is true if it succeeds, and @undo follows each success. An
 * attempt may succeed although an allocation failed, because the kernel has fallbacks, or
 * although one of the first @optional commands failed.
 */
#define SWEEP(attempt, undo)							\
	do {									\
		int steps, errors = 0;						\
		bool triggered = true;						\
										\
		for (steps = 0; triggered; steps += triggered) {		\
			uint64_t pinned = own_pinned_pages();			\
			uint32_t objects = adapter_objects();			\
			bool worked;						\
										\
			inject(variant->step, steps);				\
			worked = (attempt);					\
			triggered = injection_triggered(variant->step);		\
			if (!triggered || (variant->step == COMMAND && steps >= optional)) { \
				ASSERT_EQ(!triggered, worked)			\
					TH_LOG("at step %d", steps);		\
			}							\
			if (worked) {						\
				undo;						\
			} else {						\
				errors++;					\
				ASSERT_EQ(pinned, own_pinned_pages());		\
			}							\
			ASSERT_EQ(objects, adapter_objects());			\
		}								\
		note("measured: %d steps, %d errors", steps, errors);		\
		failures += errors;						\
	} while (0)

#define SWEEPS(name, ...)							\
	TEST_F(verb, name##_fails_cleanly)					\
	{									\
		__attribute__((unused)) struct endpoint *local = &self->local;	\
		int optional = 0, failures = 0;					\
										\
		__VA_ARGS__;							\
		EXPECT_GT(failures, 0);						\
	}

/*
 * Sweeps the creation of a kind of object. Then the adapter refuses to destroy one, which
 * the verb cannot report, so the driver must stop the adapter.
 */
#define OBJECT(name, create, destroy)						\
	SWEEPS(making_##name,							\
		void *object;							\
										\
		SWEEP(object = (create), ASSERT_EQ(0, destroy(object)));	\
		ASSERT_NE(NULL, object = (create));				\
		inject(COMMAND, 0);						\
		ASSERT_EQ(0, destroy(object));					\
		ASSERT_TRUE(injection_triggered(COMMAND));			\
		ASSERT_FALSE(is_bus_master()))

/* Allocating a PD needs no command, so this also registers an MR. */
static void *pd_with_mr(struct ibv_context *context, const struct buffer *memory)
{
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_mr *mr = pd ? ibv_reg_mr(pd, memory->data, memory->length, 0) : NULL;

	if (pd && !mr)
		CHECK(!ibv_dealloc_pd(pd));
	return mr;
}

static int destroy_with_pd(struct ibv_mr *mr)
{
	struct ibv_pd *pd = mr->pd;

	return ibv_dereg_mr(mr) ?: ibv_dealloc_pd(pd);
}

static void *large_queue_pair(struct endpoint *local)
{
	struct ibv_qp_init_attr attr = endpoint_qp_attr(local, IBV_QPT_RC);

	attr.srq = NULL;
	attr.cap.max_send_wr = attr.cap.max_recv_wr = 1024;
	return ibv_create_qp(local->pd, &attr);
}

OBJECT(a_context, ibv_open_device(local->context->device), ibv_close_device)
OBJECT(a_pd_and_an_mr, pd_with_mr(local->context, &self->small), destroy_with_pd)
OBJECT(a_large_mr, ibv_reg_mr(local->pd, self->large.data, LARGE, ACCESS_ALL), ibv_dereg_mr)
OBJECT(a_dma_buf_mr, ibv_reg_dmabuf_mr(local->pd, 0, 8 * PAGE, 0, self->dma_buf, ACCESS_ALL),
       ibv_dereg_mr)
OBJECT(an_mw, ibv_alloc_mw(local->pd, IBV_MW_TYPE_2), ibv_dealloc_mw)
OBJECT(a_completion_queue, ibv_create_cq(local->context, 1024, NULL, NULL, 0), ibv_destroy_cq)
OBJECT(an_srq, ibv_create_srq(local->pd, &(struct ibv_srq_init_attr){ .attr = { 1024, 1 } }),
       ibv_destroy_srq)
OBJECT(a_queue_pair, large_queue_pair(local), ibv_destroy_qp)
OBJECT(an_address_handle, ibv_create_ah(local->pd, &self->ah_attr), ibv_destroy_ah)

static int move_mr(struct ibv_mr *mr, const struct buffer *to)
{
	return ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, to->data, to->length, 0);
}

static int resize_srq(struct ibv_srq *srq, uint32_t requests)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = requests }, IBV_SRQ_MAX_WR);
}

SWEEPS(moving_an_mr,
	SWEEP(!move_mr(self->small.mr, &self->large),
	      ASSERT_EQ(0, move_mr(self->small.mr, &self->small))))

SWEEPS(changing_a_completion_queue,
	struct ibv_modify_cq_attr moderation = { IBV_CQ_ATTR_MODERATE, { 2, 2 } };

	SWEEP(!ibv_resize_cq(local->cq, 1024), ASSERT_EQ(0, ibv_resize_cq(local->cq, 16)));
	SWEEP(!ibv_modify_cq(local->cq, &moderation), ))

SWEEPS(changing_an_srq,
	struct ibv_srq_attr attr = { .srq_limit = 1 };

	SWEEP(!resize_srq(local->srq, 1024), ASSERT_EQ(0, resize_srq(local->srq, 4)));
	SWEEP(!ibv_modify_srq(local->srq, &attr, IBV_SRQ_LIMIT), );
	SWEEP(!ibv_query_srq(local->srq, &attr), ))

SWEEPS(joining_a_group,
	/* ib_core queries the QP's port first, and tolerates a failure of that query. */
	optional = 1;
	endpoint_modify_to_rtr(local, &local->address);
	SWEEP(!ibv_attach_mcast(local->qp, &self->group, 0),
	      ASSERT_EQ(0, ibv_detach_mcast(local->qp, &self->group, 0))))

/* Moves the QP through each state, starting with RESET wherever an earlier attempt stopped. */
static bool passes_each_state(struct endpoint *local)
{
	struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET }, error = { .qp_state = IBV_QPS_ERR };
	struct ibv_qp_attr change = { .min_rnr_timer = 1 };
	struct ibv_qp_init_attr init;

	return !ibv_modify_qp(local->qp, &reset, IBV_QP_STATE) &&
	       !endpoint_try_modify_to(local, &local->address, IBV_QPS_RTS) &&
	       !ibv_modify_qp(local->qp, &change, IBV_QP_MIN_RNR_TIMER) &&
	       !ibv_query_qp(local->qp, &change, IBV_QP_STATE, &init) &&
	       !ibv_modify_qp(local->qp, &error, IBV_QP_STATE);
}

SWEEPS(changing_a_queue_pair,
	local->settings.path_mtu = IBV_MTU_1024;
	endpoint_create_qp(local, IBV_QPT_RC);
	SWEEP(passes_each_state(local), ))

FIXTURE(kernel) {
	int unused;
};

FOR_EACH_STEP(kernel);

FIXTURE_SETUP(kernel)
{
	REQUIRE_INJECTION();
}

FIXTURE_TEARDOWN(kernel)
{
	EXPECT_TRUE(device_works());
}

TEST_F(kernel, verbs_fail_cleanly)
{
	struct usage idle = usage_snapshot();
	int run, steps, errors = 0, stops = 0;
	uint32_t objects;
	bool triggered = true;

	shell("modprobe ferrule_selftest");
	run = attribute(MODULE_PARAMETERS "/run");
	objects = adapter_objects();
	for (steps = 0; triggered; steps += triggered) {
		bool worked;

		inject(variant->step, steps);
		worked = store(run, "makes_one_of_each_object");
		triggered = injection_triggered(variant->step);
		ASSERT_TRUE(worked || triggered);
		errors += !worked;
		/*
		 * The driver stops the adapter if that refuses to stop a QP or to destroy
		 * an object.
		 */
		if (!is_bus_master()) {
			ASSERT_EQ(COMMAND, variant->step);
			stops++;
			rebind();
		}
		ASSERT_EQ(objects, adapter_objects());
	}
	note("measured: %d steps, %d errors, %d stops", steps, errors, stops);
	close(run);
	shell("rmmod ferrule_selftest");
	EXPECT_GT(errors, 0);
	EXPECT_TRUE(usage_equals(&idle));
}

static bool mentions_the_driver(const char *path)
{
	FILE *file = fopen(path, "r");
	bool found = false;
	char line[256];

	CHECK(file);
	while (fgets(line, sizeof(line), file))
		found |= !!strstr(line, "ferrule");
	fclose(file);
	return found;
}

/*
 * Probe may still succeed if setting a GID or the MTU fails, or if one of ib_core's clients
 * does.
 */
TEST_F_TIMEOUT(kernel, probe_fails_cleanly, 1700)
{
	int bind = attribute(DRIVER "/bind"), unbind = attribute(DRIVER "/unbind");
	const char *name = function_name();
	bool triggered = true, bound = true;
	int steps, runs = 0, errors = 0, harmless = 0;

	ASSERT_TRUE(mentions_the_driver("/proc/interrupts") && mentions_the_driver("/proc/iomem"));
	if (variant->step == ALLOCATION)
		inject_near_driver();
	/*
	 * Probe ends with many harmless steps while ib_mad fills its receive queue. Only a
	 * sample is tried.
	 */
	for (steps = 0; triggered; steps += harmless < 64 ? 1 : 64, runs += triggered) {
		ASSERT_TRUE(!bound || store(unbind, name));
		ASSERT_FALSE(mentions_the_driver("/proc/interrupts"));
		ASSERT_FALSE(mentions_the_driver("/proc/iomem"));
		ASSERT_FALSE(is_bus_master());
		ASSERT_EQ(0, read_number("%s/enable", pci_function()));

		inject(variant->step, steps);
		bound = store(bind, name);
		triggered = injection_triggered(variant->step);
		ASSERT_TRUE(bound || triggered);
		errors += !bound;
		harmless = bound ? harmless + 1 : 0;
	}
	note("measured: %d steps, %d errors", runs, errors);
	EXPECT_GT(errors, 0);
}
