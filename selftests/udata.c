// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The driver checks the data that a provider adds to uverbs commands. */
#include "harness.h"
#include "raw.h"

/* The mapping has the queues for one more CQ or QP, then their doorbell records, then a hole. */
#define QUEUES_LENGTH (2 * PAGE)

/* Both create commands take the same driver data. @unknown lets a test pass too much of it. */
struct queue_request {
	struct erdma_ureq_create_qp known;
	uint64_t unknown;
};

FIXTURE(udata) {
	struct raw raw;
	uint8_t *hole;
	struct queue_request request;
	size_t request_size, reply_size;
	struct usage before;
};

FIXTURE_VARIANT(udata) { uint32_t command; };
FIXTURE_VARIANT_ADD(udata, create_cq) { IB_USER_VERBS_CMD_CREATE_CQ };
FIXTURE_VARIANT_ADD(udata, create_qp) { IB_USER_VERBS_CMD_CREATE_QP };

static int create(FIXTURE_DATA(udata) *self, uint32_t command)
{
	struct ib_uverbs_create_cq cq = { .cqe = QUEUES_LENGTH / RAW_ENTRY_SIZE,
					  .comp_channel = -1 };
	struct ib_uverbs_create_qp qp;
	bool is_cq = command == IB_USER_VERBS_CMD_CREATE_CQ;
	struct ib_uverbs_create_qp_resp reply;

	raw_qp_command(&self->raw, &qp);
	return raw_execute(self->raw.fd, (struct raw_command){
		.command = command,
		.core = is_cq ? (void *)&cq : &qp,
		.core_size = is_cq ? sizeof(cq) : sizeof(qp),
		.driver = &self->request,
		.driver_size = self->request_size,
		.core_reply = &reply,
		.core_reply_size = is_cq ? sizeof(struct ib_uverbs_create_cq_resp) : sizeof(reply),
		.driver_reply_size = self->reply_size,
	});
}

static void make_well_formed(FIXTURE_DATA(udata) *self)
{
	self->request = (struct queue_request){ .known = {
		.qbuf_va = (uintptr_t)self->hole - PAGE - QUEUES_LENGTH,
		.qbuf_len = QUEUES_LENGTH,
		.db_record_va = (uintptr_t)self->hole - PAGE,
	} };
	self->request_size = sizeof(self->request.known);
	self->reply_size = sizeof(struct erdma_uresp_create_qp);
}

