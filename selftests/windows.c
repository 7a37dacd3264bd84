// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Memory windows. The underlying MRs allow no remote access, so any access goes through an MW. */
#include "harness.h"

/* The offset of an MW in its MR. */
#define START 104
#define LENGTH prevalidated_length(2 * PAGE)

#define BINDABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)
#define REMOTE_ALL (ACCESS_ALL & ~IBV_ACCESS_LOCAL_WRITE)

struct window {
	struct endpoint *owner;
	struct buffer region;
	struct ibv_mw *mw;
	/* The parameters of the next bind. */
	struct ibv_mw_bind_info binding;
	/* The address and the rkey of the latest bind. */
	struct buffer name;
};

static struct window window_new(struct endpoint *owner, enum ibv_mw_type type, int mr_access)
{
	struct window window = { .owner = owner };

	window.region = buffer_new(owner->pd, PAIR_LENGTH, 0, mr_access);
	CHECK(window.mw = ibv_alloc_mw(owner->pd, type));
	window.binding = (struct ibv_mw_bind_info){
		window.region.mr, (uintptr_t)window.region.data + START, LENGTH, REMOTE_ALL,
	};
	window.name = buffer_alias(window.binding.addr, window.mw->rkey);
	return window;
}

static enum ibv_wc_status window_bind(struct window *window)
{
	struct ibv_send_wr wr = make_wr(IBV_WR_BIND_MW, NULL, NULL, 0);
	struct ibv_mw_bind type_1 = { wr.wr_id, IBV_SEND_SIGNALED, window->binding };
	struct ibv_mw *mw = window->mw;
	struct ibv_wc wc;

	if (mw->type == IBV_MW_TYPE_1) {
		CHECK(!(errno = ibv_bind_mw(window->owner->qp, mw, &type_1)));
		window->name.rkey = mw->rkey;
	} else {
		wr.bind_mw.mw = mw;
		wr.bind_mw.rkey = window->name.rkey = ibv_inc_rkey(window->name.rkey);
		wr.bind_mw.bind_info = window->binding;
		post_send(window->owner, &wr);
		CHECK(mw->rkey == window->name.rkey);
	}
	wc = await_completion(window->owner->cq);
	CHECK(wc.wr_id == wr.wr_id && (wc.status || wc.opcode == IBV_WC_BIND_MW));
	return wc.status;
}

static struct window window_bound(struct endpoint *owner, enum ibv_mw_type type)
{
	struct window window = window_new(owner, type, BINDABLE);

	CHECK(window_bind(&window) == IBV_WC_SUCCESS);
	return window;
}

/*
 * Writes the whole MW through @name. Nothing else may change, and nothing at all if the
 * write fails.
 */
static enum ibv_wc_status write_through(struct endpoint *writer, struct window *window,
					struct buffer name)
{
	struct buffer source = buffer_new(writer->pd, LENGTH, 0, 0);
	enum ibv_wc_status status;

	buffer_fill(&source, 0, LENGTH, 1);
	buffer_wipe(&window->region);
	status = transfer(writer, IBV_WR_RDMA_WRITE, &source, &name, LENGTH);
	CHECK(buffer_holds(&window->region, START, status ? 0 : LENGTH, 1));
	return status;
}

#define ASSERT_ACCESS(window, name) \
	ASSERT_STATUS(IBV_WC_SUCCESS, write_through(&self->local, &window, name))
#define ASSERT_NO_ACCESS(window, name) \
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR, write_through(&self->local, &window, name))

PAIR_FIXTURE(window)

FIXTURE_VARIANT(window) { enum ibv_mw_type type; };
FIXTURE_VARIANT_ADD(window, type_1) { IBV_MW_TYPE_1 };
FIXTURE_VARIANT_ADD(window, type_2) { IBV_MW_TYPE_2 };

TEST_F(window, grants_its_range_and_no_byte_more)
{
	for (int step = -1; step <= 1; step += 2) {
		struct window window = window_bound(&self->remote, variant->type);

		ASSERT_ACCESS(window, window.name);
		ASSERT_NO_ACCESS(window,
				 buffer_alias(window.binding.addr + step, window.name.rkey));
		RECONNECT(IBV_QPT_RC);
	}
}

