// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <signal.h>
#include <stdio.h>

#include "cm.h"
#include "rpc.h"
#include "server.h"
#include "tcp.h"
#include "tool.h"
#include "wr.h"

static int test_socket;
static struct endpoint endpoint;
static struct tool tool;

static void send_note(const char *text)
{
	struct rpc_msg msg = { .op = RPC_NOTE };

	snprintf(msg.text, sizeof(msg.text), "%s", text);
	rpc_send(test_socket, &msg);
}

/* Opens the device on first use, so that a peer that only starts tools never does. */
static struct endpoint *open_endpoint(void)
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
	struct ibv_send_wr wr = make_wr(IBV_WR_SEND, &sge, NULL, 0);
	struct ibv_grh grh;

	memcpy(&grh, buffer->data, sizeof(grh));
	CHECK(wr.wr.ud.ah = ibv_create_ah_from_wc(endpoint.pd, wc, &grh, PORT));
	wr.wr.ud.remote_qpn = wc->src_qp;
	wr.wr.ud.remote_qkey = QKEY;
	return post_and_wait(&endpoint, wr);
}

static void execute(struct rpc_msg *msg)
{
	struct buffer *buffer = &msg->buffer;

	switch (msg->op) {
	case RPC_CONFIGURE:
		endpoint_configure(open_endpoint(), msg->settings);
		break;
	case RPC_CREATE_QP:
		endpoint_create_qp(open_endpoint(), msg->value);
		msg->address = endpoint.address;
		break;
	case RPC_CONNECT:
		endpoint_connect(&endpoint, &msg->address);
		break;
	case RPC_DESTROY_QP:
		endpoint_destroy_qp(&endpoint);
		break;
	case RPC_CM_LISTEN:
		cm_listen(&endpoint);
		msg->address = endpoint.address;
		break;
	case RPC_CM_CONNECT:
		cm_connect(&endpoint, &msg->address, NULL);
		break;
	case RPC_CM_EXPECT:
		cm_expect(&endpoint, msg->value);
		break;
	case RPC_CM_ACCEPT:
		CHECK(!cm_accept(&endpoint, NULL));
		break;
	case RPC_CM_DISCONNECT:
		CHECK(!rdma_disconnect(endpoint.id));
		break;
	case RPC_TCP:
		tcp_execute(msg);
		break;
	case RPC_DIE:
		raise(SIGKILL);
		break;
	case RPC_ATTACH:
		errno = msg->value ? ibv_attach_mcast(endpoint.qp, &msg->address.gid, 0) :
				      ibv_detach_mcast(endpoint.qp, &msg->address.gid, 0);
		CHECK(!errno);
		break;
	case RPC_ADD_NETWORK:
		network_add(msg->value);
		break;
	case RPC_DELETE_NETWORK:
		network_delete(msg->value);
		break;
	case RPC_BUFFER:
		*buffer = buffer_new(open_endpoint()->pd, msg->length, msg->offset, msg->value);
		break;
	case RPC_FREE:
		buffer_free(buffer);
		break;
	case RPC_DEREGISTER:
		buffer_deregister(buffer);
		break;
	case RPC_MOVE_TO_OTHER_PD:
		move_to_other_pd(buffer);
		break;
	case RPC_WIPE:
		buffer_wipe(buffer);
		break;
	case RPC_FILL:
		buffer_fill(buffer, msg->offset, msg->length, msg->value);
		break;
	case RPC_HOLDS:
		msg->value = buffer_holds(buffer, msg->offset, msg->length, msg->value);
		break;
	case RPC_PEEK:
		CHECK(msg->length <= sizeof(msg->text));
		memcpy(msg->text, buffer->data + msg->offset, msg->length);
		break;
	case RPC_POST_RECV:
		post_recv(&endpoint, msg->sge, msg->value);
		break;
	case RPC_COMPLETION:
		msg->wc = await_completion(endpoint.cq);
		break;
	case RPC_CQ_EMPTY:
		msg->value = cq_empty(endpoint.cq);
		break;
	case RPC_POST_AND_WAIT:
		msg->wr.sg_list = &msg->sge;
		msg->value = post_and_wait(&endpoint, msg->wr);
		break;
	case RPC_STREAM:
		msg->wr.sg_list = &msg->sge;
		msg->value = stream(&endpoint, msg->wr);
		break;
	case RPC_ECHO:
		msg->value = echo(buffer, &msg->wc);
		break;
	case RPC_TRAFFIC:
		msg->traffic = port_traffic();
		break;
	case RPC_COUNTER:
		msg->value = port_counter(msg->text);
		break;
	case RPC_SHELL:
		snprintf(msg->text, sizeof(msg->text), "%s", shell("%s", msg->text));
		break;
	case RPC_IS_AS_REQUESTED:
		msg->value = !strcmp(context_identity(open_endpoint()->context).text,
				     requested_identity().text);
		break;
	case RPC_TOOL_START:
		tool_start(&tool, msg->text);
		break;
	case RPC_TOOL_LISTENS:
		msg->value = tool_listens(&tool);
		break;
	case RPC_TOOL_SUCCEEDS:
		msg->value = tool_succeeds(&tool, msg->text);
		break;
	case RPC_NOTE:
		break;
	}
}

pid_t server_start(int socket, int unused)
{
	pid_t pid = fork();
	struct rpc_msg msg;

	CHECK(pid >= 0);
	if (pid) {
		close(socket);
		return pid;
	}

	close(unused);
	test_socket = socket;
	set_note_sink(send_note);
	while (rpc_receive(test_socket, &msg)) {
		execute(&msg);
		rpc_send(test_socket, &msg);
	}
	if (endpoint.context)
		endpoint_close(&endpoint);
	_exit(0);
}
