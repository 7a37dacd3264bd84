# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash disable=SC2016,SC2034,SC2154 # ../selftest sources this file.
#
# Tests of --root and --image, with Debian 12's own programs, and of large labs.

in_image_tools() {
	"$lab" exec --with docker-registry --with erofs-utils --with skopeo --with umoci -- "$@"
}

# Makes Debian 12 as the directory root, and as an image in each format.
make_debian_12() {
	[ ! -e docker.tar ] || return 0
	"$lab" exec --with erofs-utils --with mmdebstrap -- /src/workloads/software/image debian-12 &&
		in_image_tools sh -ec '
		fsck.erofs --extract=root --no-preserve-owner --preserve-perms debian-12.erofs
		umoci init --layout oci
		umoci new --image oci:latest
		umoci insert --rootless --image oci:latest root /
		umoci config --image oci:latest --config.env FROM_IMAGE=1
		skopeo --tmpdir /tmp copy --quiet oci:oci:latest oci-archive:oci.tar
		skopeo --tmpdir /tmp copy --quiet oci:oci:latest docker-archive:docker.tar'
} >out 2>err

# Runs Debian 12's perftest and UD pingpong in the system that the lab options give. Its own
# provider cannot do UD, so that shows that Ferrule's has been put in.
debian_12_works() {
	ask run --guests 2 --timeout 300 "$@" -- sh -ec '
		pair() {
			if [ "$FERRULE_GUEST" = 1 ]; then
				"$@" &
				until cat /proc/net/tcp* | cut -c5- | while read -r _ _ _ state _; do
					[ "$state" != 0A ] || echo listens; done | read -r _; do sleep 0.1; done
				ferrule-barrier
				wait $!
			else
				ferrule-barrier
				ferrule-expect-rdma 1M -- "$@" guest1
			fi
		}
		cat /etc/debian_version 2>/dev/null || ls /usr/lib/x86_64-linux-gnu/libibverbs.so.1.*
		echo "user $(id -u), image ${FROM_IMAGE:-0}"
		pair ib_write_bw -F -x "$FERRULE_GID" -n 100
		pair ibv_ud_pingpong -g "$FERRULE_GID" -c
		: >/tmp/changed' </dev/null &&
		grep -q 'guest2: .*libibverbs.so.1.14.44' out && grep -q 'guest2:  65536  *100 ' out &&
		grep -q 'guest2: 1000 iters' out
}

debian_12_works_from_a_directory_that_stays_unchanged() {
	make_debian_12 && find root -printf '%p %s %T@\n' >before && debian_12_works --root root &&
		find root -printf '%p %s %T@\n' | cmp - before
}

debian_12_works_from_an_oci_archive_as_another_user() {
	make_debian_12 && debian_12_works --image oci.tar --user 1234 &&
		grep -q 'guest2: user 1234, image 1' out || return
	# A new version of the archive replaces the old one in the cache.
	local before=("$cache"/roots/image-*/)
	touch oci.tar && ask run --image oci.tar -- true </dev/null || return
	local after=("$cache"/roots/image-*/)
	[ ${#after[@]} = ${#before[@]} ] && [ "${after[*]}" != "${before[*]}" ]
}

debian_12_works_from_an_oci_directory_and_a_docker_archive() {
	make_debian_12 && debian_12_works --image ./oci && debian_12_works --image docker.tar
}

# The registry listens only in the test's network namespace.
pull_from_a_registry() {
	local name=127.0.0.1:5000/debian:test-$$
	ip link set lo up
	printf 'version: 0.1\nstorage: {inmemory: {}}\nhttp: {addr: "127.0.0.1:5000"}\n' >registry.yml
	printf '[[registry]]\nlocation = "127.0.0.1:5000"\ninsecure = true\n' >registries.conf
	rm -f pushed pulled
	in_image_tools sh -ec '
		docker-registry serve registry.yml >/dev/null 2>&1 &
		until grep -q :1388 /proc/net/tcp; do kill -0 $! && sleep 0.1; done
		skopeo --tmpdir /tmp copy --quiet --dest-tls-verify=false oci:oci:latest "docker://$1"
		: >pushed
		until [ -e pulled ]; do sleep 0.1; done' sh "$name" &
	until [ -e pushed ]; do kill -0 $! && sleep 0.1 || return; done
	CONTAINERS_REGISTRIES_CONF=$PWD/registries.conf debian_12_works --image "$name"
	local status=$?
	: >pulled
	wait $! && return $status
}

debian_12_works_from_a_registry() {
	make_debian_12 && in_own_network pull_from_a_registry
}

what_is_no_system_is_refused_by_name() {
	mkdir -p empty && echo text >text.tar
	! ask run --root empty -- true && grep -q 'empty: .*no root file system' err &&
		! ask run --image text.tar -- true && grep -q 'text.tar' err
}

thirty_two_guests_reach_each_other() {
	ask run --guests 32 --memory 256M --timeout 1500 --minimal -- sh -ec '
		rping -s -V -C 5 >/dev/null 2>&1 &
		until rdma resource show cm_id | grep -q LISTEN; do sleep 1; done
		ferrule-barrier
		rping -c -V -C 5 -a "guest$((FERRULE_GUEST % 32 + 1))" 2>/dev/null
		wait $!
		echo reached' </dev/null && [ "$(grep -c reached out)" = 32 ]
}

four_adapters_have_four_ports_each() {
	ask run --adapters 4 --ports 4 --cpu-model Haswell --timeout 300 --minimal -- sh -ec '
		grep -q avx2 /proc/cpuinfo
		ibv_devinfo
		rping -s -V -C 5 &
		until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done
		rping -c -V -C 5 -a guest1-port16' </dev/null && [ "$(grep -c PORT_ACTIVE out)" = 16 ]
}

system_tests=(debian_12_works_from_a_directory_that_stays_unchanged
	debian_12_works_from_an_oci_archive_as_another_user
	debian_12_works_from_an_oci_directory_and_a_docker_archive debian_12_works_from_a_registry
	what_is_no_system_is_refused_by_name four_adapters_have_four_ports_each
	thirty_two_guests_reach_each_other)
