// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * How guest 1 gets peers in guest 2. Its first connection lasts as long as the
 * test program does; each later one is answered by a new peer.
 */
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "call.h"

static int lifeline;

static int tcp_socket(void)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;

	CHECK(fd >= 0);
	CHECK(!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	CHECK(!setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
	return fd;
}

static int try_to_dial(void)
{
	struct sockaddr_in address = guest_address(2, PEER_PORT);
	int fd = tcp_socket();

	if (!connect(fd, (struct sockaddr *)&address, sizeof(address)))
		return fd;
	close(fd);
	return -1;
}

int dial_guest_2(void)
{
	int fd = try_to_dial();

	CHECK(fd >= 0);
	return fd;
}

void hang_up(int socket)
{
	struct call call;

	CHECK(!shutdown(socket, SHUT_WR));
	/* All that can still arrive is a complaint from the peer's teardown. */
	if (call_receive(socket, &call)) {
		note("peer: %s", call.text);
		_exit(1);
	}
	close(socket);
}

static void release_guest_2(void)
{
	hang_up(lifeline);
}

static int accept_guest_1(int listener)
{
	struct sockaddr_in from;
	socklen_t length = sizeof(from);
	int fd = accept4(listener, (struct sockaddr *)&from, &length, SOCK_CLOEXEC);

	CHECK(fd >= 0);
	CHECK(from.sin_addr.s_addr == guest_address(1, 0).sin_addr.s_addr);
	return fd;
}

static void provide_peers(void)
{
	struct sockaddr_in address = guest_address(2, PEER_PORT);
	int listener = tcp_socket();

	CHECK(!bind(listener, (struct sockaddr *)&address, sizeof(address)));
	CHECK(!listen(listener, 8));
	lifeline = accept_guest_1(listener);

	for (;;) {
		struct pollfd fds[] = {
			{ .fd = lifeline, .events = POLLIN },
			{ .fd = listener, .events = POLLIN },
		};

		CHECK(poll(fds, 2, -1) > 0);
		if (fds[0].revents)
			break;
		serve(accept_guest_1(listener), listener);
	}

	/* In this order, so that guest 1's next program cannot reach this one. */
	close(listener);
	shutdown(lifeline, SHUT_RDWR);
}

bool guests_meet(void)
{
	if (lab_says("GUESTS", "1"))
		return true;

	if (this_guest() == 2)
		provide_peers();
	if (this_guest() != 1)
		return false;

	/* Guest 2 may still be busy with an earlier program: the runner's timeout applies. */
	while ((lifeline = try_to_dial()) < 0)
		usleep(50000);
	atexit(release_guest_2);
	return true;
}
