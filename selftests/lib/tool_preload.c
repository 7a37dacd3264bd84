// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A library that is preloaded into an unmodified tool. It reports the driver and the
 * provider of each context that the tool opens, and the moment at which the tool starts to
 * listen. It changes no arguments or results, but it delays a second rdma_connect(), and
 * rdma_leave_multicast(), until standard input is closed.
 */
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <sys/socket.h>

#include "identity.h"

#define REAL(function) ((typeof(&function))dlsym(RTLD_NEXT, #function))

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = REAL(ibv_open_device)(device);

	if (context)
		fprintf(stderr, PRELOAD_CONTEXT "%s\n", context_identity(context).text);
	return context;
}

static int report_listening(int error)
{
	if (!error)
		fputs(PRELOAD_LISTENING "\n", stderr);
	return error;
}

int listen(int socket, int backlog)
{
	return report_listening(REAL(listen)(socket, backlog));
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	return report_listening(REAL(rdma_listen)(id, backlog));
}

/* perftest makes its second connection without waiting for the server to listen again. */
int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	static int calls;

	if (++calls == 2)
		getchar();
	return REAL(rdma_connect)(id, param);
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return report_listening(REAL(ibv_attach_mcast)(qp, gid, lid));
}

/* mckey's sender leaves the group and destroys its QP without waiting for its sends. */
int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *address)
{
	getchar();
	return REAL(rdma_leave_multicast)(id, address);
}
