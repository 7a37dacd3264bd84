// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Tests the iWARP connection manager against a plain TCP socket in guest 2, which sends
 * whatever a test needs. Every test ends with a leak check.
 */
#include "exchange.h"
#include "harness.h"
#include "leak_check.h"
#include "mpa.h"

static const struct mpa garbage = { .key = "GET / HTTP/1.1\r\n" };

static const struct mpa standard_request = {
	REQUEST_KEY, MPA_ENHANCED | MPA_CRC, 2, .ird = 8, .ord = 8, .text = "question",
};

static const struct mpa standard_reply = {
	REPLY_KEY, MPA_ENHANCED | MPA_CRC, 2, MPA_PEER_TO_PEER | 8, MPA_WRITE_FIRST | 8,
	.text = "answer",
};

static const struct mpa erdma_request = { REQUEST_KEY, 0, ERDMA_REVISION, .text = "question" };
static const struct mpa erdma_reply = { REPLY_KEY, 0, ERDMA_REVISION, .text = "answer" };

static const struct ibv_send_wr empty_send = { 7, .opcode = IBV_WR_SEND, IBV_SEND_SIGNALED };

static bool is_standard(void)
{
	return lab_env_is("PROFILE", "extended");
}

/* The request and the reply in the MPA revision that the driver prefers. */
#define OWN_REQUEST (is_standard() ? standard_request : erdma_request)
#define OWN_REPLY (is_standard() ? standard_reply : erdma_reply)

/*
 * Cuts a frame within the key, after the key, after the header, just beyond the header, and
 * one byte before its end.
 */
#define FOR_EACH_CUT(cut, bytes)						\
	for (size_t cuts[] = { 1, 16, MPA_HEADER, MPA_HEADER + 2, (bytes).length - 1, 0 }, \
	     i = 0, cut; (cut = cuts[i]); i++)

#define FOR_EACH_CLOSE_MODE(mode) for (enum close_mode mode = BY_FIN; mode <= BY_RST; mode++)

#define EXPECT_FAILURE(expected, error)						\
	do {									\
		struct cm_event failure = cm_await(&self->local);		\
										\
		ASSERT_CM_EVENT(expected, failure);				\
		EXPECT_EQ(-(error), failure.status);				\
	} while (0)

LEAK_CHECKED_FIXTURE(initiator, REQUIRE("DRIVER", "ferrule"), )

static void start_connecting(struct endpoint *local, const struct address *remote)
{
	endpoint_create_qp(local, IBV_QPT_RC);
	cm_connect(local, remote, "question");
}

/* Connects to the plain socket, and returns the MPA request that arrives there. */
static struct mpa connect_and_get_request(struct endpoint *local, struct peer *peer,
					  const struct address *remote)
{
	start_connecting(local, remote);
	tcp_accept(peer);
	return mpa_receive(peer);
}

#define CONNECT_AND_GET_REQUEST(remote) connect_and_get_request(&self->local, &self->peer, remote)

/* This is the control for the initiator's failures below. */
TEST_F(initiator, exchanges_private_data_in_its_own_revision)
{
	struct address remote = tcp_listen(&self->peer);
	struct mpa request = CONNECT_AND_GET_REQUEST(&remote);

	EXPECT_STREQ(REQUEST_KEY, request.key);
	EXPECT_EQ(OWN_REQUEST.revision, request.revision);
	EXPECT_EQ(OWN_REQUEST.flags, request.flags);
	EXPECT_STREQ("question", request.text);

	mpa_send(&self->peer, OWN_REPLY);
	EXPECT_STREQ("answer", cm_expect(&self->local, RDMA_CM_EVENT_ESTABLISHED).text);
	EXPECT_EQ(IBV_QPS_RTS, endpoint_state(&self->local));
}

