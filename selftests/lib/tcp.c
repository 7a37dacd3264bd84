// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <linux/filter.h>
#include <netinet/tcp.h>

#include "tcp.h"

#define TCP_LISTEN_PORT 18602

enum step { LISTEN, ACCEPT, HAS_PENDING, CONNECT, SEND, RECEIVE, CLOSE, DROP_INPUT };

#define STEP(peer, ...) rpc_call(peer, (struct rpc_msg){ .op = RPC_TCP, .value = __VA_ARGS__ })

/* These sockets exist only in the peer. */
static int listener = -1, connection = -1;

#define SET_OPTION(fd, level, name, value) \
	CHECK(!setsockopt(fd, level, name, &(value), sizeof(value)))

static int new_socket(const union socket_address *address)
{
	int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;

	CHECK(fd >= 0);
	SET_OPTION(fd, SOL_SOCKET, SO_REUSEADDR, on);
	SET_OPTION(fd, IPPROTO_TCP, TCP_NODELAY, on);
	return fd;
}

void tcp_execute(struct rpc_msg *msg)
{
	union socket_address address = socket_address(msg->address.gid, msg->address.port);
	struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
	struct sock_fprog drop_all = { 1, &drop };
	struct linger linger = { .l_onoff = msg->offset == BY_RST };
	ssize_t count;

	switch ((enum step)msg->value) {
	case LISTEN:
		msg->address = (struct address){ network_gid(IPV4, this_guest()),
						 .port = TCP_LISTEN_PORT };
		address = socket_address(msg->address.gid, TCP_LISTEN_PORT);
		listener = new_socket(&address);
		CHECK(!bind(listener, &address.any, sizeof(address)) && !listen(listener, 8));
		break;
	case ACCEPT:
		CHECK(connection < 0 && await_readable(listener));
		CHECK((connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0);
		break;
	case HAS_PENDING:
		msg->value = is_readable(listener);
		break;
	case CONNECT:
		CHECK(connection < 0);
		connection = new_socket(&address);
		CHECK(!connect(connection, &address.any, sizeof(address)));
		break;
	case SEND:
		count = send(connection, msg->text, msg->length, MSG_NOSIGNAL);
		/*
		 * The other end may close the connection before it has read all of an
		 * invalid frame.
		 */
		CHECK(count == (ssize_t)msg->length || errno == ECONNRESET || errno == EPIPE);
		break;
	case RECEIVE:
		CHECK(await_readable(connection));
		count = recv(connection, msg->text, msg->length, 0);
		CHECK(count >= 0 || errno == ECONNRESET);
		msg->length = count < 0 ? 0 : count;
		break;
	case CLOSE:
		SET_OPTION(connection, SOL_SOCKET, SO_LINGER, linger);
		close(connection);
		connection = -1;
		break;
	case DROP_INPUT:
		SET_OPTION(connection < 0 ? listener : connection, SOL_SOCKET, SO_ATTACH_FILTER,
			   drop_all);
		break;
	}
}

struct address tcp_listen(struct peer *peer)
{
	return STEP(peer, LISTEN).address;
}

void tcp_accept(struct peer *peer)
{
	STEP(peer, ACCEPT);
}

bool tcp_has_pending_connection(struct peer *peer)
{
	return STEP(peer, HAS_PENDING).value;
}

void tcp_connect(struct peer *peer, const struct address *remote)
{
	STEP(peer, CONNECT, .address = *remote);
}

static size_t chunk_length(size_t length)
{
	return length < NOTE_MAX ? length : NOTE_MAX;
}

void tcp_send(struct peer *peer, const void *bytes, size_t length)
{
	struct rpc_msg msg = { .op = RPC_TCP, .value = SEND };

	for (; length; bytes += msg.length, length -= msg.length) {
		msg.length = chunk_length(length);
		memcpy(msg.text, bytes, msg.length);
		rpc_call(peer, msg);
	}
}

bool tcp_receive(struct peer *peer, void *bytes, size_t length)
{
	while (length) {
		struct rpc_msg reply = STEP(peer, RECEIVE, .length = chunk_length(length));

		if (!reply.length)
			return false;
		bytes = mempcpy(bytes, reply.text, reply.length);
		length -= reply.length;
	}
	return true;
}

size_t tcp_await_close(struct peer *peer)
{
	size_t total = 0, count;

	while ((count = STEP(peer, RECEIVE, .length = NOTE_MAX).length))
		total += count;
	return total;
}

void tcp_close(struct peer *peer, enum close_mode mode)
{
	STEP(peer, CLOSE, .offset = mode);
}

void tcp_drop_input(struct peer *peer)
{
	STEP(peer, DROP_INPUT);
}
