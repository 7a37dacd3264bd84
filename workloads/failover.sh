# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=sh
#
# Pulls the cables of a guest's two ports in turn, under a load that verifies its data.

: "${PULLS:=20}"

# Prints how many passes the load has completed. It appends a line to /tmp/passes for each.
passes() {
	wc -l </tmp/passes
}

has_passed() {
	kill -0 "$load" || fail "the load has ended"
	[ "$(passes)" -ge "$1" ]
}

# pull_cables GUEST RECOVERED LOAD...
#
# LOAD runs until /tmp/stop exists. While a cable is out, it must complete the pass that was under
# way and then a whole one. The next cable is pulled once the command RECOVERED succeeds, which is
# given the number of the port that is back.
pull_cables() {
	victim=$1 recovered=$2
	shift 2
	: >/tmp/passes
	"$@" &
	load=$!
	await has_passed 1
	for pull in $(seq "$PULLS"); do
		cable=$((2 - pull % 2))
		ferrule-ctl link "$victim:$cable" down
		await has_passed $(($(passes) + 2))
		ferrule-ctl link "$victim:$cable" up
		await "$recovered" $cable
	done
	: >/tmp/stop
	wait $load
	echo "$(passes) passes were verified through $PULLS cable pulls."
}

# A load that writes 2 MiB of new data to a block device in each pass, and reads it back.
verify_disk() {
	until [ -e /tmp/stop ]; do
		head -c $((2 * MIB)) /dev/urandom >/tmp/written
		dd if=/tmp/written of="$1" bs=256k oflag=direct status=none
		dd if="$1" bs=256k count=8 iflag=direct status=none | cmp - /tmp/written
		echo >>/tmp/passes
	done
}
