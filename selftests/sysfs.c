// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The attributes that administration tools read and set, and the choice of provider. */
#include <stdlib.h>

#include "harness.h"

#define DEVICE "/sys/class/infiniband/$FERRULE_DEV"

LOOPBACK_FIXTURE(sysfs, REQUIRE_EXTENDED())

static uint64_t standard_counter(const char *name)
{
	return read_number("/sys/class/infiniband/%s/ports/1/counters/%s", lab_env("DEV"), name);
}

/* Returns the first line of a command's output. */
static char *line(const char *command)
{
	return strtok(shell("%s", command), "\n") ?: "";
}

TEST_F(sysfs, identity_agrees_with_the_verbs_and_with_pci)
{
	struct ibv_device_attr device = device_attributes(self->local.context).orig_attr;

	EXPECT_STREQ(device.fw_ver, line("cat " DEVICE "/fw_ver"));
	EXPECT_NE(NULL, strstr(shell("rdma dev show $FERRULE_DEV"), device.fw_ver));
	EXPECT_STREQ("1ded:107f", line("cat " DEVICE "/hca_type"));
	EXPECT_EQ(device.hw_ver, strtoul(line("cat " DEVICE "/hw_rev"), NULL, 16));
	EXPECT_STREQ(line("cd " DEVICE "/device && cut -c3- subsystem_vendor subsystem_device | paste -sd:"),
		     line("cat " DEVICE "/board_id"));
	EXPECT_STREQ(lab_env("NETDEV"), line("cat " DEVICE "/parent"));
}

TEST_F(sysfs, rate_is_that_of_the_network_device)
{
	EXPECT_EQ(read_number("/sys/class/net/%s/speed", lab_env("NETDEV")),
		  1000 * atoi(line("cat " DEVICE "/ports/1/rate")));
}

TEST_F(sysfs, node_description_can_be_set)
{
	char *before = line("cat " DEVICE "/node_desc");

	shell("printf 'guest1 HCA-1' >" DEVICE "/node_desc");
	EXPECT_STREQ("guest1 HCA-1", line("cat " DEVICE "/node_desc"));
	shell("printf '%s' >" DEVICE "/node_desc", before);
}

TEST_F(sysfs, standard_counters_count_words_and_packets)
{
	uint64_t sent = standard_counter("port_xmit_data"), taken = standard_counter("port_rcv_data");

	ASSERT_TRUE(loopback_write_works(&self->local, MIB));
	EXPECT_LE(MIB / 4, standard_counter("port_xmit_data") - sent);
	EXPECT_LE(MIB / 4, standard_counter("port_rcv_data") - taken);
	EXPECT_EQ(port_traffic().tx_bytes / 4, standard_counter("port_xmit_data"));
	EXPECT_EQ(port_traffic().tx_packets, standard_counter("port_xmit_packets"));
	EXPECT_EQ(port_traffic().rx_packets, standard_counter("port_rcv_packets"));
	EXPECT_EQ(port_counter("tx_disable_drop_cnt"), standard_counter("port_xmit_discards"));
	shell("cat " DEVICE "/ports/1/counters/*");
}

TEST_F(sysfs, multicast_packets_are_counted_apart)
{
	const struct address group = { .gid = group_gid(IPV4, 18), .qpn = MULTICAST_QPN };
	uint64_t unicast = standard_counter("unicast_xmit_packets");
	uint64_t sent = standard_counter("multicast_xmit_packets");
	uint64_t taken = standard_counter("multicast_rcv_packets");
	struct buffer sink = buffer_new(self->local.pd, GRH_LENGTH, 0, ACCESS_ALL);
	struct ibv_send_wr wr;

	endpoint_create_qp(&self->local, IBV_QPT_UD);
	endpoint_connect(&self->local, &group);
	ASSERT_EQ(0, ibv_attach_mcast(self->local.qp, &group.gid, 0));
	post_recv(&self->local, buffer_sge(&sink, 0, GRH_LENGTH), 0);
	wr = make_ud_wr(&self->local, NULL, &group);
	post_send(&self->local, &wr);
	for (int i = 0; i < 2; i++)
		ASSERT_STATUS(IBV_WC_SUCCESS, await_completion(self->local.cq).status);
	EXPECT_EQ(sent + 1, standard_counter("multicast_xmit_packets"));
	EXPECT_EQ(taken + 1, standard_counter("multicast_rcv_packets"));
	EXPECT_EQ(unicast, standard_counter("unicast_xmit_packets"));
	ASSERT_EQ(0, ibv_detach_mcast(self->local.qp, &group.gid, 0));
}

TEST_F(sysfs, link_downed_counts_each_loss_of_the_link)
{
	uint64_t before = standard_counter("link_downed");

	shell("ip link set $FERRULE_NETDEV down && ip link set $FERRULE_NETDEV up");
	EXPECT_EQ(before + 1, standard_counter("link_downed"));
	AWAIT(port_is_active());
}

TEST_F(sysfs, ferrules_provider_loads_with_an_empty_environment)
{
	EXPECT_EQ(device_attributes(self->local.context).orig_attr.max_srq,
		  atoi(line("env -i ibv_devinfo -v | sed -n 's/.*max_srq://p'")));
}

/* Prints the limits that the stock provider gets from ibv_query_device() and from its _ex form. */
#define STOCK_LIMITS								\
	"RDMAV_DRIVERS=erdma python3 -c 'from pyverbs.device import Context; import os; " \
	"c = Context(name=os.environ[\"FERRULE_DEV\"]); d = c.query_device(); "	\
	"x = c.query_device_ex().orig_attr; "					\
	"print(d.max_mw, d.max_ah, d.max_mcast_grp, x.max_srq, x.max_sge)'"

TEST_F(sysfs, plain_and_extended_queries_agree)
{
	struct ibv_device_attr plain, extended = device_attributes(self->local.context).orig_attr;

	ASSERT_EQ(0, ibv_query_device(self->local.context, &plain));
	EXPECT_GT(plain.max_mw, 0);
	EXPECT_EQ(extended.max_ah, plain.max_ah);
	EXPECT_EQ(extended.device_cap_flags, plain.device_cap_flags);
	EXPECT_STREQ(extended.fw_ver, plain.fw_ver);
}

TEST_F(sysfs, stock_provider_sees_its_own_limits_and_is_reported_once)
{
	const char *report = "dmesg | grep -c 'erdma provider.*ferrule-install-provider'";

	endpoint_close(&self->local);
	reload_driver("");
	shell("dmesg --clear");
	endpoint_open(&self->local);
	for (int i = 0; i < 2; i++)
		EXPECT_STREQ("0 0 0 0 1", line(STOCK_LIMITS));
	EXPECT_STREQ("1", line(report));
}
