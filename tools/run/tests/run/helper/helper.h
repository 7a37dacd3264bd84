/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* What the cases of the helper program share. A case that returns has passed. */
#ifndef HELPER_H
#define HELPER_H

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

/* Defines a case, which the program runs if its first argument is the name. */
#define CASE(name)								\
	static void name(char **arguments);					\
	__attribute__((constructor)) static void add_##name(void)		\
	{									\
		add_case(#name, name);						\
	}									\
	static void name(__attribute__((unused)) char **arguments)

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, errno))
#define CHECK_EQ(expected, actual)						\
	do {									\
		long found = (actual);						\
										\
		if (found != (long)(expected))					\
			fail(__FILE__, __LINE__, #actual " == " #expected, found); \
	} while (0)

/* Waits for a condition that has no event. The test's watchdog ends a wait that is in vain. */
#define AWAIT(condition)							\
	do {									\
		while (!(condition))						\
			usleep(200);						\
	} while (0)

#define BUFFER_SIZE (64 << 10)
#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
		    IBV_ACCESS_REMOTE_ATOMIC)

/* The memory of an endpoint. The peer uses `target` and `counter`. */
struct memory {
	unsigned char source[BUFFER_SIZE], sink[BUFFER_SIZE], inbox[BUFFER_SIZE];
	unsigned char target[BUFFER_SIZE];
	_Atomic uint64_t counter;
};

/* What the peer has to know of an endpoint. */
struct address {
	union ibv_gid gid;
	struct memory *memory;
	uint32_t qpn, rkey;
};

/* An RC QP, with one CQ for both of its queues. */
struct endpoint {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct memory *memory;
	struct address peer;
};

/* main.c */
void add_case(const char *name, void (*run)(char **arguments));
_Noreturn void fail(const char *file, int line, const char *what, long value);
/* Forks a child that is killed if this thread ends. */
pid_t fork_child(void);
void await_success(pid_t child);
/* Waits until a thread of this process sleeps in a system call on `fd`. */
void await_blocked_on(int fd);

/* endpoint.c */
struct ibv_context *open_device(int index);
/* Creates everything but the QP. */
void create_resources(struct endpoint *end, struct ibv_context *context);
void destroy_resources(struct endpoint *end);
struct ibv_qp_init_attr qp_attributes(const struct endpoint *end);
struct address address_of(const struct endpoint *end);
/* Connects two new endpoints of this process. */
void create_pair(struct endpoint pair[2], struct ibv_context *first, struct ibv_context *second);
void destroy_pair(struct endpoint pair[2]);
/* Forks, and connects a new endpoint in each process. Returns as `fork` does. */
pid_t fork_pair(struct endpoint *end, int parent_device, int child_device);
void post_receive(struct endpoint *end);
/* Posts a WR between the same parts of memory as verify_traffic() uses. An atomic adds 1. */
void post_send(struct endpoint *end, enum ibv_wr_opcode opcode, uint32_t length);
struct ibv_wc await_completion(struct endpoint *end);
/* Posts a WR, and returns the status of the next completion. */
enum ibv_wc_status execute(struct endpoint *end, enum ibv_wr_opcode opcode, uint32_t length);
/* Writes, reads and adds to the peer's memory, and checks the results. The peer takes no part. */
void verify_traffic(struct endpoint *end, int rounds);
/* Sends a message from the first endpoint to the second, checks it, and verifies other traffic. */
void verify_pair(struct endpoint pair[2]);
void await_event(struct ibv_context *context, enum ibv_event_type type);

#endif
