# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=sh disable=SC2034 # The workloads use these constants.
#
# Helpers for the workloads that run under ferrule-run, where one script starts both ends.

here=$(dirname "$0")
# shellcheck source=../lib.sh
. "$here/../lib.sh"

# This prefix makes a tool report each time that it listens. See selftests/lib/tool_preload.c.
reporting="env LD_PRELOAD=$TOOL_PRELOAD:${LD_PRELOAD:-}"

counters=/sys/class/infiniband/$FERRULE_DEV/ports/1/hw_counters

# Begins a step. From here on, the dynamic linker records the libraries of each process.
step() {
	echo "== $*"
	LD_DEBUG_OUTPUT=$(mktemp -d)/libraries
	export LD_DEBUG=files LD_DEBUG_OUTPUT
	for counter in tx_bytes rx_bytes tx_packets rx_packets; do
		cat "$counters/${counter}_cnt" >/tmp/$counter-before
	done
}

# growth COUNTER: prints how much a counter has grown in this step.
growth() {
	echo $(($(cat "$counters/$1_cnt") - $(cat "/tmp/$1-before")))
}

# expect_rdma_traffic COUNT [packets]: ends a step. It fails unless RDMA carried at least COUNT bytes
# of payload, or COUNT packets, in one direction, and every process used the chosen rdma-core.
expect_rdma_traffic() {
	unit=${2:-bytes}
	moved=$({ growth "tx_$unit" && growth "rx_$unit"; } | sort -n | tail -n 1)
	[ "$moved" -ge "$1" ] || fail "RDMA carried only $moved $unit of $1"

	unset LD_DEBUG
	sed -En 's/.*calling init: (.*\/lib(ibverbs|rdmacm)[-.].*)/\1/p' "$LD_DEBUG_OUTPUT".* |
		xargs -r realpath | sort -u >/tmp/loaded
	library=$(grep /libibverbs /tmp/loaded) || fail "no process loaded libibverbs"
	! grep -v "\.so\.1\.[0-9]*\.$RDMA_CORE_RELEASE\." /tmp/loaded ||
		fail "that is not from rdma-core $RDMA_CORE_RELEASE"
	echo "RDMA carried $moved $unit, through $library."
}

# has_listened TIMES: succeeds if the server has reported that often that it listens.
has_listened() {
	[ -e server ] && [ "$(grep -c 'tool_preload: listening' server)" -ge "$1" ]
}

server_listens() {
	if kill -0 "$server" 2>/dev/null; then
		# shellcheck disable=SC2119 # It needs no prefix.
		has_listened 1 || listens
	else
		# A client at the other end of an uplink may have finished already.
		has_listened 1 || fail "the server has ended: $(cat server)"
	fi
}

# Starts a command line with its output in the file `server`, and waits until it listens.
start_server() {
	: >server
	eval "exec $1" >>server 2>&1 &
	server=$!
	await server_listens
}

await_server() {
	wait "$server" || fail "the server has failed: $(cat server)"
}

stop_server() {
	kill "$server" || fail "the server has ended: $(cat server)"
	wait "$server" 2>/dev/null || true
}

# run_server_and_client SERVER CLIENT: quietly runs two command lines.
run_server_and_client() {
	start_server "$1"
	eval "$2" >/tmp/output 2>&1 || fail "$2: $(cat /tmp/output server)"
	await_server
}

# Runs the client of perftest -R. That connects twice, and the second time it would not wait for
# its server to listen.
connect_twice() {
	await has_listened 2 | $reporting "$@"
}

# in_each_rank COMMAND...: runs a command twice at once, as if in two guests.
in_each_rank() {
	FERRULE_GUEST=1 "$@" >first 2>&1 || : >failed &
	FERRULE_GUEST=2 "$@" >second 2>&1 || : >failed
	wait $!
	[ ! -e failed ] || fail "$*: $(cat first second)"
}
