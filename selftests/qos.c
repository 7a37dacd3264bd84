// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A benchmark that `make bench` runs in two guests. Guest 1 prints the figures.
 * Documentation/performance.rst describes the method.
 */
#include <stdio.h>
#include <stdlib.h>

#include "check.h"
#include "guests.h"
#include "peer.h"

#define BULK_FLOWS 4
#define BULK_MESSAGE MIB
#define BULK_LEVEL 0
#define URGENT_LEVEL 7

#define PINGS 1001
#define RATE_SECONDS 2

/* A connection that repeatedly writes one buffer to guest 2. */
struct flow {
	struct endpoint local;
	struct peer peer;
	struct ibv_sge sge;
	struct ibv_send_wr wr;
};

static void flow_open(struct flow *flow, size_t length, uint8_t service_level)
{
	struct buffer source, sink;

	flow->peer = peer_start(TWO_GUESTS);
	endpoint_open(&flow->local);
	flow->local.settings.service_level = service_level;
	peer_pair_with(&flow->peer, &flow->local, IBV_QPT_RC, flow->local.settings);
	source = buffer_new(flow->local.pd, length, 0, 0);
	sink = peer_buffer(&flow->peer, length, 0, ACCESS_ALL);
	flow->sge = buffer_sge(&source, 0, length);
	flow->wr = make_wr(IBV_WR_RDMA_WRITE, &flow->sge, &sink, 0);
}

static void flow_close(struct flow *flow)
{
	endpoint_close(&flow->local);
	peer_stop(&flow->peer);
}

static void flow_fill(struct flow *flow)
{
	for (int i = 0; i < QUEUE_DEPTH; i++)
		post_send(&flow->local, &flow->wr);
}

/* Posts a new write for each that has completed, and returns their number. */
static int flow_refill(struct flow *flow)
{
	struct ibv_wc wcs[QUEUE_DEPTH];
	int count = ibv_poll_cq(flow->local.cq, QUEUE_DEPTH, wcs);

	CHECK(count >= 0);
	for (int i = 0; i < count; i++) {
		CHECK(wcs[i].status == IBV_WC_SUCCESS);
		post_send(&flow->local, &flow->wr);
	}
	return count;
}

/* Returns the payload rate under @limit, both in Mbit/s. The send queue holds 0.25 s of data. */
static double rate_under(uint32_t limit)
{
	size_t message = limit * 1000000UL / 8 / 4 / QUEUE_DEPTH, messages = 0;
	struct ibv_qp_rate_limit_attr attr = { .rate_limit = limit * 1000 };
	double start, seconds;
	struct flow flow;

	flow_open(&flow, message, BULK_LEVEL);
	CHECK(!(errno = ibv_modify_qp_rate_limit(flow.local.qp, &attr)));
	start = now();
	flow_fill(&flow);
	do {
		usleep(10000);
		messages += flow_refill(&flow);
	} while ((seconds = now() - start) < RATE_SECONDS);
	flow_close(&flow);
	return messages * message * 8 / seconds / 1e6;
}

static int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Returns the median time from posting a write to polling its completion, in microseconds. */
static double latency(struct flow *ping, struct flow *bulk, int bulk_flows)
{
	double times[PINGS];

	for (int i = 0; i < PINGS; i++) {
		double start;

		for (int j = 0; j < bulk_flows; j++)
			flow_refill(&bulk[j]);
		start = now();
		CHECK(post_and_wait(&ping->local, ping->wr) == IBV_WC_SUCCESS);
		times[i] = now() - start;
	}
	qsort(times, PINGS, sizeof(*times), ascending);
	return times[PINGS / 2] * 1e6;
}

int main(void)
{
	struct flow urgent, ordinary, bulk[BULK_FLOWS];

	if (!guests_connect())
		return 0;

	for (uint32_t limit = 10; limit <= 1000; limit *= 10)
		printf("rate-%u %f\n", limit, rate_under(limit));

	flow_open(&urgent, 8, URGENT_LEVEL);
	flow_open(&ordinary, 8, BULK_LEVEL);
	for (int i = 0; i < BULK_FLOWS; i++)
		flow_open(&bulk[i], BULK_MESSAGE, BULK_LEVEL);

	printf("alone %f\n", latency(&urgent, bulk, 0));
	for (int i = 0; i < BULK_FLOWS; i++)
		flow_fill(&bulk[i]);
	printf("higher %f\n", latency(&urgent, bulk, BULK_FLOWS));
	printf("equal %f\n", latency(&ordinary, bulk, BULK_FLOWS));

	for (int i = 0; i < BULK_FLOWS; i++)
		flow_close(&bulk[i]);
	flow_close(&ordinary);
	flow_close(&urgent);
	return 0;
}
