// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The peer's side of a call. */
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "call.h"
#include "tool.h"

static int caller;
static struct endpoint endpoint;
static struct tool tool;

void call_send(int socket, const struct call *call)
{
	/* A note about this failure could not be sent either. */
	if (send(socket, call, sizeof(*call), MSG_NOSIGNAL) != sizeof(*call)) {
		perror("# cannot reach the other end of the test");
		_exit(1);
	}
}

bool call_receive(int socket, struct call *call)
{
	return recv(socket, call, sizeof(*call), MSG_WAITALL) == sizeof(*call);
}

static void send_note(const char *text)
{
	struct call call = { .operation = NOTE };

	snprintf(call.text, sizeof(call.text), "%s", text);
	call_send(caller, &call);
}

/* Peers that only start tools never open the device. */
static struct endpoint *opened(void)
{
	if (!endpoint.context)
		endpoint_open(&endpoint);
	return &endpoint;
}

static void move_to_other_pd(struct buffer *buffer)
{
	struct ibv_pd *pd = ibv_alloc_pd(endpoint.context);

	CHECK(pd);
	buffer_deregister(buffer);
	buffer_register(buffer, pd, ACCESS_ALL);
}

static enum ibv_wc_status echo(const struct buffer *buffer, struct ibv_wc *wc)
{
	struct ibv_sge sge = buffer_sge(buffer, GRH_LENGTH, wc->byte_len - GRH_LENGTH);
	struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, NULL, 0);
	struct ibv_grh grh;

	memcpy(&grh, buffer->data, sizeof(grh));
	CHECK(wr.wr.ud.ah = ibv_create_ah_from_wc(endpoint.pd, wc, &grh, PORT));
	wr.wr.ud.remote_qpn = wc->src_qp;
	wr.wr.ud.remote_qkey = QKEY;
	return perform(&endpoint, wr);
}

static void execute(struct call *call)
{
	struct buffer *buffer = &call->buffer;

	switch (call->operation) {
	case CONFIGURE:
		endpoint_configure(opened(), call->settings);
		break;
	case CREATE_QP:
		endpoint_create_qp(opened(), call->value);
		call->address = endpoint.address;
		break;
	case CONNECT:
		endpoint_connect(&endpoint, &call->address);
		break;
	case DESTROY_QP:
		endpoint_destroy_qp(&endpoint);
		break;
	case CM_LISTEN:
		cm_listen(&endpoint);
		call->address = endpoint.address;
		break;
	case CM_DIAL:
		cm_dial(&endpoint, &call->address, NULL);
		break;
	case CM_EXPECT:
		cm_expect(&endpoint, call->value);
		break;
	case CM_ACCEPT:
		CHECK(!cm_accept(&endpoint, NULL));
		break;
	case CM_DISCONNECT:
		CHECK(!rdma_disconnect(endpoint.id));
		break;
	case PLAIN:
		plain_execute(call);
		break;
	case DIE:
		raise(SIGKILL);
		break;
	case ATTACH:
		errno = call->value ? ibv_attach_mcast(endpoint.qp, &call->address.gid, 0) :
				      ibv_detach_mcast(endpoint.qp, &call->address.gid, 0);
		CHECK(!errno);
		break;
	case BUFFER:
		*buffer = buffer_new(opened()->pd, call->length, call->offset, call->value);
		break;
	case FREE:
		buffer_free(buffer);
		break;
	case DEREGISTER:
		buffer_deregister(buffer);
		break;
	case MOVE_TO_OTHER_PD:
		move_to_other_pd(buffer);
		break;
	case WIPE:
		buffer_wipe(buffer);
		break;
	case FILL:
		buffer_fill(buffer, call->offset, call->length, call->value);
		break;
	case HOLDS:
		call->value = buffer_holds(buffer, call->offset, call->length, call->value);
		break;
	case PEEK:
		CHECK(call->length <= sizeof(call->text));
		memcpy(call->text, buffer->data + call->offset, call->length);
		break;
	case POST_RECV:
		post_recv(&endpoint, call->sge, call->value);
		break;
	case COMPLETION:
		call->wc = await_completion(endpoint.cq);
		break;
	case CQ_EMPTY:
		call->value = cq_empty(endpoint.cq);
		break;
	case PERFORM:
		call->wr.sg_list = &call->sge;
		call->value = perform(&endpoint, call->wr);
		break;
	case STREAM:
		call->wr.sg_list = &call->sge;
		call->value = stream(&endpoint, call->wr);
		break;
	case ECHO:
		call->value = echo(buffer, &call->wc);
		break;
	case TRAFFIC:
		call->traffic = port_traffic();
		break;
	case COUNTER:
		call->value = port_counter(call->text);
		break;
	case SHELL:
		snprintf(call->text, sizeof(call->text), "%s", shell("%s", call->text));
		break;
	case IS_AS_REQUESTED:
		call->value = !strcmp(context_identity(opened()->context).text,
				      requested_identity().text);
		break;
	case TOOL_START:
		tool_start(&tool, call->text);
		break;
	case TOOL_LISTENS:
		call->value = tool_listens(&tool);
		break;
	case TOOL_SUCCEEDS:
		call->value = tool_succeeds(&tool, call->text);
		break;
	case NOTE:
		break;
	}
}

pid_t serve(int socket, int unused)
{
	pid_t pid = fork();
	struct call call;

	CHECK(pid >= 0);
	if (pid) {
		close(socket);
		return pid;
	}

	close(unused);
	caller = socket;
	divert_notes(send_note);
	while (call_receive(caller, &call)) {
		execute(&call);
		call_send(caller, &call);
	}
	if (endpoint.context)
		endpoint_close(&endpoint);
	_exit(0);
}
