// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Provides guest 1 with peers in guest 2. The first TCP connection is a control connection,
 * which lasts as long as the test program. Guest 2 forks a new peer for each later
 * connection.
 */
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "guests.h"
#include "rpc.h"
#include "server.h"

static int control_socket;

static int tcp_socket(void)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;

	CHECK(fd >= 0);
	CHECK(!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	CHECK(!setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
	return fd;
}

static int try_to_connect(void)
{
	struct sockaddr_in address = guest_address(2, PEER_PORT);
	int fd = tcp_socket();

	if (!connect(fd, (struct sockaddr *)&address, sizeof(address)))
		return fd;
	close(fd);
	return -1;
}

int guests_new_peer(void)
{
	int fd = try_to_connect();

	CHECK(fd >= 0);
	return fd;
}

static void release_guest_2(void)
{
	rpc_close(control_socket);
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
	control_socket = accept_guest_1(listener);

	for (;;) {
		struct pollfd fds[] = {
			{ .fd = control_socket, .events = POLLIN },
			{ .fd = listener, .events = POLLIN },
		};

		CHECK(poll(fds, 2, -1) > 0);
		if (fds[0].revents)
			break;
		server_start(accept_guest_1(listener), listener);
	}

	/* The listener closes first, so that guest 1's next program cannot connect to this one. */
	close(listener);
	shutdown(control_socket, SHUT_RDWR);
}

bool guests_connect(void)
{
	if (lab_env_is("GUESTS", "1"))
		return true;

	if (this_guest() == 2)
		provide_peers();
	if (this_guest() != 1)
		return false;

	/*
	 * Guest 2 may still be running an earlier program. The runner's timeout bounds this
	 * wait.
	 */
	while ((control_socket = try_to_connect()) < 0)
		usleep(50000);
	atexit(release_guest_2);
	return true;
}
