/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* What each case starts with: two connected queue pairs on one port, and memory. */
#ifndef RIG_H
#define RIG_H

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/kfifo.h>
#include <linux/sizes.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

#define PORT 1
#define QUEUE_DEPTH 32
#define QKEY 0x1234abcd
#define GUARD 0xa5
#define MAX_SGE 16
#define MEMORY_PAGES (SZ_2M / PAGE_SIZE)
#define MEMORY_SIZE (MEMORY_PAGES * PAGE_SIZE)

/* Only turns a hang into a failure. */
#define PATIENCE (60 * HZ)

/* Fails the case. rig_close() releases whatever the rig holds. */
#define CHECK(condition)							\
	do {									\
		if (!(condition)) {						\
			pr_info("%s:%d: failed: %s\n", __func__, __LINE__, #condition); \
			return false;						\
		}								\
	} while (0)

struct end {
	struct ib_cq *cq;
	struct ib_qp *qp;
	/* ib_core cannot drain a queue pair in RESET, and on a shared queue only once. */
	bool needs_drain;
	/* Every request's wr_cqe, whose callback queues the completion at its CQ's end. */
	struct ib_cqe cqe;
	DECLARE_KFIFO(completions, struct ib_wc, 4 * QUEUE_DEPTH);
	/* How often the queue pair has raised IB_EVENT_QP_LAST_WQE_REACHED. */
	atomic_t last_wqe_events;
	atomic_t cq_errors;
	/* On iWARP: its connection, and a bit for each rdma_cm event that it has had. */
	struct rdma_cm_id *id;
	unsigned long cm_events;
	wait_queue_head_t wait;
	u8 *memory;
	dma_addr_t dma;
};

struct rig {
	struct ib_device *device;
	struct ib_pd *pd;
	struct rdma_ah_attr route;
	/* What rig_queues() asks for. */
	struct ib_qp_cap cap;
	int cq_entries;
	struct ib_srq *srq;
	atomic_t srq_limit_events;
	/* @a makes the requests. */
	struct end a, b;
	struct ib_mr *mr;
	struct scatterlist pages[MEMORY_PAGES];
	struct ib_ah *ah;
};

struct test_case {
	const char *name;
	bool (*run)(struct rig *rig);
	/* If set, the case is left out on a device for which this is false. */
	bool (*suits)(const struct ib_device *device);
	/* It runs only for a test that knows its name. */
	bool unlisted;
};

#define TEST_CASE(function) { #function, function }
#define CASE_IF(suits, function) { #function, function, suits }
#define EXTENDED_CASE(function) CASE_IF(is_extended, function)
#define UNLISTED_CASE(function) { #function, function, is_extended, .unlisted = true }

/* The extensions come together, and neither base driver has shared receive queues. */
static inline bool is_extended(const struct ib_device *device)
{
	return device->attrs.max_srq;
}

static inline bool is_iwarp(const struct ib_device *device)
{
	return rdma_protocol_iwarp(device, PORT);
}

/* Each list ends with an empty case. */
extern const struct test_case message_cases[], region_cases[], shared_cases[];
extern const struct test_case overrun_cases[], object_cases[];

/* Traffic in the background. Calls must not overlap. */
int traffic_start(struct ib_device *device, bool shared);
void traffic_stop(void);
int traffic_describe(char *text);

/* @rig must be zeroed, and must be closed even if opening fails. */
bool rig_open(struct rig *rig, struct ib_device *device);
void rig_close(struct rig *rig);

/* Replaces both ends' queues, and connects them unless they are UD. */
bool rig_queues(struct rig *rig, enum ib_qp_type type, enum ib_poll_context context, int vector);

/* Connects the two ends' new queue pairs through rdma_cm. */
bool rig_dial(struct rig *rig);

static inline bool rig_reconnect(struct rig *rig)
{
	return rig_queues(rig, IB_QPT_RC, IB_POLL_SOFTIRQ, 0);
}

/* An element of @end's memory, through the DMA lkey. */
struct ib_sge dma_sge(const struct end *end, size_t offset, size_t length);

/* Splits that element into @count of unequal lengths. */
void split_sge(struct ib_sge whole, struct ib_sge *sges, int count);

/* Posts @wr as a signalled request. */
bool post_send(struct end *end, struct ib_send_wr *wr);
bool post_recv(struct end *end, struct ib_sge sge);

/* Whether the next completion has @status. @wc may be NULL. */
bool completes(struct end *end, enum ib_wc_status status, struct ib_wc *wc);

/* Whether @wr can be posted and then succeeds as an @opcode. */
bool performs(struct end *end, struct ib_send_wr *wr, enum ib_wc_opcode opcode);

/* Byte @index of the test pattern, which is never GUARD. */
u8 pattern(size_t index);

/* Sets all of @end's memory to GUARD, except for the pattern in the range. */
void fill(struct end *end, size_t offset, size_t length);
bool holds(const struct end *end, size_t offset, size_t length);

#endif
