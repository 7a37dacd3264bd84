// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The test's side of a call. */
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "call.h"

#define CALL(peer, ...) make_call(peer, (struct call){ .operation = __VA_ARGS__ })

static struct call await_reply(struct peer *peer)
{
	struct call reply;

	for (;;) {
		CHECK(call_receive(peer->socket, &reply));
		if (reply.operation != NOTE)
			return reply;
		note("peer: %s", reply.text);
	}
}

struct call make_call(struct peer *peer, struct call call)
{
	call_send(peer->socket, &call);
	return await_reply(peer);
}

struct peer peer_start(enum place place)
{
	int ends[2];

	if (place == TWO_GUESTS)
		return (struct peer){ .socket = dial_guest_2() };

	CHECK(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
	return (struct peer){ .socket = ends[0], .pid = serve(ends[1], ends[0]) };
}

void peer_stop(struct peer *peer)
{
	int status;

	hang_up(peer->socket);
	if (peer->pid)
		CHECK(waitpid(peer->pid, &status, 0) == peer->pid && !status);
}

void peer_kill(struct peer *peer)
{
	int status;

	if (peer->pid) {
		CHECK(!kill(peer->pid, SIGKILL));
		CHECK(waitpid(peer->pid, &status, 0) == peer->pid);
		CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	} else {
		call_send(peer->socket, &(struct call){ .operation = DIE });
	}
	close(peer->socket);
}

struct address peer_create_qp(struct peer *peer, enum ibv_qp_type type)
{
	return CALL(peer, CREATE_QP, .value = type).address;
}

static void peer_connect(struct peer *peer, const struct address *remote)
{
	CALL(peer, CONNECT, .address = *remote);
}

struct address peer_listen(struct peer *peer)
{
	return CALL(peer, CM_LISTEN).address;
}

void peer_dial(struct peer *peer, const struct address *remote)
{
	CALL(peer, CM_DIAL, .address = *remote);
}

void peer_expect(struct peer *peer, enum rdma_cm_event_type type)
{
	CALL(peer, CM_EXPECT, .value = type);
}

void peer_accept(struct peer *peer)
{
	CALL(peer, CM_ACCEPT);
}

void peer_disconnect(struct peer *peer)
{
	CALL(peer, CM_DISCONNECT);
}

static void connect_by_cm(struct peer *peer, struct endpoint *local)
{
	if (local->settings.peer_dials) {
		cm_listen(local);
		peer_dial(peer, &local->address);
		cm_expect(local, RDMA_CM_EVENT_CONNECT_REQUEST);
		CHECK(!cm_accept(local, NULL));
	} else {
		struct address remote = peer_listen(peer);

		cm_dial(local, &remote, NULL);
		peer_expect(peer, RDMA_CM_EVENT_CONNECT_REQUEST);
		peer_accept(peer);
	}
	cm_expect(local, RDMA_CM_EVENT_ESTABLISHED);
	peer_expect(peer, RDMA_CM_EVENT_ESTABLISHED);
}

struct address peer_pair(struct peer *peer, struct endpoint *local, enum ibv_qp_type type)
{
	struct address remote = peer_create_qp(peer, type);

