#!/bin/sh
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Runs each case of ferrule_selftest.ko, which uses the verbs as a kernel consumer does.

# shellcheck source=/dev/null
. "$(dirname "$0")/../kselftest/ktap_helpers.sh"

parameters=/sys/module/ferrule_selftest/parameters

ktap_print_header
if [ "${FERRULE_GUEST:-1}" != 1 ]; then
	ktap_set_plan 0
	exit 0
fi

modprobe ferrule_selftest || ktap_exit_fail_msg "cannot load ferrule_selftest"
trap 'rmmod ferrule_selftest' EXIT

ktap_set_plan "$(wc -l <$parameters/run)"
# shellcheck disable=SC2013 # The file cannot be read while a case runs.
for name in $(cat $parameters/run); do
	if echo "$name" >$parameters/run; then
		ktap_test_pass "kernel_verbs.$name"
	else
		dmesg | sed -n "/ferrule_selftest: $name\$/,\$s/^/# /p"
		ktap_test_fail "kernel_verbs.$name"
	fi
done
ktap_finished
