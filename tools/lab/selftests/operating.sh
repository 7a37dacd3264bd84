# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash disable=SC2016,SC2034,SC2154 # ../selftest sources this file.
#
# Tests of a lab that stays up. Those from a_lab_comes_up to a_lab_goes_down share one lab.

# Runs a command of the lab, with its output in the files out and err.
ask() {
	"$lab" "$@" >out 2>err
}

# in_both SERVER CLIENT: runs the command lines in the lab's guests 1 and 2. The client starts when
# the server listens, and its output goes to the files out and err.
in_both() {
	"$lab" on guest1 -- sh -ec "$1" >server 2>&1 </dev/null &
	"$lab" on guest1 -- timeout 100 sh -c \
		'until { ss -Hlt && rdma resource show cm_id; } | grep -q LISTEN; do sleep 0.1; done' &&
		ask on guest2 -- timeout 100 sh -ec "$2" </dev/null && wait $!
}

a_lab_comes_up() {
	ask up --guests 2 --adapters 2 --ports 2 --cpus 1 --timeout 900 --env FROM_UP=1 --minimal &&
		ask list && grep -q "^$FERRULE_LAB	" out || return
	! ask up && grep -q 'is up already' err
}

on_carries_input_output_and_status() {
	head -c 3000000 /dev/urandom >random
	ask on guest2 --env 'ADDED=a b' -- sh -c 'cat; echo "$FERRULE_GUEST $FROM_UP $ADDED" >&2; exit 9' <random
	[ $? = 9 ] && cmp out random && [ "$(cat err)" = '2 1 a b' ] || return
	echo 'echo $((6 * 7))' | ask on guest1 && [ "$(cat out)" = 42 ] || return
	[ "$("$lab" on guest1 -- yes | head -n 1)" = y ] || return
	! ask on guest3 -- true && grep -q 'there is no guest3; the lab has: guest1, guest2' err
}

on_without_a_command_gives_a_terminal() {
	printf 'tty\nexit 3\n' | script -qec "$(printf %q "$lab") on guest1" /dev/null >out 2>err
	[ $? = 3 ] && grep -q /dev/pts/ out
}

another_user_can_use_rdma() {
	ask on guest1 --user nobody -- sh -c 'echo $(id -u) $(ulimit -l); ibv_devinfo' &&
		[ "$(head -n 1 out)" = '65534 unlimited' ] && [ "$(grep -c PORT_ACTIVE out)" = 4 ]
}

a_shared_mapping_reaches_the_host() {
	echo ---- >mapped
	ask on guest1 -- python3 -c '
import mmap
with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 4, mmap.MAP_SHARED) as memory:
    memory[:] = b"seen"' && [ "$(cat mapped)" = seen ]
}

each_port_carries_rdma() {
	in_both 'ibv_rc_pingpong -d ferrule1 -i 2 -g 1 -c' \
		'ferrule-expect-rdma 8000K -- ibv_rc_pingpong -d ferrule1 -i 2 -g 1 -c guest1' &&
		in_both 'ibv_ud_pingpong -d ferrule0 -i 2 -g 1 -c' 'ibv_ud_pingpong -d ferrule0 -i 2 -g 1 -c guest1' &&
		in_both 'rping -s -V -C 5' 'rping -c -V -C 5 -a guest1-port2' &&
		ask status && [ "$(awk '/^guest/ { port = $1 } $1 == "tx" && !/ 0 B in/ { print port }' out | xargs)" = \
		'guest1:2 guest1:4 guest2:2 guest2:4' ] || return
	! ask on guest2 -- ferrule-expect-rdma 1 -- ping -c 1 guest1 && grep -q 'only 0 bytes' err
}

# port_becomes DEVICE PORT STATE
port_becomes() {
	ask on guest2 -- timeout 60 sh -c "until grep -q $3 /sys/class/infiniband/$1/ports/$2/state; do sleep 0.1; done"
}

a_pulled_cable_takes_one_port_down() {
	ask link guest2:4 down && port_becomes ferrule1 2 DOWN &&
		ask on guest2 -- ibv_devinfo && [ "$(grep -c PORT_ACTIVE out)" = 3 ] &&
		ask status && grep -q '^guest2:4  down' out &&
		ask link guest2:4 up && port_becomes ferrule1 2 ACTIVE &&
		in_both 'rping -s -V -C 5' 'rping -c -V -C 5 -a guest1-port4'
}

