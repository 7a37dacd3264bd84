// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Processes that get SIGKILL at random moments, their peers, and a pair of bystanders. */
#include "helper.h"

#include <arpa/inet.h>
#include <spawn.h>
#include <time.h>

/* The number of survivors, each of which has one victim at a time. */
#define SURVIVORS 4

/* The stages of a victim. It sets the timer for its death when it begins one of them. */
enum stage { OPEN, RESOLVE, ALLOCATE, CREATE_QP, CONNECT, ESTABLISH, TRAFFIC };

static const enum ibv_wr_opcode opcodes[] = {
	IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD
};

static struct sockaddr *loopback(struct sockaddr_in *address, in_port_t port)
{
	*address = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = port };
	address->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	return (struct sockaddr *)address;
}

static int create_qp(struct rdma_cm_id *id, struct endpoint *end)
{
	struct ibv_qp_init_attr attributes = qp_attributes(end);
	uint8_t timeout = 10;

	CHECK(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	if (rdma_create_qp(id, end->pd, &attributes))
		return -1;
	end->qp = id->qp;
	for (int i = 0; i < 8; i++)
		post_receive(end);
	return 0;
}

/* Returns the parameters for a connection, which point to `own`. */
static struct rdma_conn_param *parameters_of(struct endpoint *end, struct address *own)
{
	static struct rdma_conn_param parameters;

	*own = address_of(end);
	parameters = (struct rdma_conn_param){
		.private_data = own,
		.private_data_len = sizeof(*own),
		.responder_resources = 1,
		.initiator_depth = 1,
		.retry_count = 3,
		.rnr_retry_count = 7,
	};
	return &parameters;
}

/* Takes an event, and the peer's address if it has that. `id` is set to the event's. */
static enum rdma_cm_event_type take_event(struct rdma_event_channel *channel,
					  struct rdma_cm_id **id, struct address *peer)
{
	enum rdma_cm_event_type type;
	struct rdma_cm_event *event;

	CHECK(!rdma_get_cm_event(channel, &event));
	type = event->event;
	*id = event->id;
	if (event->param.conn.private_data_len >= sizeof(*peer))
		memcpy(peer, event->param.conn.private_data, sizeof(*peer));
	CHECK(!rdma_ack_cm_event(event));
	return type;
}

/* Keeps two WRs of one kind posted until a completion fails, and returns its status. */
static enum ibv_wc_status exchange(struct endpoint *end)
{
	enum ibv_wr_opcode opcode = opcodes[random() % 4];
	uint32_t length = BUFFER_SIZE >> random() % 14;

	post_send(end, opcode, length);
	post_send(end, opcode, length);
	for (;;) {
		struct ibv_wc wc = await_completion(end);

		if (wc.status != IBV_WC_SUCCESS)
			return wc.status;
		if (wc.opcode & IBV_WC_RECV)
			post_receive(end);
		else
			post_send(end, opcode, length);
	}
}

/* Has the kernel send SIGKILL after a random time, if `stage` is the `fatal` one. */
static void begin(enum stage stage, enum stage fatal)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL };
	struct itimerspec when = { .it_value.tv_nsec = 1 + random() % (8000000 >> random() % 5) };
	timer_t timer;

	if (stage == fatal)
		CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer) &&
		      !timer_settime(timer, 0, &when, NULL));
}

/* victim PORT SEED */
CASE(victim)
{
	struct rdma_event_channel *channel;
	struct sockaddr_in address;
	struct endpoint end;
	struct rdma_cm_id *id;
	struct address own;
	enum stage fatal;

	srandom(atoi(arguments[1]));
	fatal = random() % 2 ? TRAFFIC : random() % TRAFFIC;
	begin(OPEN, fatal);
	CHECK(channel = rdma_create_event_channel());
	CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	begin(RESOLVE, fatal);
	CHECK(!rdma_resolve_addr(id, NULL, loopback(&address, atoi(arguments[0])), 1000));
	CHECK_EQ(RDMA_CM_EVENT_ADDR_RESOLVED, take_event(channel, &id, &own));
	CHECK(!rdma_resolve_route(id, 1000));
	CHECK_EQ(RDMA_CM_EVENT_ROUTE_RESOLVED, take_event(channel, &id, &own));
	begin(ALLOCATE, fatal);
	create_resources(&end, id->verbs);
	begin(CREATE_QP, fatal);
	CHECK(!create_qp(id, &end));
	begin(CONNECT, fatal);
	CHECK(!rdma_connect(id, parameters_of(&end, &own)));
	CHECK_EQ(1, poll(&(struct pollfd){ channel->fd, POLLIN, 0 }, 1, -1));
	begin(ESTABLISH, fatal);
	CHECK_EQ(RDMA_CM_EVENT_ESTABLISHED, take_event(channel, &id, &end.peer));
	begin(TRAFFIC, fatal);
	CHECK_EQ(IBV_WC_SUCCESS, exchange(&end));
}

