// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The adapter in guest 1 works with Soft-iWARP in guest 2, whichever connects, with or
 * without CRC.
 */
#include "exchange.h"
#include "harness.h"
#include "leak_check.h"
#include "mpa.h"
#include "tool_pair.h"

#define PROVE_LOCKING "/proc/sys/kernel/prove_locking"

FIXTURE(siw) {
	struct leak_check leak_check;
	struct endpoint local;
	struct peer peer;
	uint64_t crc_errors;
};

FIXTURE_VARIANT(siw) {
	bool peer_initiates, crc;
};

FIXTURE_VARIANT_ADD(siw, client) { false, true };
FIXTURE_VARIANT_ADD(siw, server) { true, true };
FIXTURE_VARIANT_ADD(siw, client_without_crc) { false, false };
FIXTURE_VARIANT_ADD(siw, server_without_crc) { true, false };

FIXTURE_SETUP(siw)
{
	REQUIRE_STANDARD();
	if (!variant->crc)
		reload_driver("mpa_crc=0");
	BEGIN_LEAK_CHECK();
	if (strcmp(peer_shell(&self->peer, "echo $FERRULE_DRIVER"), "siw\n"))
		SKIP(return, "needs --driver ferrule,siw");
	/* lockdep reports siw's own locking once siw has accepted a peer-to-peer start. */
	peer_shell(&self->peer, "[ ! -e " PROVE_LOCKING " ] || echo 0 >" PROVE_LOCKING);
	self->local.settings.peer_initiates = variant->peer_initiates;
	self->crc_errors = port_counter("crc_errors");
}

FIXTURE_TEARDOWN(siw)
{
	EXPECT_EQ(self->crc_errors, port_counter("crc_errors"));
	END_LEAK_CHECK();
	if (!variant->crc)
		reload_driver("");
}

TEST_F(siw, sends_writes_and_reads_arrive_on_each_network)
{
	/* These lengths need each amount of MPA padding. */
	const size_t lengths[] = { 1, 102, 20003, MIB };
	struct settings settings = self->local.settings;

	for (settings.network = IPV4; settings.network <= IPV6; settings.network++) {
		peer_pair_with(&self->peer, &self->local, IBV_QPT_RC, settings);
		/*
		 * siw does not initiate in peer-to-peer mode, so the adapter waits for siw
		 * to send first.
		 */
		if (variant->peer_initiates) {
			ASSERT_TRUE(peer_transfer_ok(&self->local, &self->peer, IBV_WR_SEND, 1));
		}
		for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
			ASSERT_TRUE(all_transfers_ok(&self->local, &self->peer, lengths[i]));
		}
	}
}

TEST_F(siw, terminates_are_understood_both_ways)
{
	struct buffer local_buf = buffer_new(self->local.pd, 100, 0, ACCESS_ALL);
	struct buffer remote_buf = peer_buffer(&self->peer, 100, 0, ACCESS_ALL);
	struct ibv_sge sge = buffer_sge(&remote_buf, 0, 100);

	buffer_fill(&local_buf, 0, 100, 1);
	local_buf.rkey ^= 1;
	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	EXPECT_NE(IBV_WC_SUCCESS,
		  peer_post_and_wait(&self->peer, make_wr(IBV_WR_RDMA_READ, &sge, &local_buf, 0)));
	peer_cm_expect(&self->peer, RDMA_CM_EVENT_DISCONNECTED);
	cm_expect(&self->local, RDMA_CM_EVENT_DISCONNECTED);
	EXPECT_TRUE(peer_untouched(&self->peer, &remote_buf));

	peer_pair(&self->peer, &self->local, IBV_QPT_RC);
	ASSERT_TRUE(peer_transfer_ok(&self->local, &self->peer, IBV_WR_SEND, 1));
	remote_buf.rkey ^= 0x100;
	ASSERT_STATUS(IBV_WC_REM_ACCESS_ERR,
		      transfer(&self->local, IBV_WR_RDMA_READ, &local_buf, &remote_buf, 100));
	cm_expect(&self->local, RDMA_CM_EVENT_DISCONNECTED);
	EXPECT_TRUE(buffer_holds(&local_buf, 0, 100, 1));
}

TEST_F(siw, tools_pass)
{
#define PERFTEST(name) { name " -R -F -n 20 -s 20000", "", "", "^ 20000 +20 +[0-9]+\\.[0-9]+" }
	const struct {
		const char *command, *server, *client, *summary;
	} tools[] = {
		{ "rping -V -C 20 -S 20000", "-s", "-c -a", "^" },
		/* The server of ucmatose sends first. */
		{ "ucmatose -c 4 -C 10", "", "-s", "^return status 0" },
		PERFTEST("ib_send_bw"), PERFTEST("ib_write_bw"), PERFTEST("ib_read_bw"),
	};

	for (size_t i = 0; i < ARRAY_SIZE(tools); i++) {
		char server_command[NOTE_MAX], client_command[NOTE_MAX];
		struct tool_spec server = { server_command, NULL };
		struct tool_spec client = { client_command, tools[i].summary };

		snprintf(server_command, sizeof(server_command), "%s %s", tools[i].command,
			 tools[i].server);
		snprintf(client_command, sizeof(client_command), "%s %s guest%d", tools[i].command,
			 tools[i].client,
			 variant->peer_initiates ? 1 : 2);
		ASSERT_TRUE(tool_pair_succeeds(&self->peer, !variant->peer_initiates, server,
					       client))
			TH_LOG("%s", tools[i].command);
	}
}
