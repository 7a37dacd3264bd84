/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The tracepoints of rust/rdma. Each names the device on the bus, which has no other name in probe. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM RDMA_MODULE

#if !defined(RDMA_RUST_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define RDMA_RUST_TRACE_H

#include <linux/tracepoint.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>
#include <trace/misc/rdma.h>

TRACE_EVENT(rdma_command,
	TP_PROTO(const struct device *dev, u32 tag, const char *name, size_t length),
	TP_ARGS(dev, tag, name, length),
	TP_STRUCT__entry(
		__string(dev, dev_name(dev))
		__field(u32, tag)
		__string_len(name, name, length)
	),
	TP_fast_assign(
		__assign_str(dev);
		__entry->tag = tag;
		__assign_str(name);
	),
	TP_printk("%s tag=%u %s", __get_str(dev), __entry->tag, __get_str(name))
);

TRACE_EVENT(rdma_reply,
	TP_PROTO(const struct device *dev, u32 tag, u32 error),
	TP_ARGS(dev, tag, error),
	TP_STRUCT__entry(
		__string(dev, dev_name(dev))
		__field(u32, tag)
		__field(u32, error)
	),
	TP_fast_assign(
		__assign_str(dev);
		__entry->tag = tag;
		__entry->error = error;
	),
	TP_printk("%s tag=%u error=%u", __get_str(dev), __entry->tag, __entry->error)
);

TRACE_EVENT(rdma_async_event,
	TP_PROTO(const struct ib_event *event, u32 number),
	TP_ARGS(event, number),
	TP_STRUCT__entry(
		__string(dev, dev_name(event->device->dev.parent))
		__field(u32, kind)
		__field(u32, number)
	),
	TP_fast_assign(
		__assign_str(dev);
		__entry->kind = event->event;
		__entry->number = number;
	),
	TP_printk("%s number=%u %s", __get_str(dev), __entry->number,
		  rdma_show_ib_event(__entry->kind))
);

TRACE_EVENT(rdma_cq_event,
	TP_PROTO(const struct ib_cq *cq, u32 number),
	TP_ARGS(cq, number),
	TP_STRUCT__entry(
		__string(dev, dev_name(cq->device->dev.parent))
		__field(u32, number)
	),
	TP_fast_assign(
		__assign_str(dev);
		__entry->number = number;
	),
	TP_printk("%s number=%u", __get_str(dev), __entry->number)
);

TRACE_EVENT(rdma_completion,
	TP_PROTO(const struct ib_cq *cq, u32 qpn, const struct ib_wc *wc),
	TP_ARGS(cq, qpn, wc),
	TP_STRUCT__entry(
		__string(dev, dev_name(cq->device->dev.parent))
		__field(u32, qpn)
		__field(u32, opcode)
		__field(u32, length)
		__field(u32, status)
	),
	TP_fast_assign(
		__assign_str(dev);
		__entry->qpn = qpn;
		__entry->opcode = wc->opcode;
		__entry->length = wc->byte_len;
		__entry->status = wc->status;
	),
	TP_printk("%s qpn=%u opcode=%u length=%u %s", __get_str(dev), __entry->qpn,
		  __entry->opcode, __entry->length, rdma_show_wc_status(__entry->status))
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
