/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * Uses the device without a provider, through hand-written uverbs commands, WQEs and
 * doorbells in the base ERDMA format. Any process that can open the device can do this, so
 * no protection may depend on a provider's checks.
 */
#ifndef RAW_H
#define RAW_H

#include <rdma/ib_user_verbs.h>

#include "endpoint.h"
#include "ferrule-abi.h"

#define RAW_DEPTH 16
#define RAW_ENTRY_SIZE 32
/* The size of each queue is the adapter's page size, whatever the CPU's page size is. */
#define RAW_QUEUE_SIZE (4 * KIB)

/* The parts of a uverbs command. Driver data follows ib_core's data in both directions. */
struct raw_command {
	uint32_t command;
	const void *core, *driver;
	size_t core_size, driver_size;
	void *core_reply, *driver_reply;
	size_t core_reply_size, driver_reply_size;
};

#define RAW_PART(name, pointer) .name = (pointer), .name##_size = sizeof(*(pointer))

/* Returns 0 or an errno value. */
int raw_execute(int fd, struct raw_command command);

/* Opens the device's uverbs file, which has no context yet. */
int raw_open_file(void);

enum raw_doorbell { RAW_SEND, RAW_RECEIVE, RAW_COMPLETION, RAW_DOORBELLS };

/* A context with a PD, a CQ on a completion channel, and an RC QP. */
struct raw {
	int fd, channel;
	struct erdma_uresp_alloc_ctx context;
	volatile uint64_t *doorbells[RAW_DOORBELLS];
	uint32_t pd_handle, cq_handle, qp_handle;
	uint32_t cqn, qpn;
	/* @db_records holds the doorbell records, in the order of enum raw_doorbell. */
	uint8_t *sq, *rq, *cq;
	volatile uint64_t *db_records;
	uint16_t sq_index, rq_index;
	uint32_t cq_index;
};

void raw_open(struct raw *raw);
void raw_qp_command(const struct raw *raw, struct ib_uverbs_create_qp *command);

/* Connects the QP to @remote, with the source GID of @like and a send PSN of 0. */
void raw_connect(struct raw *raw, const struct endpoint *like, const struct address *remote);
void raw_register(struct raw *raw, struct buffer *buffer, int access);

/* The base interface's opcodes and syndromes. */
enum { RAW_OP_SEND = 2, RAW_OP_REG_MR = 14, RAW_OP_UNKNOWN = 31 };
enum { RAW_BAD_WQE = 8, RAW_FLUSHED = 15 };

/*
 * These write a WQE and return the doorbell value that announces it. @body follows the
 * WQE's 8-byte header. raw_arm_value() only returns the doorbell value that arms the CQ.
 */
uint64_t raw_write_wqe(struct raw *raw, int opcode, int num_sge, const void *body, size_t size);
uint64_t raw_write_send_wqe(struct raw *raw, struct ibv_sge sge);
uint64_t raw_write_recv_wqe(struct raw *raw, struct ibv_sge sge);
uint64_t raw_arm_value(struct raw *raw);

/* Writes @word to @doorbell without updating the doorbell record. */
void raw_write_doorbell(struct raw *raw, enum raw_doorbell doorbell, uint64_t word);

/* Updates the doorbell record and rings the doorbell, as a provider does. */
void raw_ring(struct raw *raw, enum raw_doorbell doorbell, uint64_t word);

bool raw_cq_empty(struct raw *raw);

/* Waits for a CQE and returns its syndrome, which is 0 for success. */
int raw_completion(struct raw *raw);

#endif
