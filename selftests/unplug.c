// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Each way to take the device away while a process and the kernel keep it busy. */
#include "harness.h"
#include "load.h"

#define DRIVER "/sys/bus/pci/drivers/ferrule"
#define NETWORK_DRIVER "/sys/bus/virtio/drivers/virtio_net"

FIXTURE(unplug) {
	uint64_t pinned_pages;
	struct load load;
};

FIXTURE_SETUP(unplug)
{
	REQUIRE("DRIVER", "ferrule");
	self->pinned_pages = pinned_pages();
	load_start(&self->load, false);
}

/* The device is back by now, and the old process still rings what were its doorbells. */
FIXTURE_TEARDOWN(unplug)
{
	EXPECT_EQ(0, await_kernel_drain().pending);
	EXPECT_TRUE(device_works());
	EXPECT_TRUE(load_has_ceased(&self->load));
	load_stop(&self->load);
	EXPECT_EQ(self->pinned_pages, pinned_pages());
}

static void expect_disassociation(struct __test_metadata *_metadata, struct load *load)
{
	await_event_of_type(load->local.context, IBV_EVENT_DEVICE_FATAL);
	EXPECT_EQ(0, own_pinned_pages());
	EXPECT_TRUE(kernel_traffic().drained);
	EXPECT_TRUE(load_has_ceased(load));
	EXPECT_REFUSED(EIO, ibv_alloc_pd(load->local.context));
}

TEST_F(unplug, by_removing_the_function_and_rescanning)
{
	shell("echo 1 >%s/remove", pci_function());
	EXPECT_EQ(-1, access(pci_function(), F_OK));
	expect_disassociation(_metadata, &self->load);
	shell("echo 1 >/sys/bus/pci/rescan");
}

TEST_F(unplug, by_unbinding)
{
	shell("basename %s >" DRIVER "/unbind", pci_function());
	expect_disassociation(_metadata, &self->load);
	EXPECT_FALSE(masters_the_bus());
	shell("basename %s >" DRIVER "/bind", pci_function());
}

TEST_F(unplug, by_removing_the_module)
{
	shell("rmmod ferrule");
	expect_disassociation(_metadata, &self->load);
	shell("modprobe ferrule");
}

TEST_F(unplug, by_resetting_the_function)
{
	shell("echo 1 >%s/reset", pci_function());
	expect_disassociation(_metadata, &self->load);
}

TEST_F(unplug, by_removing_the_network_device)
{
	const char *netdev = lab("NETDEV");
	uint64_t mtu = read_number("/sys/class/net/%s/mtu", netdev);
	char *card = shell("basename $(realpath /sys/class/net/%s/device) | tr -d '\\n'", netdev);

	/* This waits until nothing refers to the network device. */
	shell("echo %s >" NETWORK_DRIVER "/unbind", card);
	EXPECT_EQ(0, await_kernel_drain().pending);
	EXPECT_EQ(0, kernel_traffic().fatal_events);
	EXPECT_TRUE(load_has_ceased(&self->load));

	/* As the lab left it. */
	shell("echo %s >" NETWORK_DRIVER "/bind && cd /proc/sys/net/ipv6/conf/%s && "
	      "echo 0 >accept_dad && echo 1 >keep_addr_on_down", card, netdev);
	shell("ip link set %1$s mtu %2$lu up && ip address add %3$s/24 dev %1$s && "
	      "ip address add %4$s/64 dev %1$s", netdev, mtu, network_address(IPV4, this_guest()).text,
	      network_address(IPV6, this_guest()).text);
	AWAIT(port_is_active());
}
