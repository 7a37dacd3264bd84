# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=sh
#
# Runs perftest between two processes under ferrule-run.

# perftest NAME COLUMN FACTOR COMMAND: prints a column of the result, times FACTOR.
perftest() {
	command="$4 -F -d $FERRULE_DEV -x $FERRULE_GID"
	$command >/dev/null &
	until ss -Hlt | grep -q LISTEN; do
		kill -0 $!
		sleep 0.02
	done
	$command localhost >/tmp/output 2>&1
	wait $!
	# perftest calibrates its clock after the run. If the host disturbs that, it reports zeros.
	if grep -q 'Correlation coefficient' /tmp/output; then
		echo "perftest could not calibrate its clock, so $1 is measured again." >&2
		perftest "$@"
	else
		awk -v name="$1" -v column="$2" -v factor="$3" \
			'$1 ~ /^[0-9]+$/ { print name, $column * factor }' /tmp/output
	fi
}
