# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=sh disable=SC2034 # The benchmarks use these constants.
#
# What the guests' parts of `make bench` have in common. Each prints its figures
# one to a line, behind their names.

# shellcheck source=../lib.sh
. "$(dirname "$0")/../lib.sh"

objects=/usr/local/libexec/ferrule-selftests/ferrule/objects

# The columns of perftest's results.
BANDWIDTH=4
RATE=5
TYPICAL=5

# perftest NAME COLUMN COMMAND: guest 1 serves, and the last guest is the client.
perftest() {
	case $FERRULE_MODE in
	roce) command="$3 -F -d $FERRULE_DEV -x $FERRULE_GID" ;;
	iwarp) command="$3 -F -d $FERRULE_DEV -R" ;;
	esac
	if [ "$FERRULE_GUESTS" = 1 ]; then
		$command >/dev/null &
		await listens
		quietly eval "$command localhost"
		wait $!
	else
		pair "$command" "$command guest1"
	fi
	# perftest calibrates its clock after the run. If the host disturbs that, it reports zeros.
	if [ "$FERRULE_GUEST" = "$FERRULE_GUESTS" ] && grep -q 'Correlation coefficient' /tmp/output; then
		: >"$meeting/uncalibrated.$meetings"
	fi
	meet
	if [ -e "$meeting/uncalibrated.$((meetings - 1))" ]; then
		echo "perftest could not calibrate its clock, so $1 is measured again." >&2
		perftest "$@"
	elif [ "$FERRULE_GUEST" = "$FERRULE_GUESTS" ]; then
		awk -v name="$1" -v column="$2" '$1 ~ /^[0-9]+$/ { print name, $column }' /tmp/output
	fi
}

# Waits for a file, and hardly uses the CPU meanwhile.
rest_until() {
	until [ -e "$1" ] || [ -e failed ]; do
		sleep 1
	done
}
