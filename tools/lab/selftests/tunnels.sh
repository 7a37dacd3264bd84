# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash disable=SC2016,SC2034,SC2154 # ../selftest sources this file.
#
# Tests of --vxlan. Two network namespaces stand for two hosts. They need iproute2 and ethtool.

# Calls a function in a new network namespace, and as root of a new user namespace.
in_own_network() {
	# Nothing can be fetched there, so everything is built first.
	ask run -- true </dev/null &&
		unshare --map-root-user --net bash -c "$(declare -f && declare -p lab); $1"
}

# Creates a second namespace at 10.0.0.2, with a link to this one at 10.0.0.1. `far` runs a command
# there.
add_far_host() {
	unshare --net sleep infinity &
	far=$!
	trap 'kill $far' EXIT
	while [ "$(readlink /proc/$far/ns/net)" = "$(readlink /proc/self/ns/net)" ]; do sleep 0.1; done
	ip link add near mtu 9500 type veth peer far mtu 9500 netns $far &&
		ip address add 10.0.0.1/24 dev near && ip link set near up &&
		far ip address add 10.0.0.2/24 dev far && far ip link set far up
}

far() {
	nsenter --net="/proc/$far/ns/net" "$@"
}

# The guests of the two labs share their working directory, and meet by files in it.
serve='rping -s -V -S 60000 -C 50 &
	until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done
	: >listening
	wait $!'
call='until [ -e listening ]; do sleep 0.1; done
	ferrule-expect-rdma 5M -- rping -c -V -S 60000 -C 50 -a'

join_two_labs() {
	add_far_host && rm -f listening || return
	far "$lab" run --timeout 300 --mode "$1" --first-guest 2 --vxlan 10.0.0.2,peer=10.0.0.1 -- \
		sh -ec "$serve" >server 2>&1 </dev/null &
	ask run --timeout 300 --mode "$1" --vxlan 10.0.0.1,peer=10.0.0.2 -- sh -ec "$call guest2" </dev/null &&
		wait $!
}

two_labs_in_separate_namespaces_talk_over_udp() {
	in_own_network "$(declare -p serve call); join_two_labs roce" &&
		in_own_network "$(declare -p serve call); join_two_labs iwarp"
}

# The far lab's guest has rxe on a VXLAN device of its own kernel, whose peer is the near lab. The
# datagrams between them travel in a second tunnel, from the far lab to a VXLAN device of the host.
join_a_kernel() {
	add_far_host && rm -f listening || return
	ip link add underlay mtu 9000 type vxlan id 1 local 10.0.0.1 remote 10.0.0.2 dstport 4789 &&
		ethtool -K underlay tx off >/dev/null &&
		ip address add 192.0.2.254/24 dev underlay && ip link set underlay up || return
	far "$lab" run --timeout 300 --driver rxe --mtu 9000 --first-guest 2 \
		--vxlan 10.0.0.2,peer=10.0.0.1 -- sh -ec "
		rdma link delete rxe0
		modprobe vxlan
		ip link add overlay mtu 4200 type vxlan id 7 remote 192.0.2.254 dstport 4790
		ip address add 203.0.113.2/24 dev overlay
		ip link set overlay up
		rdma link add behind type rxe netdev overlay
		$serve" >server 2>&1 </dev/null &
	ask run --timeout 300 --vxlan 192.0.2.254:4790,peer=192.0.2.2:4790,vni=7 -- sh -ec "
		ip address add 203.0.113.1/24 dev eth0
		$call 203.0.113.2" </dev/null && wait $!
}

rxe_behind_a_kernels_vxlan_device_talks_to_a_lab() {
	in_own_network "$(declare -p serve call); join_a_kernel"
}

tunnel_tests=(two_labs_in_separate_namespaces_talk_over_udp
	rxe_behind_a_kernels_vxlan_device_talks_to_a_lab)