/* The counts that the processes share. */
static struct {
	atomic_int unconnected, connecting, connected;
} *counts;

/* Serves a connection request until the victim has died. */
static void serve(struct rdma_event_channel *channel)
{
	enum rdma_cm_event_type type;
	struct address own, peer;
	struct rdma_cm_id *id;
	struct endpoint end;

	CHECK_EQ(RDMA_CM_EVENT_CONNECT_REQUEST, take_event(channel, &id, &peer));
	create_resources(&end, id->verbs);
	end.peer = peer;
	if (create_qp(id, &end) || rdma_accept(id, parameters_of(&end, &own))) {
		/* The victim's REJ has arrived already. */
		CHECK_EQ(EINVAL, errno);
		counts->connecting++;
	} else if ((type = take_event(channel, &id, &peer)) == RDMA_CM_EVENT_ESTABLISHED) {
		enum ibv_wc_status status = exchange(&end);

		if (status != IBV_WC_WR_FLUSH_ERR)
			CHECK_EQ(IBV_WC_RETRY_EXC_ERR, status);
		CHECK_EQ(RDMA_CM_EVENT_DISCONNECTED, take_event(channel, &id, &peer));
		counts->connected++;
	} else {
		CHECK_EQ(RDMA_CM_EVENT_REJECTED, type);
		counts->connecting++;
	}
	if (id->qp)
		rdma_destroy_qp(id);
	CHECK(!rdma_destroy_id(id));
	destroy_resources(&end);
}

static void survive_one(struct rdma_event_channel *channel)
{
	char port[16], seed[16], *words[] = { "helper", "victim", port, seed, NULL };
	struct rdma_cm_id *listener;
	struct sockaddr_in address;
	struct pollfd ready[2];
	int life[2], status;
	pid_t child;

	CHECK(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	CHECK(!rdma_bind_addr(listener, loopback(&address, 0)) && !rdma_listen(listener, 1));
	snprintf(port, sizeof(port), "%u", rdma_get_src_port(listener));
	snprintf(seed, sizeof(seed), "%ld", random());
	CHECK(!pipe(life));
	CHECK_EQ(0, posix_spawn(&child, "/proc/self/exe", NULL, NULL, words, environ));
	close(life[1]);

	ready[0] = (struct pollfd){ channel->fd, POLLIN, 0 };
	ready[1] = (struct pollfd){ life[0], POLLIN, 0 };
	CHECK(poll(ready, 2, -1) > 0);
	if (ready[0].revents)
		serve(channel);
	else
		counts->unconnected++;
	CHECK_EQ(child, waitpid(child, &status, 0));
	CHECK_EQ(SIGKILL, status);
	close(life[0]);
	CHECK(!rdma_destroy_id(listener));
}

/* kills COUNT SEED: prints how many victims died before, while and after they connected. */
CASE(kills)
{
	int count = atoi(arguments[0]), seed = atoi(arguments[1]);
	struct rdma_event_channel *channel;
	struct endpoint bystander;
	int status, ended = 0;

	counts = mmap(NULL, sizeof(*counts), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		      -1, 0);
	CHECK(counts != MAP_FAILED);
	for (int i = 0; i < SURVIVORS; i++) {
		if (fork_child())
			continue;
		srandom(seed * SURVIVORS + i);
		CHECK(channel = rdma_create_event_channel());
		for (int round = i; round < count; round += SURVIVORS)
			survive_one(channel);
		exit(0);
	}
	if (!fork_pair(&bystander, 0, 0))
		pause();
	while (ended < SURVIVORS) {
		verify_traffic(&bystander, 1);
		if (waitpid(-1, &status, WNOHANG)) {
			CHECK_EQ(0, status);
			ended++;
		}
	}
	printf("%d %d %d\n", counts->unconnected, counts->connecting, counts->connected);
}