TEST_F(initiator, is_refused_where_nobody_listens)
{
	start_connecting(&self->local, &(struct address){ network_gid(IPV4, 2), .port = 18603 });
	EXPECT_FAILURE(RDMA_CM_EVENT_REJECTED, ECONNREFUSED);
}

TEST_F(initiator, reports_a_rejection_and_does_not_try_again)
{
	struct address remote = tcp_listen(&self->peer);
	struct mpa reply = OWN_REPLY;
	struct cm_event event;

	CONNECT_AND_GET_REQUEST(&remote);
	reply.flags |= MPA_REJECT;
	mpa_send(&self->peer, reply);
	tcp_close(&self->peer, BY_FIN);

	event = cm_expect(&self->local, RDMA_CM_EVENT_REJECTED);
	EXPECT_EQ(-ECONNREFUSED, event.status);
	EXPECT_STREQ("answer", event.text);
	EXPECT_FALSE(tcp_has_pending_connection(&self->peer));
}

TEST_F(initiator, gives_up_on_a_host_that_is_silent)
{
	struct address remote = tcp_listen(&self->peer);

	tcp_drop_input(&self->peer);
	start_connecting(&self->local, &remote);
	EXPECT_FAILURE(RDMA_CM_EVENT_UNREACHABLE, ETIMEDOUT);
}

TEST_F(initiator, gives_up_on_a_responder_that_is_silent)
{
	struct address remote = tcp_listen(&self->peer);

	CONNECT_AND_GET_REQUEST(&remote);
	EXPECT_FAILURE(RDMA_CM_EVENT_UNREACHABLE, ETIMEDOUT);
	EXPECT_EQ(0, tcp_await_close(&self->peer));
	EXPECT_FALSE(tcp_has_pending_connection(&self->peer));
}

TEST_F(initiator, refuses_garbage_and_replies_that_it_cannot_honour)
{
	struct address remote = tcp_listen(&self->peer);
	struct mpa replies[] = { OWN_REQUEST, OWN_REPLY, OWN_REPLY, OWN_REPLY, garbage };

	replies[1].flags |= MPA_MARKERS;
	replies[2].revision = 77;
	memset(replies[3].text, 'x', UINT8_MAX + 1);
	for (size_t i = 0; i < ARRAY_SIZE(replies); i++) {
		CONNECT_AND_GET_REQUEST(&remote);
		mpa_send(&self->peer, replies[i]);
		EXPECT_FAILURE(RDMA_CM_EVENT_CONNECT_ERROR, EPROTO);
		EXPECT_EQ(0, tcp_await_close(&self->peer));
		tcp_close(&self->peer, BY_FIN);
		EXPECT_FALSE(tcp_has_pending_connection(&self->peer));
	}
}

TEST_F(initiator, does_not_try_again_after_part_of_a_reply)
{
	struct address remote = tcp_listen(&self->peer);
	struct bytes reply = mpa_encode(OWN_REPLY);

	FOR_EACH_CUT(cut, reply) {
		CONNECT_AND_GET_REQUEST(&remote);
		tcp_send(&self->peer, reply.data, cut);
		tcp_close(&self->peer, BY_FIN);
		EXPECT_FAILURE(RDMA_CM_EVENT_REJECTED, ECONNRESET);
		EXPECT_FALSE(tcp_has_pending_connection(&self->peer));
	}
}

TEST_F(initiator, gives_up_when_the_peer_closes_for_each_revision)
{
	struct address remote = tcp_listen(&self->peer);

	FOR_EACH_CLOSE_MODE(mode) {
		CONNECT_AND_GET_REQUEST(&remote);
		tcp_close(&self->peer, mode);
		if (is_standard()) {
			tcp_accept(&self->peer);
			tcp_close(&self->peer, mode);
		}
		EXPECT_FAILURE(RDMA_CM_EVENT_REJECTED, ECONNRESET);
		EXPECT_FALSE(tcp_has_pending_connection(&self->peer));
	}
}

