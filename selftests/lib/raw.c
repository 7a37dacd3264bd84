// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "check.h"
#include "raw.h"
#include "system.h"

#define SIGNALED (1ULL << 22)
#define ARM (1ULL << 31)
#define OWNER (1U << 31)

int raw_execute(int fd, struct raw_command parts)
{
	uint8_t message[512], reply[512] __attribute__((aligned(8))) = {};
	size_t size = sizeof(struct ib_uverbs_cmd_hdr) + parts.core_size + parts.driver_size;
	struct ib_uverbs_cmd_hdr header = {
		.command = parts.command,
		.in_words = size / 4,
		.out_words = (parts.core_reply_size + parts.driver_reply_size) / 4,
	};
	uint8_t *core = mempcpy(message, &header, sizeof(header));

	memcpy(core, parts.core, parts.core_size);
	if (parts.driver)
		memcpy(core + parts.core_size, parts.driver, parts.driver_size);
	/* A command that has a reply begins with the address of the reply's buffer. */
	if (parts.core_reply)
		memcpy(core, &(uint64_t){ (uintptr_t)reply }, sizeof(uint64_t));

	if (write(fd, message, size) < 0)
		return errno;

	if (parts.core_reply)
		memcpy(parts.core_reply, reply, parts.core_reply_size);
	if (parts.driver_reply)
		memcpy(parts.driver_reply, reply + parts.core_reply_size, parts.driver_reply_size);
	return 0;
}

