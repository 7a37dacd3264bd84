# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=sh
#
# Starts an NVMe target with a RAM disk in guest 1, and lets guest 2 connect to it.

name=nqn.2026-01.example:ferrule
disk=/dev/nvme0n1

# add_port NUMBER TRANSPORT [ADDRESS]
add_port() {
	modprobe "nvmet-$2"
	port=/sys/kernel/config/nvmet/ports/$1
	mkdir "$port"
	echo "$2" >"$port/addr_trtype"
	echo ipv4 >"$port/addr_adrfam"
	echo "${3:-$SERVER}" >"$port/addr_traddr"
	echo 4420 >"$port/addr_trsvcid"
	ln -s "$subsystem" "$port/subsystems/"
}

serve() {
	modprobe brd rd_nr=1 rd_size=$((32 * KIB))
	modprobe nvmet
	mount -t configfs configfs /sys/kernel/config
	subsystem=/sys/kernel/config/nvmet/subsystems/$name
	mkdir "$subsystem" "$subsystem/namespaces/1"
	echo 1 >"$subsystem/attr_allow_any_host"
	echo /dev/ram0 >"$subsystem/namespaces/1/device_path"
	echo 1 >"$subsystem/namespaces/1/enable"
	add_port 1 rdma
}

# connect [TRANSPORT]
# shellcheck disable=SC2120 # Most callers want RDMA.
connect() {
	nvme connect --transport="${1:-rdma}" --traddr="$SERVER" --trsvcid=4420 --nqn="$name" \
		--reconnect-delay=1 >/dev/null
	await test -b "$disk"
}

disconnect() {
	nvme disconnect --nqn="$name" >/dev/null
}

if is_server; then serve; else modprobe nvme-rdma; fi