TEST_F(initiator, stops_when_its_queue_pair_is_destroyed)
{
	struct address remote = tcp_listen(&self->peer);

	CONNECT_AND_GET_REQUEST(&remote);
	ASSERT_EQ(0, ibv_destroy_qp(self->local.qp));
	self->local.qp = NULL;
	EXPECT_FAILURE(RDMA_CM_EVENT_CONNECT_ERROR, ECONNABORTED);
	EXPECT_EQ(0, tcp_await_close(&self->peer));
}

LEAK_CHECKED_FIXTURE(responder, REQUIRE("DRIVER", "ferrule"),
		     endpoint_create_qp(&self->local, IBV_QPT_RC); cm_listen(&self->local))

/* Sends @request from a new socket, and returns the event that it causes. */
static struct cm_event request_arrives(struct endpoint *local, struct peer *peer, struct mpa request)
{
	tcp_connect(peer, &local->address);
	mpa_send(peer, request);
	return cm_expect(local, RDMA_CM_EVENT_CONNECT_REQUEST);
}

/*
 * Checks a whole handshake and one send. This also shows that no earlier connection has
 * caused an event.
 */
static void expect_answer(struct __test_metadata *_metadata, struct endpoint *local,
			  struct peer *peer, struct mpa request)
{
	struct buffer sink = buffer_new(local->pd, 100, 0, ACCESS_ALL);
	bool crc = request.revision != ERDMA_REVISION || (request.offers_crc && is_standard());
	uint8_t payload[33];
	struct bytes fpdu;
	struct mpa reply;

	strcpy(request.text, "the last question");
	ASSERT_STREQ(request.text, request_arrives(local, peer, request).text);
	ASSERT_EQ(0, cm_accept(local, "answer"));
	cm_expect(local, RDMA_CM_EVENT_ESTABLISHED);
	reply = mpa_receive(peer);
	EXPECT_STREQ(REPLY_KEY, reply.key);
	EXPECT_EQ(request.revision, reply.revision);
	EXPECT_EQ(request.flags | (crc ? MPA_CRC : 0), reply.flags);
	EXPECT_STREQ("answer", reply.text);

	pattern_store(payload, sizeof(payload), 1, 0);
	fpdu = fpdu_send(1, payload, sizeof(payload), crc);
	post_recv(local, buffer_sge(&sink, 0, sink.length), 0);
	tcp_send(peer, fpdu.data, fpdu.length);
	ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(local->cq).status);
	EXPECT_TRUE(buffer_holds(&sink, 0, sizeof(payload), 1));
}

#define EXPECT_ANSWER(...) expect_answer(_metadata, &self->local, &self->peer, __VA_ARGS__)

TEST_F(responder, answers_erdmas_revision)
{
	EXPECT_ANSWER(erdma_request);
}

TEST_F(responder, takes_an_offer_of_a_crc_in_erdmas_revision_if_it_can)
{
	struct mpa request = erdma_request;

	request.offers_crc = true;
	EXPECT_ANSWER(request);
}

TEST_F(responder, passes_a_rejection_on)
{
	struct mpa reply;

	request_arrives(&self->local, &self->peer, OWN_REQUEST);
	ASSERT_EQ(0, rdma_reject(self->local.id, "no", 2));
	reply = mpa_receive(&self->peer);
	EXPECT_TRUE(reply.flags & MPA_REJECT);
	EXPECT_STREQ("no", reply.text);
	EXPECT_EQ(0, tcp_await_close(&self->peer));
}

TEST_F(responder, drops_an_initiator_that_is_silent)
{
	tcp_connect(&self->peer, &self->local.address);
	EXPECT_EQ(0, tcp_await_close(&self->peer));
	tcp_close(&self->peer, BY_FIN);
	EXPECT_ANSWER(OWN_REQUEST);
}

