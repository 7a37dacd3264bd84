#!/bin/sh
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Runs ferrule-check as the owner of a card does: without privileges, the lab's variables or the
# lab's address.

# Cases are called by name.
# shellcheck disable=SC2317
# shellcheck source=/dev/null
. "$(dirname "$0")/../kselftest/ktap_helpers.sh"

check=$(realpath "$(dirname "$0")")/ferrule-check
lab_address=192.0.2.$FERRULE_GUEST/24
other_address=198.51.100.7/24

check() {
	setpriv --reuid nobody --regid nogroup --clear-groups prlimit --memlock=8388608 \
		env -i PATH="$PATH" RDMAV_DRIVERS="${RDMAV_DRIVERS:-}" "$check" "$@" >output 2>&1
}

# refused PATTERN [OPTION...]
refused() {
	pattern=$1
	shift
	check "$@"
	[ $? = 2 ] && grep -q "$pattern" output
}

says_why_it_cannot_start() {
	refused 'has no IPv4 address' && refused "with -d: $FERRULE_DEV" -d other &&
		refused usage surplus && [ "$(ls)" = output ]
}

passes_and_writes_only_its_report() {
	ip address add $other_address dev "$FERRULE_NETDEV" || return
	check -o 'a report' || { cat 'a report' >>output && return 1; }
	tail -n 1 output | grep -Eqx '[0-9]{2,} passed, 0 failed, 0 skipped' &&
		grep -q "^$FERRULE_DRIVER, in $FERRULE_MODE mode" 'a report' &&
		grep -q 'vendor_part_id:.*4223' 'a report' && [ "$(echo ./*)" = './a report ./output' ]
}

keeps_an_earlier_report() {
	cp 'a report' before && refused 'a report exists' -o 'a report' && cmp before 'a report'
}

# Stand-ins replace the test programs, so that one case fails and one program crashes.
reports_what_fails() {
	mkdir programs && cp "$check" programs && check=$PWD/programs/ferrule-check || return
	for program in transfer operations protection regions events card flush; do
		printf '#!/bin/sh\necho ok 1 case\n' >programs/$program
	done
	echo 'echo not ok 2 broken; exit 1' >>programs/transfer
	# shellcheck disable=SC2016
	echo 'kill $$' >>programs/flush
	chmod +x programs/*
	check -o failures
	[ $? = 1 ] && grep -q '^not ok flush ended' output && grep -qx '[67] passed, 2 failed, 0 skipped' failures
}

ktap_print_header
if [ "$FERRULE_GUEST" != 1 ]; then
	ktap_set_plan 0
	exit 0
fi

folder=$(mktemp -d) && chmod 777 "$folder" && cd "$folder" || exit
ip address delete "$lab_address" dev "$FERRULE_NETDEV"
trap 'ip -4 address flush dev "$FERRULE_NETDEV"; ip address add "$lab_address" dev "$FERRULE_NETDEV"' EXIT

set -- says_why_it_cannot_start passes_and_writes_only_its_report keeps_an_earlier_report \
	reports_what_fails
ktap_set_plan $#
for name; do
	if "$name"; then
		ktap_test_pass "check.$name"
	else
		sed 's/^/# /' output
		ktap_test_fail "check.$name"
	fi
done
ktap_finished
