// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The adapter's access to the memory of a process. */
#include "helper.h"

/* Gives `end` memory that is registered and then unmapped. Its peer is told of that memory. */
static void unmap_memory(struct endpoint *end, struct endpoint *peer)
{
	size_t size = sizeof(*end->memory);

	end->memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(end->memory != MAP_FAILED);
	CHECK(end->mr = ibv_reg_mr(end->pd, end->memory, size, ALL_ACCESS));
	peer->peer = address_of(end);
	CHECK(!munmap(end->memory, size));
}

CASE(unmapped_buffer)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD
	};
	struct ibv_context *context = open_device(0);
	struct endpoint bystanders[2], pair[2];

	create_pair(bystanders, context, context);
	for (int i = 0; i < 12; i++) {
		int is_remote = i / 3 % 2, length = i < 6 ? 8 : BUFFER_SIZE;
		enum ibv_wc_status status;

		create_pair(pair, context, context);
		unmap_memory(&pair[is_remote], &pair[!is_remote]);
		status = execute(&pair[0], opcodes[i % 3], length);
		if (is_remote)
			CHECK_EQ(IBV_WC_REM_OP_ERR, status);
		else if (status != IBV_WC_LOC_PROT_ERR)
			CHECK_EQ(IBV_WC_GENERAL_ERR, status);
		verify_pair(bystanders);
	}
	CHECK(!ibv_reg_mr(pair[1].pd, pair[1].memory, 8, ALL_ACCESS) && errno == EFAULT);
}

/* The target adds to the high half of the word all the time, and its peer to the low half. */
CASE(atomics_against_cpu)
{
	enum { COUNT = 500 };
	struct endpoint end;
	pid_t child = fork_pair(&end, 0, 0);
	uint32_t additions = 1;

	if (child) {
		for (int i = 0; i < COUNT; i++)
			CHECK_EQ(IBV_WC_SUCCESS, execute(&end, IBV_WR_ATOMIC_FETCH_AND_ADD, 0));
		CHECK_EQ(IBV_WC_SUCCESS, execute(&end, IBV_WR_SEND, 1));
		await_success(child);
		return;
	}
	post_receive(&end);
	while ((uint32_t)atomic_fetch_add(&end.memory->counter, 1ull << 32) < COUNT) {
		if (++additions % 4096 == 0)
			sched_yield();
	}
	CHECK_EQ(IBV_WC_SUCCESS, await_completion(&end).status);
	CHECK_EQ((uint64_t)additions << 32 | COUNT, end.memory->counter);
}

CASE(stopped_target)
{
	struct endpoint end;
	pid_t child = fork_pair(&end, 0, 0);
	int status;

	if (!child)
		pause();
	for (int i = 0; i < 5; i++) {
		CHECK(!kill(child, SIGSTOP));
		CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
		verify_traffic(&end, 1);
		CHECK(!kill(child, SIGCONT));
		verify_traffic(&end, 1);
		CHECK_EQ(4 * i + 3, *(uint64_t *)end.memory->sink);
	}
}