TEST_F(responder, drops_garbage_and_unknown_revisions)
{
	struct mpa requests[] = { garbage, OWN_REPLY, OWN_REQUEST, standard_request };

	requests[2].revision = 77;
	for (size_t i = 0; i < ARRAY_SIZE(requests) - is_standard(); i++) {
		tcp_connect(&self->peer, &self->local.address);
		mpa_send(&self->peer, requests[i]);
		EXPECT_EQ(0, tcp_await_close(&self->peer));
		tcp_close(&self->peer, BY_FIN);
	}
	EXPECT_ANSWER(OWN_REQUEST);
}

TEST_F(responder, rejects_markers_and_too_much_private_data)
{
	struct mpa requests[] = { OWN_REQUEST, OWN_REQUEST };

	requests[0].flags |= MPA_MARKERS;
	memset(requests[1].text, 'x', UINT8_MAX + 1);
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
		tcp_connect(&self->peer, &self->local.address);
		mpa_send(&self->peer, requests[i]);
		EXPECT_TRUE(mpa_receive(&self->peer).flags & MPA_REJECT);
		EXPECT_EQ(0, tcp_await_close(&self->peer));
		tcp_close(&self->peer, BY_FIN);
	}
	EXPECT_ANSWER(OWN_REQUEST);
}

TEST_F(responder, ignores_part_of_a_request)
{
	struct bytes request = mpa_encode(OWN_REQUEST);

	FOR_EACH_CLOSE_MODE(mode) {
		FOR_EACH_CUT(cut, request) {
			tcp_connect(&self->peer, &self->local.address);
			tcp_send(&self->peer, request.data, cut);
			tcp_close(&self->peer, mode);
		}
	}
	EXPECT_ANSWER(OWN_REQUEST);
}

/* Each piece costs a round trip to the peer, and the listener waits 10 s for all of them. */
TEST_F(responder, takes_the_longest_request_in_pieces)
{
	struct mpa request = OWN_REQUEST;
	struct bytes bytes;
	size_t sent;

	memset(request.text, 'x', UINT8_MAX);
	bytes = mpa_encode(request);
	tcp_connect(&self->peer, &self->local.address);
	/* Send one byte at a time until the private data has begun. */
	for (sent = 0; sent <= bytes.length - UINT8_MAX; sent++)
		tcp_send(&self->peer, bytes.data + sent, 1);
	tcp_send(&self->peer, bytes.data + sent, bytes.length - sent - 1);
	tcp_send(&self->peer, bytes.data + bytes.length - 1, 1);
	EXPECT_STREQ(request.text, cm_expect(&self->local, RDMA_CM_EVENT_CONNECT_REQUEST).text);
}

TEST_F(responder, that_stops_listening_closes_what_it_has_not_accepted)
{
	tcp_connect(&self->peer, &self->local.address);
	tcp_send(&self->peer, REQUEST_KEY, 3);
	endpoint_close_cm(&self->local);
	EXPECT_EQ(0, tcp_await_close(&self->peer));
}

LEAK_CHECKED_FIXTURE(standard, REQUIRE_STANDARD(), )

static struct ibv_qp_attr depths(struct endpoint *local)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	CHECK(!ibv_query_qp(local->qp, &attr, IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC,
			    &init));
	return attr;
}

