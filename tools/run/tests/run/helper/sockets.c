// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Another user at the sockets of a fabric. A name that starts with '@' is abstract. */
#include "helper.h"

#include <stddef.h>
#include <sys/un.h>

static socklen_t to_address(const char *name, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	CHECK(strlen(name) < sizeof(address->sun_path));
	strcpy(address->sun_path, name);
	if (name[0] == '@')
		address->sun_path[0] = 0;
	return offsetof(struct sockaddr_un, sun_path) + strlen(name);
}

/* knock NAME: prints what becomes of a connection. */
CASE(knock)
{
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	struct sockaddr_un address;
	socklen_t length = to_address(arguments[0], &address);
	char byte;

	if (connect(fd, (struct sockaddr *)&address, length))
		puts(strerror(errno));
	else
		puts(read(fd, &byte, 1) == 1 ? "answered" : "closed");
}

/* occupy NAME: listens until the input has ended. */
CASE(occupy)
{
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	struct sockaddr_un address;
	socklen_t length = to_address(arguments[0], &address);

	CHECK(!bind(fd, (struct sockaddr *)&address, length) && !listen(fd, 1));
	puts("ready");
	CHECK_EQ(EOF, getchar());
}