	endpoint_create_qp(local, type);
	if (is_iwarp()) {
		connect_by_cm(peer, local);
	} else {
		endpoint_connect(local, &remote);
		peer_connect(peer, &local->address);
	}
	return remote;
}

void peer_configure(struct peer *peer, struct settings settings)
{
	CALL(peer, CONFIGURE, .settings = settings);
}

struct address peer_pair_with(struct peer *peer, struct endpoint *local, enum ibv_qp_type type,
			      struct settings settings)
{
	endpoint_configure(local, settings);
	peer_configure(peer, settings);
	return peer_pair(peer, local, type);
}

void peer_destroy_qp(struct peer *peer)
{
	CALL(peer, DESTROY_QP);
}

void peer_attach(struct peer *peer, const struct address *group, bool attach)
{
	CALL(peer, ATTACH, .address = *group, .value = attach);
}

struct buffer peer_buffer(struct peer *peer, size_t length, size_t shift, int access)
{
	return CALL(peer, BUFFER, .length = length, .offset = shift, .value = access).buffer;
}

void peer_free(struct peer *peer, struct buffer *buffer)
{
	CALL(peer, FREE, .buffer = *buffer);
}

void peer_deregister(struct peer *peer, struct buffer *buffer)
{
	*buffer = CALL(peer, DEREGISTER, .buffer = *buffer).buffer;
}

void peer_move_to_other_pd(struct peer *peer, struct buffer *buffer)
{
	*buffer = CALL(peer, MOVE_TO_OTHER_PD, .buffer = *buffer).buffer;
}

void peer_wipe(struct peer *peer, const struct buffer *buffer)
{
	CALL(peer, WIPE, .buffer = *buffer);
}

void peer_fill(struct peer *peer, const struct buffer *buffer, size_t offset, size_t length,
	       uint64_t seed)
{
	CALL(peer, FILL, .buffer = *buffer, .offset = offset, .length = length, .value = seed);
}

bool peer_holds(struct peer *peer, const struct buffer *buffer, size_t offset, size_t length,
		uint64_t seed)
{
	return CALL(peer, HOLDS, .buffer = *buffer, .offset = offset, .length = length,
		    .value = seed).value;
}

bool peer_untouched(struct peer *peer, const struct buffer *buffer)
{
	return peer_holds(peer, buffer, 0, 0, 0);
}

void peer_peek(struct peer *peer, const struct buffer *buffer, size_t offset, void *to,
	       size_t length)
{
	struct call reply = CALL(peer, PEEK, .buffer = *buffer, .offset = offset, .length = length);

	memcpy(to, reply.text, length);
}

void peer_post_recv(struct peer *peer, struct ibv_sge sge, uint64_t wr_id)
{
	CALL(peer, POST_RECV, .sge = sge, .value = wr_id);
}

struct ibv_wc peer_completion(struct peer *peer)
{
	return CALL(peer, COMPLETION).wc;
}

bool peer_cq_empty(struct peer *peer)
{
	return CALL(peer, CQ_EMPTY).value;
}

static void send_request(struct peer *peer, enum operation operation, struct ibv_send_wr wr)
{
	struct call call = { .operation = operation, .wr = wr };

	if (wr.num_sge)
		call.sge = *wr.sg_list;
	call_send(peer->socket, &call);
}

enum ibv_wc_status peer_perform(struct peer *peer, struct ibv_send_wr wr)
{
	send_request(peer, PERFORM, wr);
	return await_reply(peer).value;
}

void peer_begin_stream(struct peer *peer, struct ibv_send_wr wr)
{
	send_request(peer, STREAM, wr);
}

enum ibv_wc_status peer_end_stream(struct peer *peer)
{
	return await_reply(peer).value;
}

enum ibv_wc_status peer_echo(struct peer *peer, const struct buffer *buffer, struct ibv_wc wc)
{
	return CALL(peer, ECHO, .buffer = *buffer, .wc = wc).value;
}

struct traffic peer_traffic(struct peer *peer)
{
	return CALL(peer, TRAFFIC).traffic;
}

bool peer_is_as_requested(struct peer *peer)
{
	return CALL(peer, IS_AS_REQUESTED).value;
}

static struct call call_with_text(struct peer *peer, enum operation operation, const char *text)
{
	struct call call = { .operation = operation };

	CHECK(strlen(text) < sizeof(call.text));
	strcpy(call.text, text);
	return make_call(peer, call);
}

uint64_t peer_counter(struct peer *peer, const char *name)
{
	return call_with_text(peer, COUNTER, name).value;
}

char *peer_shell(struct peer *peer, const char *command)
{
	struct call reply = call_with_text(peer, SHELL, command);

	return strdup(reply.text);
}

bool peer_is_soft_roce(struct peer *peer)
{
	return !strcmp(peer_shell(peer, "echo $FERRULE_DRIVER"), "rxe\n");
}

void peer_tool_start(struct peer *peer, const char *command)
{
	call_with_text(peer, TOOL_START, command);
}

bool peer_tool_listens(struct peer *peer)
{
	return call_with_text(peer, TOOL_LISTENS, "").value;
}

bool peer_tool_succeeds(struct peer *peer, const char *summary)
{
	return call_with_text(peer, TOOL_SUCCEEDS, summary).value;
}
