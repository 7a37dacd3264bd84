/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The fixture of each case: two connected QPs on one port, each with its own memory. */
#ifndef FIXTURE_H
#define FIXTURE_H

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

/* This timeout only turns a hang into a failure. */
#define WAIT_TIMEOUT (60 * HZ)

/* Fails the case unless @condition holds. fixture_close() releases what the fixture holds. */
#define CHECK(condition)							\
	do {									\
		if (!(condition)) {						\
			pr_info("%s:%d: failed: %s\n", __func__, __LINE__, #condition); \
			return false;						\
		}								\
	} while (0)

struct endpoint {
	struct ib_cq *cq;
	struct ib_qp *qp;
	/* ib_core cannot drain a QP in RESET, and can drain a QP with an SRQ only once. */
	bool needs_drain;
	/*
	 * The wr_cqe of every work request. Its callback adds to the @completions of the
	 * CQ's endpoint.
	 */
	struct ib_cqe cqe;
	DECLARE_KFIFO(completions, struct ib_wc, 4 * QUEUE_DEPTH);
	/* How often the QP has raised IB_EVENT_QP_LAST_WQE_REACHED. */
	atomic_t last_wqe_events;
	atomic_t cq_errors;
	/*
	 * On iWARP, the connection's ID and a bit for each type of rdma_cm event that it
	 * has had.
	 */
	struct rdma_cm_id *id;
	unsigned long cm_events;
	wait_queue_head_t wait;
	u8 *memory;
	dma_addr_t dma;
};

struct fixture {
	struct ib_device *device;
	struct ib_pd *pd;
	struct rdma_ah_attr ah_attr;
	/* The attributes that fixture_create_qps() uses. */
	struct ib_qp_cap cap;
	int cq_entries;
	struct ib_srq *srq;
	atomic_t srq_limit_events;
	/* @a is the requester. */
	struct endpoint a, b;
	struct ib_mr *mr;
	struct scatterlist pages[MEMORY_PAGES];
	struct ib_ah *ah;
};

struct test_case {
	const char *name;
	bool (*run)(struct fixture *fix);
	/* If this is set, the case is left out on a device for which it returns false. */
	bool (*applies_to)(const struct ib_device *device);
	/* True if the case is not listed, and runs only when a test names it. */
	bool unlisted;
};

#define TEST_CASE(function) { #function, function }
#define CASE_IF(applies_to, function) { #function, function, applies_to }
#define EXTENDED_CASE(function) CASE_IF(is_extended, function)
#define UNLISTED_CASE(function) { #function, function, is_extended, .unlisted = true }

/* A device has all of the extensions or none, and only the extensions have SRQs. */
static inline bool is_extended(const struct ib_device *device)
{
	return device->attrs.max_srq;
}

static inline bool is_iwarp(const struct ib_device *device)
{
	return rdma_protocol_iwarp(device, PORT);
}

/* Each list ends with an empty case. */
extern const struct test_case message_cases[], mr_cases[], srq_cases[];
extern const struct test_case overrun_cases[], object_cases[], instruction_cases[];

/* These control the background traffic. The caller must serialize the calls. */
int traffic_start(struct ib_device *device, bool shared);
void traffic_stop(void);
int traffic_describe(char *text);

/* @fix must be zeroed beforehand, and must be closed even if opening fails. */
bool fixture_open(struct fixture *fix, struct ib_device *device);
void fixture_close(struct fixture *fix);

/* Replaces the QPs and CQs of both endpoints, and connects the QPs unless they are UD. */
bool fixture_create_qps(struct fixture *fix, enum ib_qp_type type, enum ib_poll_context context,
			int vector);

/* Connects the new QPs of the two endpoints through rdma_cm. */
bool fixture_cm_connect(struct fixture *fix);

static inline bool fixture_reconnect(struct fixture *fix)
{
	return fixture_create_qps(fix, IB_QPT_RC, IB_POLL_SOFTIRQ, 0);
}

/* Returns an SGE in @ep's memory, with the DMA lkey. */
struct ib_sge dma_sge(const struct endpoint *ep, size_t offset, size_t length);

/* Splits @whole into @count SGEs of unequal lengths. */
void split_sge(struct ib_sge whole, struct ib_sge *sges, int count);

/* Posts @wr as a signaled work request. */
bool post_send(struct endpoint *ep, struct ib_send_wr *wr);
bool post_recv(struct endpoint *ep, struct ib_sge sge);

/* Returns true if the next completion has @status. Stores it in @wc unless that is NULL. */
bool expect_wc(struct endpoint *ep, enum ib_wc_status status, struct ib_wc *wc);

/* Posts @wr, and returns true if it completes successfully with @opcode. */
bool post_and_wait(struct endpoint *ep, struct ib_send_wr *wr, enum ib_wc_opcode opcode);

/* Returns byte @index of the test pattern, which is never GUARD. */
u8 pattern(size_t index);

/*
 * fill() stores the pattern in a range of @ep's memory and GUARD in the rest, which holds()
 * checks.
 */
void fill(struct endpoint *ep, size_t offset, size_t length);
bool holds(const struct endpoint *ep, size_t offset, size_t length);

#endif