a_link_leaves_the_local_path_only_while_it_has_faults() {
	ask link guest2:1 --delay 5ms --loss 2 --rate 1gbit && ask status &&
		grep -q '^guest2:1  up.* wire link' out && grep -q 'loss=2, delay=5ms, rate=1gbit' out &&
		in_both 'rping -s -V -C 5' 'rping -c -V -C 5 -a guest1' || return
	! ask link guest2:1 clear --loss 200 && ask status --json && grep -q '"delay":"5ms"' out &&
		ask link guest2:1 clear && ask status && ! grep -q 'wire link' out
}

an_ordered_failure_reaches_the_program_and_is_explained() {
	ask fail-verb guest2:1 send --nth 3 --status rem-access-err || return
	! in_both 'ibv_rc_pingpong -d ferrule0 -g 1' 'ibv_rc_pingpong -d ferrule0 -g 1 guest1' &&
		grep -q 'remote access error' err && kill $! &&
		ask status && grep -q 'guest2:1: QP [0-9]*: a SEND of 4096 bytes .*an order said so' out
}

a_capture_starts_and_stops() {
	ask start-capture captured && ask on guest1 -- ping -c 1 -p 73656564 guest2 &&
		ask stop-capture && grep -q seedseed captured
}

guests_give_no_orders_without_consent() {
	! ask on guest1 -- ferrule-ctl link guest2 down && grep -q -- --guest-control err
}

a_killed_adapter_leaves_the_other_working() {
	ask kill guest2:3 && in_both 'rping -s -V -C 5' 'rping -c -V -C 5 -a guest1' &&
		ask status && [ "$(grep -c 'driver dead' out)" = 2 ]
}

a_lab_goes_down() {
	ask list || return
	local session
	session=$(awk -v name="$FERRULE_LAB" '$1 == name { print $3 }' out)
	# The output of this command is never read.
	mkfifo stuck
	"$lab" on guest1 -- sh -c ': >flooding; yes' 1<>stuck 2>/dev/null &
	until [ -e flooding ]; do kill -0 $! && sleep 0.1 || return; done
	session_members "$session" | grep -q qemu && ask down && kill $! && [ -z "$(session_members "$session")" ] &&
		ask list && ! grep -q "^$FERRULE_LAB	" out && ! ask status
}

a_lab_that_crashes_leaves_nothing() {
	ask up --driver rxe --timeout 300 --minimal && ask list || return
	local session
	session=$(awk -v name="$FERRULE_LAB" '$1 == name { print $3 }' out)
	kill -KILL "$session"
	for _ in {1..100}; do
		[ -n "$(session_members "$session")" ] || [ -e "$(echo "$cache"/runs/*-"$session"/stage)" ] ||
			{ ask list && ! grep -q "^$FERRULE_LAB	" out; return; }
		sleep 0.1
	done
	return 1
}

a_run_takes_input_a_scenario_and_orders_and_reports_in_junit() {
	printf '\357\273\2770 link guest2 --loss 7\r\n' >scenario
	echo '<input>' | ask run --guests 2 --driver rxe --timeout 300 --minimal --scenario scenario \
		--guest-control --junit report -- sh -ec '
		cat
		[ "$FERRULE_GUEST" = 2 ] || ferrule-ctl link guest1 --delay 3ms
		ferrule-barrier
		[ "$FERRULE_GUEST" = 2 ] || exit 0
		ferrule-ctl status
		ferrule-barrier'
	[ $? = 1 ] && grep -qx 'guest1: <input>' out && grep -q loss=7 out && grep -q delay=3ms out &&
		grep -q 'ferrule-barrier: guest1' err && grep -q '&lt;input&gt;' report &&
		[ "$(grep -c '<failure' report)" = 1 ] || return
	echo '1s link guest3 down' >scenario
	! ask run --driver rxe --minimal --scenario scenario -- touch ran &&
		grep -q 'scenario:1: there is no guest3' err && [ ! -e ran ]
}

operating_tests=(a_lab_comes_up on_carries_input_output_and_status
	on_without_a_command_gives_a_terminal another_user_can_use_rdma
	a_shared_mapping_reaches_the_host each_port_carries_rdma a_pulled_cable_takes_one_port_down
	a_link_leaves_the_local_path_only_while_it_has_faults
	an_ordered_failure_reaches_the_program_and_is_explained a_capture_starts_and_stops
	guests_give_no_orders_without_consent a_killed_adapter_leaves_the_other_working a_lab_goes_down
	a_lab_that_crashes_leaves_nothing a_run_takes_input_a_scenario_and_orders_and_reports_in_junit)
