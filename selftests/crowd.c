// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Every guest writes to every other guest at the same time, and reports its own result. */
#include <stdlib.h>
#include <sys/socket.h>

#include "kselftest.h"

#include "check.h"
#include "system.h"
#include "wr.h"

#define MAX_GUESTS 8
#define SETUP_PORT 18602
#define LENGTH (4 * MIB)

struct guest_info {
	int guest;
	struct address address;
	struct buffer sink;
};

struct neighbour {
	int socket;
	struct endpoint local;
	struct buffer source, sink;
	struct guest_info theirs;
};

static void exchange(int socket, const void *ours, void *theirs, size_t length)
{
	CHECK(send(socket, ours, length, 0) == (ssize_t)length);
	CHECK(recv(socket, theirs, length, MSG_WAITALL) == (ssize_t)length);
}

/* Returns once every guest has reached the barrier. */
static void barrier(struct neighbour *all, int count)
{
	for (int i = 0; i < count; i++)
		CHECK(send(all[i].socket, "", 1, 0) == 1);
	for (int i = 0; i < count; i++)
		CHECK(recv(all[i].socket, &(char){}, 1, 0) == 1);
}

/* Connects to a guest. Returns false if that guest is not listening yet. */
static bool try_to_connect(int guest, int *fd)
{
	struct sockaddr_in address = guest_address(guest, SETUP_PORT);

	CHECK((*fd = socket(AF_INET, SOCK_STREAM, 0)) >= 0);
	if (!connect(*fd, (struct sockaddr *)&address, sizeof(address)))
		return true;
	close(*fd);
	return false;
}

static uint64_t seed(int from, int to)
{
	return from * MAX_GUESTS + to;
}

int main(void)
{
	int me = this_guest(), count = atoi(lab_env("GUESTS")) - 1;
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	struct sockaddr_in address = guest_address(me, SETUP_PORT);
	struct neighbour all[MAX_GUESTS], *end = all + count, *other;
	bool intact = true;

	ksft_print_header();
	if (!count || is_iwarp())
		ksft_exit_skip("needs several guests, and RoCEv2\n");
	ksft_set_plan(1);

	CHECK(!bind(listener, (struct sockaddr *)&address, sizeof(address)) && !listen(listener, count));
	/*
	 * Each guest connects to the lower-numbered guests in order, so no two wait for
	 * each other.
	 */
	for (other = all; other < end; other++) {
		struct guest_info ours = { .guest = me };

		if (other - all + 1 < me)
			AWAIT(try_to_connect(other - all + 1, &other->socket));
		else
			CHECK(await_readable(listener) &&
			      (other->socket = accept(listener, NULL, NULL)) >= 0);
		endpoint_open(&other->local);
		endpoint_create_qp(&other->local, IBV_QPT_RC);
		other->source = buffer_new(other->local.pd, LENGTH, 0, 0);
		ours.sink = other->sink = buffer_new(other->local.pd, LENGTH, 0, ACCESS_ALL);
		ours.address = other->local.address;
		exchange(other->socket, &ours, &other->theirs, sizeof(ours));
		endpoint_connect(&other->local, &other->theirs.address);
		buffer_fill(&other->source, 0, LENGTH, seed(me, other->theirs.guest));
	}
	barrier(all, count);

	for (other = all; other < end; other++) {
		struct ibv_sge sge = buffer_sge(&other->source, 0, LENGTH);
		struct ibv_send_wr wr = make_wr(IBV_WR_RDMA_WRITE, &sge, &other->theirs.sink, 0);

		post_send(&other->local, &wr);
	}
	for (other = all; other < end; other++)
		CHECK(await_completion(other->local.cq).status == IBV_WC_SUCCESS);
	barrier(all, count);

	for (other = all; other < end; other++)
		intact &= buffer_holds(&other->sink, 0, LENGTH, seed(other->theirs.guest, me));
	ksft_test_result(intact, "crowd.guest_%d_has_the_bytes_of_%d_others\n", me, count);
	ksft_finished();
}