TEST_F(standard, initiator_agrees_on_depths_and_starts_as_it_is_told)
{
	const struct {
		uint16_t flag;
		enum rdmap_opcode opcode;
	} starts[] = { { MPA_WRITE_FIRST, RDMAP_WRITE }, { MPA_READ_FIRST, RDMAP_READ_REQUEST } };
	struct address remote = tcp_listen(&self->peer);

	self->local.settings.max_rd_atomic = 12;
	self->local.settings.max_dest_rd_atomic = 7;
	for (size_t i = 0; i < ARRAY_SIZE(starts); i++) {
		struct mpa request, reply = standard_reply;

		request = CONNECT_AND_GET_REQUEST(&remote);
		EXPECT_EQ(MPA_PEER_TO_PEER | 7, request.ird);
		EXPECT_EQ(MPA_WRITE_FIRST | MPA_READ_FIRST | 12, request.ord);

		reply.ird = MPA_PEER_TO_PEER | 3;
		reply.ord = starts[i].flag | 7;
		mpa_send(&self->peer, reply);
		cm_expect(&self->local, RDMA_CM_EVENT_ESTABLISHED);
		EXPECT_EQ(3, depths(&self->local).max_rd_atomic);
		EXPECT_EQ(7, depths(&self->local).max_dest_rd_atomic);
		EXPECT_EQ(starts[i].opcode, fpdu_receive(&self->peer, true).data[3] & 0xf);
		tcp_close(&self->peer, BY_FIN);
		cm_expect(&self->local, RDMA_CM_EVENT_DISCONNECTED);
		EXPECT_TRUE(cq_empty(self->local.cq));
	}
}

TEST_F(standard, initiator_falls_back_after_a_close_with_no_reply)
{
	struct address remote = tcp_listen(&self->peer);

	FOR_EACH_CLOSE_MODE(mode) {
		struct mpa request;

		ASSERT_EQ(2, CONNECT_AND_GET_REQUEST(&remote).revision);
		tcp_close(&self->peer, mode);

		tcp_accept(&self->peer);
		request = mpa_receive(&self->peer);
		ASSERT_EQ(ERDMA_REVISION, request.revision);
		EXPECT_STREQ("question", request.text);
		mpa_send(&self->peer, erdma_reply);
		EXPECT_STREQ("answer", cm_expect(&self->local, RDMA_CM_EVENT_ESTABLISHED).text);
		ASSERT_STATUS(IBV_WC_SUCCESS, post_and_wait(&self->local, empty_send));
		tcp_close(&self->peer, BY_RST);
	}
}