FIXTURE_SETUP(udata)
{
	uint8_t *pages;

	REQUIRE("DRIVER", "ferrule");
	raw_open(&self->raw);
	pages = mmap(NULL, QUEUES_LENGTH + 2 * PAGE, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	ASSERT_NE(MAP_FAILED, pages);
	self->hole = pages + QUEUES_LENGTH + PAGE;
	ASSERT_EQ(0, mprotect(self->hole, PAGE, PROT_NONE));
	make_well_formed(self);
	self->before = usage_snapshot();
}

/* The failed command must leak nothing. As a control, the well-formed command must work. */
FIXTURE_TEARDOWN(udata)
{
	EXPECT_TRUE(usage_equals(&self->before));
	make_well_formed(self);
	EXPECT_EQ(0, create(self, variant->command));
}

#define REFUSED(name, error, fault)						\
	TEST_F(udata, name##_is_refused)					\
	{									\
		fault;								\
		EXPECT_EQ(error, create(self, variant->command));		\
	}

#define KNOWN self->request.known

REFUSED(missing_request, EINVAL, self->request_size = 0)
REFUSED(short_request, EINVAL, self->request_size -= 8)
REFUSED(unknown_field, EOPNOTSUPP, self->request.unknown = 1; self->request_size += 8)
REFUSED(queue_too_small, EINVAL, KNOWN.qbuf_len = RAW_QUEUE_SIZE)
REFUSED(misaligned_queue, EINVAL, KNOWN.qbuf_va += 1)
REFUSED(queue_that_runs_into_a_hole, EFAULT, KNOWN.qbuf_va = (uintptr_t)self->hole - RAW_QUEUE_SIZE)
REFUSED(queue_that_wraps, EINVAL, KNOWN.qbuf_va = -PAGE)
REFUSED(doorbell_record_in_a_hole, EFAULT, KNOWN.db_record_va = (uintptr_t)self->hole)
REFUSED(doorbell_record_across_two_pages, EINVAL, KNOWN.db_record_va -= 4)

/* A context like the stock provider's cannot get the extensions merely by calling their verbs. */
TEST(context_that_has_not_negotiated_is_refused_the_extensions)
{
	struct ib_uverbs_create_srq srq = { .max_wr = 1, .max_sge = 1 };
	struct ib_uverbs_alloc_mw window = { .mw_type = IBV_MW_TYPE_1 };
	struct ib_uverbs_resize_cq resize = { .cqe = 256 };
	struct ib_uverbs_create_qp unreliable;
	struct ib_uverbs_create_qp_resp reply;
	struct raw raw;
	const struct raw_command commands[] = {
		{ IB_USER_VERBS_CMD_CREATE_SRQ, RAW_PART(core, &srq), RAW_PART(core_reply, &reply) },
		{ IB_USER_VERBS_CMD_ALLOC_MW, RAW_PART(core, &window), RAW_PART(core_reply, &reply) },
		{ IB_USER_VERBS_CMD_RESIZE_CQ, RAW_PART(core, &resize), RAW_PART(core_reply, &reply) },
		{ IB_USER_VERBS_CMD_CREATE_QP, RAW_PART(core, &unreliable),
		  RAW_PART(core_reply, &reply) },
	};

	REQUIRE("DRIVER", "ferrule");
	raw_open(&raw);
	srq.pd_handle = window.pd_handle = raw.pd_handle;
	resize.cq_handle = raw.cq_handle;
	raw_qp_command(&raw, &unreliable);
	unreliable.qp_type = IBV_QPT_UC;
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		EXPECT_EQ(EOPNOTSUPP, raw_execute(raw.fd, commands[i]))
			TH_LOG("with command %u", commands[i].command);
	}
}

TEST(address_handle_with_an_unknown_field_is_refused)
{
	struct ib_uverbs_create_ah command = { .attr = { .is_global = 1, .port_num = PORT } };
	struct ib_uverbs_create_ah_resp reply;
	struct ferrule_uresp_create_ah number;
	struct endpoint local = {};
	uint64_t unknown = 1;
	const struct raw_command create_ah = {
		IB_USER_VERBS_CMD_CREATE_AH, RAW_PART(core, &command), RAW_PART(driver, &unknown),
		RAW_PART(core_reply, &reply), RAW_PART(driver_reply, &number),
	};

	REQUIRE("DRIVER", "ferrule");
	REQUIRE("PROVIDER", "ferrule");
	endpoint_open(&local);
	endpoint_loop_back(&local);
	command.pd_handle = local.pd->handle;
	command.attr.grh.sgid_index = local.gid_index;
	memcpy(command.attr.grh.dgid, &local.address.gid, sizeof(local.address.gid));

	EXPECT_EQ(EOPNOTSUPP, raw_execute(local.context->cmd_fd, create_ah));
	unknown = 0;
	EXPECT_EQ(0, raw_execute(local.context->cmd_fd, create_ah));
}

/* Creates a context on a new file and stores the features granted. Returns 0 or an errno value. */
static int negotiate(struct ferrule_negotiation *wanted, size_t reply_size,
		     struct ferrule_negotiation *granted)
{
	struct ferrule_uresp_alloc_ctx context = {};
	struct ib_uverbs_get_context command = {};
	struct ib_uverbs_get_context_resp reply;
	int error = raw_execute(raw_open_file(), (struct raw_command){
		IB_USER_VERBS_CMD_GET_CONTEXT, RAW_PART(core, &command), RAW_PART(driver, wanted),
		RAW_PART(core_reply, &reply),
		.driver_reply = &context, .driver_reply_size = reply_size,
	});

	*granted = context.granted;
	return error;
}

#define FULL_REPLY sizeof(struct ferrule_uresp_alloc_ctx)

TEST(context_gets_only_known_features_that_it_asks_for)
{
	struct ferrule_negotiation wanted = { FERRULE_ABI_SIGNATURE, ~0ULL }, granted;

	REQUIRE("DRIVER", "ferrule");
	ASSERT_EQ(0, negotiate(&wanted, FULL_REPLY, &granted));
	EXPECT_EQ(FERRULE_ABI_SIGNATURE, granted.signature);
	EXPECT_EQ(FERRULE_FEATURE_AH_NUMBER | FERRULE_FEATURE_CQ_STATUS |
		  (lab_env_is("PROFILE", "extended") ?
		   FERRULE_FEATURE_EXTENDED_QUEUES | FERRULE_FEATURE_CHAINS |
		   FERRULE_FEATURE_DB_SUPPRESSION : 0),
		  granted.features);

	wanted.features = FERRULE_FEATURE_CHAINS | FERRULE_FEATURE_DB_SUPPRESSION;
	ASSERT_EQ(0, negotiate(&wanted, FULL_REPLY, &granted));
	EXPECT_EQ(0, granted.features);

	wanted.features = 0;
	ASSERT_EQ(0, negotiate(&wanted, FULL_REPLY, &granted));
	EXPECT_EQ(0, granted.features);
}

TEST(context_with_a_foreign_signature_gets_the_base_interface)
{
	struct ferrule_negotiation wanted = { FERRULE_ABI_SIGNATURE ^ 1, ~0ULL }, granted;

	ASSERT_EQ(0, negotiate(&wanted, FULL_REPLY, &granted));
	EXPECT_EQ(0, granted.signature);
	EXPECT_EQ(0, granted.features);
}

TEST(context_without_room_for_the_reply_is_refused)
{
	struct ferrule_negotiation wanted = {}, granted;

	EXPECT_EQ(EINVAL, negotiate(&wanted, sizeof(struct erdma_uresp_alloc_ctx) - 8, &granted));
}