TEST_F(window, grants_only_its_access_flags)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD };
	const int access_flags[] = { IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_ATOMIC };

	for (int i = 0; i < 2; i++) {
		struct window window = window_new(&self->remote, variant->type, BINDABLE);

		window.binding.mw_access_flags = access_flags[i];
		ASSERT_STATUS(IBV_WC_SUCCESS, window_bind(&window));
		buffer_fill(&window.region, START, 8, 2);
		buffer_wipe(&self->source);
		ASSERT_STATUS(IBV_WC_SUCCESS,
			      transfer(&self->local, opcodes[i], &self->source, &window.name, 8));
		EXPECT_TRUE(buffer_holds(&self->source, 0, 8, 2));
		ASSERT_NO_ACCESS(window, window.name);
		RECONNECT(IBV_QPT_RC);
	}
}

TEST_F(window, that_is_unbound_or_freed_reaches_nothing)
{
	struct window window = window_new(&self->remote, variant->type, BINDABLE);

	ASSERT_NO_ACCESS(window, window.name);
	RECONNECT(IBV_QPT_RC);
	ASSERT_STATUS(IBV_WC_SUCCESS, window_bind(&window));
	ASSERT_ACCESS(window, window.name);
	ASSERT_EQ(0, ibv_dealloc_mw(window.mw));
	ASSERT_NO_ACCESS(window, window.name);
}

TEST_F(window, keeps_its_mr_from_being_deregistered)
{
	struct window window = window_bound(&self->remote, variant->type);
	struct ibv_send_wr invalidation = make_wr(IBV_WR_LOCAL_INV, NULL, NULL, 0);

	ASSERT_EQ(EBUSY, ibv_dereg_mr(window.region.mr));
	ASSERT_ACCESS(window, window.name);
	ASSERT_EQ(0, ibv_dealloc_mw(window.mw));
	ASSERT_EQ(0, ibv_dereg_mr(window.region.mr));

	window = window_bound(&self->remote, variant->type);
	window.binding.length = 0;
	invalidation.invalidate_rkey = window.mw->rkey;
	ASSERT_STATUS(IBV_WC_SUCCESS, variant->type == IBV_MW_TYPE_1 ?
		      window_bind(&window) : post_and_wait(&self->remote, invalidation));
	ASSERT_EQ(0, ibv_dereg_mr(window.region.mr));
}

TEST_F(window, whose_mr_is_reregistered_reaches_nothing)
{
	struct window window = window_bound(&self->remote, variant->type);

	ASSERT_EQ(0, ibv_rereg_mr(window.region.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
				  BINDABLE | IBV_ACCESS_REMOTE_READ));
	ASSERT_NO_ACCESS(window, window.name);
}