TEST_F(standard, responder_answers_revisions_1_and_2_with_a_crc_whatever_they_ask)
{
	const struct mpa requests[] = {
		{ REQUEST_KEY, .revision = 1 },
		{ REQUEST_KEY, MPA_CRC, .revision = 1 },
		{ REQUEST_KEY, .revision = 2 },
		{ REQUEST_KEY, MPA_ENHANCED, 2, .ird = 1 },
		{ REQUEST_KEY, MPA_ENHANCED | MPA_CRC, 2, .ord = 1 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
		endpoint_create_qp(&self->local, IBV_QPT_RC);
		cm_listen(&self->local);
		EXPECT_ANSWER(requests[i]);
		tcp_close(&self->peer, BY_FIN);
	}
}

TEST_F(standard, responder_agrees_on_depths_and_sends_after_the_peer_to_peer_start)
{
	struct mpa request = standard_request, reply;
	struct ibv_send_wr wr = empty_send;
	struct bytes start = fpdu_write(&(struct buffer){}, "", 0, true);
	struct cm_event event;

	request.ird = MPA_PEER_TO_PEER | 3;
	request.ord = MPA_WRITE_FIRST | 5;
	endpoint_create_qp(&self->local, IBV_QPT_RC);
	cm_listen(&self->local);
	event = request_arrives(&self->local, &self->peer, request);
	EXPECT_EQ(3, event.initiator_depth);
	EXPECT_EQ(5, event.responder_resources);

	ASSERT_EQ(0, cm_accept(&self->local, NULL));
	cm_expect(&self->local, RDMA_CM_EVENT_ESTABLISHED);
	post_send(&self->local, &wr);
	reply = mpa_receive(&self->peer);
	EXPECT_TRUE(reply.ird & MPA_PEER_TO_PEER);
	EXPECT_GE(reply.ird & MPA_DEPTH_MASK, 5);
	EXPECT_EQ(MPA_WRITE_FIRST | 3, reply.ord);

	tcp_send(&self->peer, start.data, start.length);
	EXPECT_EQ(RDMAP_SEND, fpdu_receive(&self->peer, true).data[3] & 0xf);
	ASSERT_EQ(wr.wr_id, await_completion(self->local.cq).wr_id);
	EXPECT_TRUE(cq_empty(self->local.cq));
}

TEST_F(standard, connects_over_ipv6_and_a_vlan_from_either_end)
{
	struct settings settings = self->local.settings;

	for (settings.network = IPV6; settings.network <= VLAN; settings.network++) {
		peer_network_up(settings.network, &self->peer);
		for (int i = 0; i < 2; i++) {
			settings.peer_initiates = i;
			peer_pair_with(&self->peer, &self->local, IBV_QPT_RC, settings);
			EXPECT_TRUE(all_transfers_ok(&self->local, &self->peer, 100 * KIB + 1));
		}
		/* The sockets must close before their interface is deleted. */
		peer_destroy_qp(&self->peer);
		endpoint_destroy_qp(&self->local);
		EXPECT_TRUE(no_stray_socket(&self->leak_check));
		peer_network_down(settings.network, &self->peer);
	}
}

LEAK_CHECKED_FIXTURE(crc, REQUIRE_STANDARD(), )

TEST_F(crc, is_asked_for_by_default)
{
	struct address remote = tcp_listen(&self->peer);

	EXPECT_TRUE(CONNECT_AND_GET_REQUEST(&remote).flags & MPA_CRC);
	mpa_send(&self->peer, standard_reply);
	cm_expect(&self->local, RDMA_CM_EVENT_ESTABLISHED);
	fpdu_receive(&self->peer, true);
}

TEST_F(crc, survives_the_fallback_to_erdmas_revision)
{
	struct address remote = tcp_listen(&self->peer);
	struct mpa request, reply = erdma_reply;
	struct ibv_send_wr wr = empty_send;

	CONNECT_AND_GET_REQUEST(&remote);
	tcp_close(&self->peer, BY_FIN);
	tcp_accept(&self->peer);
	request = mpa_receive(&self->peer);
	/* Upstream's driver rejects a request that has the standard CRC flag. */
	EXPECT_EQ(0, request.flags);
	ASSERT_TRUE(request.offers_crc);

	reply.flags |= MPA_CRC;
	mpa_send(&self->peer, reply);
	cm_expect(&self->local, RDMA_CM_EVENT_ESTABLISHED);
	post_send(&self->local, &wr);
	EXPECT_EQ(RDMAP_SEND, fpdu_receive(&self->peer, true).data[3] & 0xf);
}

FIXTURE(no_crc) {
	struct leak_check leak_check;
	struct endpoint local;
	struct peer peer;
};

FIXTURE_SETUP(no_crc)
{
	REQUIRE_STANDARD();
	reload_driver("mpa_crc=0");
	BEGIN_LEAK_CHECK();
}

FIXTURE_TEARDOWN(no_crc)
{
	END_LEAK_CHECK();
	reload_driver("");
}

TEST_F(no_crc, is_agreed_only_if_the_peer_asks_for_none_either)
{
	struct address remote = tcp_listen(&self->peer);
	struct mpa request = standard_request;

	EXPECT_FALSE(CONNECT_AND_GET_REQUEST(&remote).flags & MPA_CRC);
	mpa_send(&self->peer, standard_reply);
	cm_expect(&self->local, RDMA_CM_EVENT_ESTABLISHED);
	fpdu_receive(&self->peer, true);

	for (int i = 0; i < 2; i++, request.flags ^= MPA_CRC) {
		tcp_close(&self->peer, BY_FIN);
		endpoint_create_qp(&self->local, IBV_QPT_RC);
		cm_listen(&self->local);
		request_arrives(&self->local, &self->peer, request);
		ASSERT_EQ(0, cm_accept(&self->local, NULL));
		EXPECT_EQ(request.flags, mpa_receive(&self->peer).flags);
	}
}
