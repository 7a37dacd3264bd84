# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=sh disable=SC2034 # The workloads use these constants.
#
# What the workloads have in common. A workload runs in every guest, and the
# guests share their working directory.

KIB=1024
MIB=$((1024 * KIB))
# Guest 1 serves. Some programs take no names.
SERVER=192.0.2.1

counters=/sys/class/infiniband/$FERRULE_DEV/ports/1/hw_counters
meeting=$PWD
meetings=0
# A guest that fails must not leave the others waiting.
trap '[ $? = 0 ] || : >"$meeting/failed"' EXIT

is_server() {
	[ "$FERRULE_GUEST" = 1 ]
}

fail() {
	echo "FAILED: $*" >&2
	exit 1
}

# same WHAT EXPECTED ACTUAL
same() {
	[ "$2" = "$3" ] || fail "$1: expected '$2', found '$3'"
}

# Runs a command with its output in /tmp/output, which is shown only if it fails.
quietly() {
	"$@" >/tmp/output 2>&1 || fail "$*: $(cat /tmp/output)"
}

pause() {
	[ ! -e "$meeting/failed" ] || exit 1
	sleep 0.1
}

# Repeats a command until it succeeds. It gives up after two minutes of pauses.
await() {
	tries=1200
	until "$@"; do
		[ $((tries -= 1)) -gt 0 ] || fail "waited in vain for: $*"
		pause
	done
}

# Waits until every guest has come this far.
meet() {
	meetings=$((meetings + 1))
	: >"$meeting/met.$meetings.$FERRULE_GUEST"
	for guest in $(seq "$FERRULE_GUESTS"); do
		until [ -e "$meeting/met.$meetings.$guest" ]; do
			pause
		done
	done
}

# agree WHAT VALUE: every guest has the same value as guest 1.
agree() {
	if is_server; then
		echo "$2" >"$meeting/agreed.$meetings"
	fi
	meet
	same "$1" "$(cat "$meeting/agreed.$((meetings - 1))")" "$2"
}

# Arguments are a prefix for the commands, such as "ip netns exec NAME".
listens() {
	{ "$@" ss -Hlt && "$@" rdma resource show cm_id; } | grep -q LISTEN
}

# pair SERVER CLIENT: quietly runs the first command line in guest 1 and, once
# that listens, the second in guest 2.
pair() {
	if is_server; then
		quietly eval "$1" &
		await listens
		meet
		wait $!
	else
		meet
		quietly eval "$2"
	fi
}

# traffic bytes|packets: what the adapter has sent and received for this guest.
traffic() {
	read -r sent <"$counters/tx_$1_cnt"
	read -r received <"$counters/rx_$1_cnt"
	echo $((sent + received))
}

# A guest on rxe or siw has none, and a device in another namespace is out of sight.
has_counters() {
	[ -e "$counters/tx_bytes_cnt" ]
}

# Begins a step in every guest.
step() {
	meet
	if is_server; then
		echo "== $*"
	fi
	if has_counters; then
		traffic bytes >/tmp/bytes-before
		traffic packets >/tmp/packets-before
	fi
	meet
}

# carried COUNT [packets]: ends a step that moved at least so many bytes of payload,
# or packets. Much software falls back to TCP without a word; only this would show it.
carried() {
	unit=${2:-bytes}
	meet
	if has_counters; then
		moved=$(($(traffic "$unit") - $(cat "/tmp/$unit-before")))
		[ "$moved" -ge "$1" ] || fail "RDMA carried only $moved $unit of $1"
		echo "RDMA carried $moved $unit."
		: >"$meeting/counted.$meetings"
	fi
	meet
	[ -e "$meeting/counted.$((meetings - 1))" ] || fail "no guest has the adapter's counters"
}

# verify [FIO OPTIONS]: four jobs, spread over the CPUs, each write 8 MiB in blocks
# of 4 KiB to 1 MiB, then read them back and check them. That moves 64 MiB.
verify() {
	quietly fio --name=verify --numjobs=4 --size=8m --offset_increment=8m \
		--cpus_allowed="0-$(($(nproc) - 1))" --cpus_allowed_policy=split \
		--rw=randwrite --bsrange=4k-1m \
		--ioengine=libaio --iodepth=16 --direct=1 --verify=crc32c --verify_fatal=1 \
		--verify_state_save=0 --group_reporting "$@"
	grep -E '^ +(READ|WRITE):' /tmp/output
}

checksum() {
	sha256sum <"$1"
}

# Each guest writes 16 MiB to a folder that they share, and then reads it all.
exchange_files() {
	dd if=/dev/urandom of=/tmp/random bs=1M count=16 status=none
	dd if=/tmp/random of="$1/guest$FERRULE_GUEST" bs=1M conv=fsync status=none
	checksum /tmp/random >"$meeting/checksum.$FERRULE_GUEST"
	meet
	for guest in 1 2; do
		same "the checksum of guest $guest's file" "$(cat "$meeting/checksum.$guest")" \
			"$(checksum "$1/guest$guest")"
	done
}

# software NAME: mounts what the script software/NAME has made at /opt/NAME. Changes stay in memory.
software() {
	modprobe -a erofs loop
	mkdir -p "/opt/$1" "/run/$1/image" "/run/$1/changes" "/run/$1/work"
	mount -t erofs -o ro,loop "$meeting/$1.erofs" "/run/$1/image"
	mount -t overlay overlay "/opt/$1" \
		-o "lowerdir=/run/$1/image,upperdir=/run/$1/changes,workdir=/run/$1/work"
}