TEST_F(window, is_not_bound_beyond_what_its_mr_allows)
{
	const struct {
		int access;
		size_t length;
	} faults[] = {
		{ IBV_ACCESS_LOCAL_WRITE, LENGTH },
		{ IBV_ACCESS_MW_BIND, LENGTH },
		{ BINDABLE, PAIR_LENGTH - START + 1 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		struct window window = window_new(&self->remote, variant->type, faults[i].access);

		window.binding.length = faults[i].length;
		ASSERT_STATUS(IBV_WC_MW_BIND_ERR, window_bind(&window));
		EXPECT_EQ(IBV_QPS_ERR, endpoint_state(&self->remote));
		RECONNECT(IBV_QPT_RC);
		ASSERT_NO_ACCESS(window, window.name);
		RECONNECT(IBV_QPT_RC);
	}
}

TEST_F(window, is_open_to_other_queue_pairs_only_if_of_type_1)
{
	struct endpoint from = endpoint_sibling(&self->local), to = endpoint_sibling(&self->remote);
	struct window window = window_bound(&self->remote, variant->type);

	endpoint_pair(&from, &to, IBV_QPT_RC);
	ASSERT_STATUS(variant->type == IBV_MW_TYPE_1 ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR,
		      write_through(&from, &window, window.name));
	ASSERT_ACCESS(window, window.name);
	endpoint_destroy_qp(&from);
	endpoint_destroy_qp(&to);
}

PAIR_FIXTURE(type_1)

TEST_F(type_1, bind_replaces_the_last_and_an_empty_bind_revokes_access)
{
	struct window window = window_bound(&self->remote, IBV_MW_TYPE_1);
	struct buffer first = window.name;

	ASSERT_STATUS(IBV_WC_SUCCESS, window_bind(&window));
	ASSERT_ACCESS(window, window.name);
	ASSERT_NO_ACCESS(window, first);

	RECONNECT(IBV_QPT_RC);
	window.binding.length = 0;
	ASSERT_STATUS(IBV_WC_SUCCESS, window_bind(&window));
	ASSERT_NO_ACCESS(window, window.name);
}

PAIR_FIXTURE(type_2)

TEST_F(type_2, can_be_bound_again_only_after_an_invalidation)
{
	struct window window = window_bound(&self->remote, IBV_MW_TYPE_2);
	struct ibv_send_wr wr = make_wr(IBV_WR_LOCAL_INV, NULL, NULL, 0);

	wr.invalidate_rkey = window.name.rkey;
	ASSERT_STATUS(IBV_WC_SUCCESS, post_and_wait(&self->remote, wr));
	ASSERT_NO_ACCESS(window, window.name);

	RECONNECT(IBV_QPT_RC);
	ASSERT_STATUS(IBV_WC_SUCCESS, window_bind(&window));
	ASSERT_ACCESS(window, window.name);
	ASSERT_STATUS(IBV_WC_MW_BIND_ERR, window_bind(&window));
}

TEST_F(type_2, is_invalidated_only_through_its_own_queue_pair)
{
	struct endpoint from = endpoint_sibling(&self->local), to = endpoint_sibling(&self->remote);
	struct window window = window_bound(&self->remote, IBV_MW_TYPE_2);
	struct ibv_send_wr wr = make_wr(IBV_WR_LOCAL_INV, NULL, NULL, 0);

	endpoint_pair(&from, &to, IBV_QPT_RC);
	wr.invalidate_rkey = window.mw->rkey;
	ASSERT_STATUS(IBV_WC_MW_BIND_ERR, post_and_wait(&to, wr));
	ASSERT_ACCESS(window, window.name);
	endpoint_destroy_qp(&from);
	endpoint_destroy_qp(&to);
}

TEST_F(type_2, gets_its_new_key_when_a_batch_is_posted_and_not_if_it_is_aborted)
{
	struct window window = window_new(&self->remote, IBV_MW_TYPE_2, BINDABLE);
	uint32_t old = window.mw->rkey;
	struct ibv_qp_ex *qp;

	self->remote.send_ops = IBV_QP_EX_WITH_BIND_MW;
	RECONNECT(IBV_QPT_RC);
	qp = ibv_qp_to_qp_ex(self->remote.qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_start(qp);
	ibv_wr_bind_mw(qp, window.mw, ibv_inc_rkey(old), &window.binding);
	ibv_wr_abort(qp);
	EXPECT_EQ(old, window.mw->rkey);

	ibv_wr_start(qp);
	ibv_wr_bind_mw(qp, window.mw, ibv_inc_rkey(old), &window.binding);
	ASSERT_EQ(0, ibv_wr_complete(qp));
	EXPECT_EQ(ibv_inc_rkey(old), window.mw->rkey);
	ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->remote.cq).status);
	ASSERT_ACCESS(window, buffer_alias(window.binding.addr, window.mw->rkey));
}

TEST_F(type_2, may_be_zero_based)
{
	struct window window = window_new(&self->remote, IBV_MW_TYPE_2, BINDABLE);

	window.binding.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
	ASSERT_STATUS(IBV_WC_SUCCESS, window_bind(&window));
	ASSERT_ACCESS(window, buffer_alias(0, window.name.rkey));
	ASSERT_NO_ACCESS(window, window.name);
}

CONNECTED_FIXTURE(send_with_invalidate, REQUIRE_EXTENDED())

TEST_F(send_with_invalidate, reports_the_rkey_and_invalidates_the_mw)
{
	struct window window = window_bound(&self->local, IBV_MW_TYPE_2);
	struct buffer source = peer_buffer(&self->peer, LENGTH, 0, 0);
	struct ibv_sge sge = buffer_sge(&source, 0, LENGTH);
	struct ibv_send_wr write = make_wr(IBV_WR_RDMA_WRITE, &sge, &window.name, 0);
	struct ibv_send_wr send = make_wr(IBV_WR_SEND_WITH_INV, NULL, NULL, 0);
	struct ibv_wc wc;

	peer_fill(&self->peer, &source, 0, LENGTH, 1);
	ASSERT_STATUS(IBV_WC_SUCCESS, peer_post_and_wait(&self->peer, write));

	post_recv(&self->local, (struct ibv_sge){}, 0);
	send.invalidate_rkey = window.name.rkey;
	ASSERT_STATUS(IBV_WC_SUCCESS, peer_post_and_wait(&self->peer, send));
	wc = await_completion(self->local.cq);
	ASSERT_STATUS(IBV_WC_SUCCESS, wc.status);
	EXPECT_EQ(IBV_WC_WITH_INV, wc.wc_flags);
	EXPECT_EQ(window.name.rkey, wc.invalidated_rkey);

	peer_fill(&self->peer, &source, 0, LENGTH, 2);
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR, peer_post_and_wait(&self->peer, write));
	EXPECT_TRUE(buffer_holds(&window.region, START, LENGTH, 1));
}
