#!/bin/sh
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Reports the KUnit cases of rust/rdma, which ran when the driver was loaded.

# shellcheck source=/dev/null
. "$(dirname "$0")/../kselftest/ktap_helpers.sh"

ktap_print_header
if ! results=$(cat /sys/kernel/debug/kunit/rdma_*/results /sys/kernel/debug/kunit/kernel_ext_*/results); then
	ktap_skip_all "needs FERRULE_KERNEL=debug"
	exit "$KSFT_SKIP"
fi

# The cases of a suite are indented. The program fails if there are fewer than the plans say.
ktap_set_plan "$(echo "$results" | awk -F '[.][.]' '/^ +1[.][.]/ { n += $2 } END { print n }')"
while read -r first second third fourth; do
	case "$first $second" in
	'# Subtest:') suite=$third ;;
	'ok '*) ktap_test_pass "$suite.$third" ;;
	'not ok') ktap_test_fail "$suite.$fourth" ;;
	'#'* | Expected*) ktap_print_msg "$first $second $third $fourth" ;;
	esac
done <<EOF
$(echo "$results" | grep '^ ' | grep -v 'speed: ')
EOF
ktap_finished
