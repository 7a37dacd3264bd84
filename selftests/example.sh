#!/bin/sh
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Runs the example driver of rust/rdma on a PCI test device, with Ferrule's driver unloaded.

# Cases are called by name.
# shellcheck disable=SC2317
# shellcheck source=/dev/null
. "$(dirname "$0")/../kselftest/ktap_helpers.sh"

registers_a_device_with_an_active_port() {
	modprobe rdma_null "address=0x$(tr -d : <"/sys/class/net/$FERRULE_NETDEV/address")" &&
		rdma link show null0/1 | grep -q "state ACTIVE .* netdev $FERRULE_NETDEV" &&
		rdma resource show qp link null0/1 | grep -q 'type GSI state RTS'
}

serves_a_kernel_consumer() {
	modprobe ferrule_selftest &&
		echo signaled_sends_end_and_receives_are_flushed >/sys/module/ferrule_selftest/parameters/run
}

unloads_under_that_consumer() {
	rmmod rdma_null && [ ! -e /sys/class/infiniband/null0 ] && rmmod ferrule_selftest
}

ktap_print_header
if [ "${FERRULE_GUEST:-1}" != 1 ]; then
	ktap_set_plan 0
	exit 0
fi
if ! modinfo rdma_null >/dev/null; then
	ktap_skip_all "needs the lab's --example"
	exit "$KSFT_SKIP"
fi
rmmod ferrule || ktap_exit_fail_msg "cannot unload ferrule"
trap 'modprobe ferrule' EXIT

set -- registers_a_device_with_an_active_port serves_a_kernel_consumer unloads_under_that_consumer
ktap_set_plan $#
for name; do
	if $name; then ktap_test_pass "example.$name"; else ktap_test_fail "example.$name"; fi
done
ktap_finished