#define EXECUTE(raw, name, ...)							\
	CHECK(!raw_execute((raw)->fd, (struct raw_command){ IB_USER_VERBS_CMD_##name, __VA_ARGS__ }))

int raw_open_file(void)
{
	struct ibv_context *context = device_open();
	char path[32 + IBV_SYSFS_NAME_MAX];
	int fd;

	snprintf(path, sizeof(path), "/dev/infiniband/%s", context->device->dev_name);
	CHECK(!ibv_close_device(context));
	CHECK((fd = open(path, O_RDWR | O_CLOEXEC)) >= 0);
	return fd;
}

static void get_context(struct raw *raw)
{
	struct ib_uverbs_get_context_resp reply;
	struct ib_uverbs_get_context command = {};

	EXECUTE(raw, GET_CONTEXT, RAW_PART(core, &command), RAW_PART(core_reply, &reply),
		RAW_PART(driver_reply, &raw->context));

	for (int i = 0; i < RAW_DOORBELLS; i++) {
		const uint64_t offsets[] = { raw->context.sdb, raw->context.rdb, raw->context.cdb };

		raw->doorbells[i] = mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, raw->fd, offsets[i]);
		CHECK(raw->doorbells[i] != MAP_FAILED);
	}
}

static void create_pd_and_channel(struct raw *raw)
{
	struct ib_uverbs_create_comp_channel channel = {};
	struct ib_uverbs_create_comp_channel_resp channel_reply;
	struct ib_uverbs_alloc_pd pd = {};
	struct ib_uverbs_alloc_pd_resp pd_reply;

	EXECUTE(raw, ALLOC_PD, RAW_PART(core, &pd), RAW_PART(core_reply, &pd_reply));
	raw->pd_handle = pd_reply.pd_handle;
	EXECUTE(raw, CREATE_COMP_CHANNEL, RAW_PART(core, &channel),
		RAW_PART(core_reply, &channel_reply));
	raw->channel = channel_reply.fd;
}

static void create_cq(struct raw *raw)
{
	struct ib_uverbs_create_cq command = {
		.cqe = RAW_QUEUE_SIZE / RAW_ENTRY_SIZE,
		.comp_channel = raw->channel,
	};
	struct erdma_ureq_create_cq queue = {
		.db_record_va = (uintptr_t)&raw->db_records[RAW_COMPLETION],
		.qbuf_va = (uintptr_t)raw->cq,
		.qbuf_len = RAW_QUEUE_SIZE,
	};
	struct ib_uverbs_create_cq_resp reply;
	struct erdma_uresp_create_cq created;

	EXECUTE(raw, CREATE_CQ, RAW_PART(core, &command), RAW_PART(driver, &queue),
		RAW_PART(core_reply, &reply), RAW_PART(driver_reply, &created));
	raw->cq_handle = reply.cq_handle;
	raw->cqn = created.cq_id;
}

static void create_qp(struct raw *raw)
{
	struct ib_uverbs_create_qp command;
	struct erdma_ureq_create_qp queues = {
		.db_record_va = (uintptr_t)raw->db_records,
		.qbuf_va = (uintptr_t)raw->sq,
		.qbuf_len = 2 * RAW_QUEUE_SIZE,
	};
	struct ib_uverbs_create_qp_resp reply;
	struct erdma_uresp_create_qp created;

	raw_qp_command(raw, &command);
	EXECUTE(raw, CREATE_QP, RAW_PART(core, &command), RAW_PART(driver, &queues),
		RAW_PART(core_reply, &reply), RAW_PART(driver_reply, &created));
	CHECK(created.rq_offset == RAW_QUEUE_SIZE && created.qp_id == reply.qpn);
	raw->qp_handle = reply.qp_handle;
	raw->qpn = reply.qpn;
}

void raw_qp_command(const struct raw *raw, struct ib_uverbs_create_qp *command)
{
	*command = (struct ib_uverbs_create_qp){
		.pd_handle = raw->pd_handle,
		.send_cq_handle = raw->cq_handle,
		.recv_cq_handle = raw->cq_handle,
		.max_send_wr = RAW_DEPTH,
		.max_recv_wr = RAW_DEPTH,
		.max_send_sge = 1,
		.max_recv_sge = 1,
		.qp_type = IBV_QPT_RC,
	};
}

void raw_open(struct raw *raw)
{
	uint8_t *pages = mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			      -1, 0);

	CHECK(pages != MAP_FAILED);
	*raw = (struct raw){
		.fd = raw_open_file(),
		.sq = pages,
		.rq = pages + RAW_QUEUE_SIZE,
		.cq = pages + 2 * PAGE,
		.db_records = (uint64_t *)(pages + 3 * PAGE),
	};
	get_context(raw);
	create_pd_and_channel(raw);
	create_cq(raw);
	create_qp(raw);
}

void raw_connect(struct raw *raw, const struct endpoint *like, const struct address *remote)
{
	static const int steps[][2] = {
		{ IBV_QPS_INIT, RC_INIT_MASK }, { IBV_QPS_RTR, RC_RTR_MASK }, { IBV_QPS_RTS, RC_RTS_MASK },
	};
	struct ib_uverbs_modify_qp command = {
		.qp_handle = raw->qp_handle,
		.dest = { .sgid_index = like->gid_index, .hop_limit = 64, .is_global = 1,
			  .port_num = PORT },
		.dest_qp_num = remote->qpn,
		.rq_psn = remote->psn,
		.port_num = PORT,
		.path_mtu = IBV_MTU_1024,
		.timeout = 16,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	memcpy(command.dest.dgid, &remote->gid, sizeof(command.dest.dgid));
	for (int i = 0; i < 3; i++) {
		command.qp_state = steps[i][0];
		command.attr_mask = IBV_QP_STATE | steps[i][1];
		EXECUTE(raw, MODIFY_QP, RAW_PART(core, &command));
	}
}

void raw_register(struct raw *raw, struct buffer *buffer, int access)
{
	struct ib_uverbs_reg_mr command = {
		.start = (uintptr_t)buffer->data,
		.hca_va = (uintptr_t)buffer->data,
		.length = buffer->length,
		.pd_handle = raw->pd_handle,
		.access_flags = access,
	};
	struct ib_uverbs_reg_mr_resp reply;

	EXECUTE(raw, REG_MR, RAW_PART(core, &command), RAW_PART(core_reply, &reply));
	buffer->lkey = reply.lkey;
	buffer->rkey = reply.rkey;
}

static uint64_t work_doorbell(const struct raw *raw, uint16_t index)
{
	return (uint64_t)raw->qpn << 32 | index;
}

uint64_t raw_write_wqe(struct raw *raw, int opcode, int num_sge, const void *body, size_t size)
{
	uint64_t blocks = (sizeof(uint64_t) + size + RAW_ENTRY_SIZE - 1) / RAW_ENTRY_SIZE, header;
	uint8_t *entry = raw->sq + raw->sq_index * RAW_ENTRY_SIZE;

	raw->sq_index += blocks;
	CHECK(raw->sq_index <= 4 * RAW_DEPTH);
	header = work_doorbell(raw, raw->sq_index) | SIGNALED | (uint64_t)opcode << 27 |
		 (blocks - 1) << 52 | (uint64_t)num_sge << 56;
	memcpy(mempcpy(entry, &header, sizeof(header)), body, size);
	return work_doorbell(raw, raw->sq_index);
}

uint64_t raw_write_send_wqe(struct raw *raw, struct ibv_sge sge)
{
	struct {
		uint32_t immediate, length;
		struct ibv_sge sge;
	} body = { .length = sge.length, .sge = sge };

	return raw_write_wqe(raw, RAW_OP_SEND, 1, &body, sizeof(body));
}

uint64_t raw_write_recv_wqe(struct raw *raw, struct ibv_sge sge)
{
	struct {
		uint64_t header, reserved;
		struct ibv_sge sge;
	} entry = { .header = work_doorbell(raw, raw->rq_index + 1), .sge = sge };

	CHECK(raw->rq_index < RAW_DEPTH);
	memcpy(raw->rq + raw->rq_index++ * RAW_ENTRY_SIZE, &entry, sizeof(entry));
	return entry.header;
}

uint64_t raw_arm_value(struct raw *raw)
{
	return (uint64_t)raw->cqn << 32 | ARM | raw->cq_index;
}

void raw_write_doorbell(struct raw *raw, enum raw_doorbell doorbell, uint64_t word)
{
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	*raw->doorbells[doorbell] = word;
}

void raw_ring(struct raw *raw, enum raw_doorbell doorbell, uint64_t word)
{
	__atomic_store_n(&raw->db_records[doorbell], word, __ATOMIC_RELEASE);
	raw_write_doorbell(raw, doorbell, word);
}

static uint32_t next_header(struct raw *raw)
{
	return be32toh(__atomic_load_n((uint32_t *)(raw->cq + raw->cq_index * RAW_ENTRY_SIZE),
				       __ATOMIC_ACQUIRE));
}

bool raw_cq_empty(struct raw *raw)
{
	return !(next_header(raw) & OWNER);
}

int raw_completion(struct raw *raw)
{
	int syndrome;

	AWAIT(!raw_cq_empty(raw));
	syndrome = next_header(raw) & 0xff;
	raw->cq_index++;
	return syndrome;
}
