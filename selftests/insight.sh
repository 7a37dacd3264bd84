#!/bin/sh
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Checks the driver's tracepoints, and its details in the output of `rdma resource`.

# Cases are called by name.
# shellcheck disable=SC2317
# shellcheck source=/dev/null
. "$(dirname "$0")/../kselftest/ktap_helpers.sh"

tracing=/sys/kernel/tracing
parameters=/sys/module/ferrule_selftest/parameters

# Runs a case of ferrule_selftest.ko, and checks that its trace matches each further argument.
traces() {
	echo >$tracing/trace && echo "$1" >$parameters/run && cp $tracing/trace /tmp/trace || return
	shift
	for line; do
		grep -Eq "$line" /tmp/trace || { ktap_print_msg "nothing like '$line'" && return 1; }
	done
}

each_command_is_traced_with_its_reply() {
	traces dma_lkey_sends_complete_by_polling "rdma_command: $function .* DestroyQp" || return
	tag=$(sed -n 's/.* \(tag=[0-9]*\) CreateExtendedQp$/\1/p' /tmp/trace | head -n 1)
	[ -n "$tag" ] && grep -q "rdma_reply: $function $tag error=0" /tmp/trace
}

completions_and_their_events_are_traced() {
	traces callbacks_run_from_a_workqueue "rdma_cq_event: $function number=[1-9]" \
		"rdma_completion: $function qpn=[0-9]+ opcode=128 length=[1-9][0-9]* SUCCESS" &&
		traces drain_returns_after_every_request_is_flushed 'rdma_completion: .* WR_FLUSH_ERR'
}

asynchronous_events_are_traced() {
	traces srq_limit_raises_its_event_and_is_then_zero \
		"rdma_async_event: $function number=[1-9][0-9]* SRQ_LIMIT_REACHED"
}

# shows KIND PATTERN
shows() {
	rdma -dd resource show "$1" | tr -s ' \n' ' ' >/tmp/resources
	grep -Eq "$2" /tmp/resources || { ktap_print_msg "$(cat /tmp/resources)" && return 1; }
}

resources_have_the_drivers_details() {
	echo shared >$parameters/traffic &&
		shows qp 'drv_format extended drv_sends [0-9]+ drv_send_sge [0-9]+ drv_inline [0-9]+ drv_receives 512' &&
		shows qp 'drv_receives 0 drv_receive_sge 0 drv_send_producer [0-9]+ drv_receive_producer 0' &&
		shows cq 'drv_number [0-9]+ drv_format extended drv_vector 0 drv_consumed [0-9]+ drv_events [0-9]+' &&
		shows srq 'drv_number [0-9]+ drv_receives [0-9]+ drv_receive_sge 1'
}

ktap_print_header
if [ "${FERRULE_GUEST:-1}" != 1 ]; then
	ktap_set_plan 0
	exit 0
fi
function=$(basename "$(realpath "/sys/class/infiniband/$FERRULE_DEV/device")")
modprobe ferrule_selftest || ktap_exit_fail_msg "cannot load ferrule_selftest"
trap 'rmmod ferrule_selftest' EXIT
[ -e $tracing/events ] || mount -t tracefs tracefs $tracing
if ! echo 1 >$tracing/events/ferrule/enable; then
	ktap_skip_all "needs tracefs, which the lab has with --plain-boot"
	exit "$KSFT_SKIP"
fi

set -- each_command_is_traced_with_its_reply completions_and_their_events_are_traced \
	asynchronous_events_are_traced resources_have_the_drivers_details
ktap_set_plan $#
for name; do
	if $name; then ktap_test_pass "insight.$name"; else ktap_test_fail "insight.$name"; fi
done
echo 0 >$tracing/events/ferrule/enable
ktap_finished
