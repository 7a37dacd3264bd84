// SPDX-License-Identifier: GPL-2.0 OR MIT
#include <linux/filter.h>
#include <netinet/tcp.h>

#include "call.h"
#include "plain.h"

#define PLAIN_PORT 18602

enum step { LISTEN, ACCEPT, HAS_CALLER, DIAL, SEND, RECEIVE, CLOSE, GO_DEAF };

#define STEP(peer, ...) make_call(peer, (struct call){ .operation = PLAIN, .value = __VA_ARGS__ })

/* In the peer. */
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

void plain_execute(struct call *call)
{
	union socket_address address = socket_address(call->address.gid, call->address.port);
	struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
	struct sock_fprog deaf = { 1, &drop };
	struct linger linger = { .l_onoff = call->offset == BY_RST };
	ssize_t count;

	switch ((enum step)call->value) {
	case LISTEN:
		call->address = (struct address){ network_gid(IPV4, this_guest()), .port = PLAIN_PORT };
		address = socket_address(call->address.gid, PLAIN_PORT);
		listener = new_socket(&address);
		CHECK(!bind(listener, &address.any, sizeof(address)) && !listen(listener, 8));
		break;
	case ACCEPT:
		CHECK(connection < 0 && input_arrives(listener));
		CHECK((connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0);
		break;
	case HAS_CALLER:
		call->value = has_input(listener);
		break;
	case DIAL:
		CHECK(connection < 0);
		connection = new_socket(&address);
		CHECK(!connect(connection, &address.any, sizeof(address)));
		break;
	case SEND:
		count = send(connection, call->text, call->length, MSG_NOSIGNAL);
		/* The other end need not wait for the rest of what it refuses. */
		CHECK(count == (ssize_t)call->length || errno == ECONNRESET || errno == EPIPE);
		break;
	case RECEIVE:
		CHECK(input_arrives(connection));
		count = recv(connection, call->text, call->length, 0);
		CHECK(count >= 0 || errno == ECONNRESET);
		call->length = count < 0 ? 0 : count;
		break;
	case CLOSE:
		SET_OPTION(connection, SOL_SOCKET, SO_LINGER, linger);
		close(connection);
		connection = -1;
		break;
	case GO_DEAF:
		SET_OPTION(connection < 0 ? listener : connection, SOL_SOCKET, SO_ATTACH_FILTER, deaf);
		break;
	}
}

struct address plain_listen(struct peer *peer)
{
	return STEP(peer, LISTEN).address;
}

void plain_accept(struct peer *peer)
{
	STEP(peer, ACCEPT);
}

bool plain_has_caller(struct peer *peer)
{
	return STEP(peer, HAS_CALLER).value;
}

void plain_connect(struct peer *peer, const struct address *remote)
{
	STEP(peer, DIAL, .address = *remote);
}

static size_t at_most_a_call(size_t length)
{
	return length < NOTE_MAX ? length : NOTE_MAX;
}

void plain_send(struct peer *peer, const void *bytes, size_t length)
{
	struct call call = { .operation = PLAIN, .value = SEND };

	for (; length; bytes += call.length, length -= call.length) {
		call.length = at_most_a_call(length);
		memcpy(call.text, bytes, call.length);
		make_call(peer, call);
	}
}

bool plain_receive(struct peer *peer, void *bytes, size_t length)
{
	while (length) {
		struct call reply = STEP(peer, RECEIVE, .length = at_most_a_call(length));

		if (!reply.length)
			return false;
		bytes = mempcpy(bytes, reply.text, reply.length);
		length -= reply.length;
	}
	return true;
}

size_t plain_await_end(struct peer *peer)
{
	size_t total = 0, count;

	while ((count = STEP(peer, RECEIVE, .length = NOTE_MAX).length))
		total += count;
	return total;
}

void plain_close(struct peer *peer, enum ending ending)
{
	STEP(peer, CLOSE, .offset = ending);
}

void plain_go_deaf(struct peer *peer)
{
	STEP(peer, GO_DEAF);
}
