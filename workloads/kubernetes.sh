# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=sh disable=SC2016,SC2154 # jq expands what is in single quotes, and lib.sh sets $shared.
#
# Makes a guest a Kubernetes node. Its kubelet is standalone and runs static pods, because an API
# server misses its own deadlines on an emulated CPU of a busy host.

software=/opt/kubernetes
manifests=$shared/manifests
static_pods=/tmp/pods
logs=/tmp/logs

# daemon PROGRAM [ARGUMENT...]: GOGC trades memory for CPU time.
daemon() {
	GOGC=400 "$@" >>"$logs/${1##*/}" 2>&1 </dev/null &
}

show_logs() {
	tail -n 20 $logs/* /var/log/pods/*/*/*.log | cut -c1-400 >&2
}

# eventually COMMAND...: like await, but leaves the CPU to the daemons between attempts.
eventually() {
	tries=300
	until "$@" >/dev/null 2>&1; do
		[ $((tries -= 1)) -gt 0 ] || fail "timed out waiting for: $*"
		poll_delay
		sleep 3
	done
}

start_containerd() {
	mkdir -p /etc/cni/net.d
	jq --arg master "$FERRULE_NETDEV" --arg guest "$FERRULE_GUEST" '.plugins[0] |= (.master = $master |
		.ipam.rangeStart = "198.51.100.\($guest)0" | .ipam.rangeEnd = "198.51.100.\($guest)9")' \
		"$manifests/macvlan.conflist" >/etc/cni/net.d/rdma.conflist
	cat >/etc/containerd/config.toml <<-END
		version = 2
		[plugins."io.containerd.grpc.v1.cri"]
		enable_cdi = true
		sandbox_image = "localhost/pause:1"
		cni.bin_dir = "$software/cni"
	END
	# Containers inherit the guest's memlock limit, which is unlimited.
	daemon containerd
	eventually test -S /run/containerd/containerd.sock
	for image in "$software"/images/*.tar "$shared/ferrule-device-plugin.tar"; do
		quietly ctr --namespace k8s.io --connect-timeout 5m images import "$image"
	done
}

start_kubelet() {
	cat >/tmp/kubelet.yaml <<-END
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		staticPodPath: $static_pods
		address: 127.0.0.1
		readOnlyPort: 10255
		enableServer: false
		authentication: {webhook: {enabled: false}}
		authorization: {mode: AlwaysAllow}
		# The rest leaves out periodic work, which would keep an emulated CPU busy.
		cgroupsPerQOS: false
		enforceNodeAllocatable: []
		localStorageCapacityIsolation: false
		makeIPTablesUtilChains: false
	END
	daemon $software/bin/kubelet --config /tmp/kubelet.yaml --node-ip "192.0.2.$FERRULE_GUEST" \
		--housekeeping-interval 10m --node-labels rdma/ferrule=true
	kubelet=$!
}

restart_kubelet() {
	kill "$kubelet"
	wait "$kubelet" || true
	start_kubelet
}

start_node() {
	mount_software kubernetes
	modprobe macvlan
	mkdir -p $logs $static_pods /var/lib/containerd /var/lib/kubelet
	# The guest's root is an overlay, which cannot hold the upper layer of another.
	mount -t tmpfs tmpfs /var/lib/containerd
	mount -t tmpfs tmpfs /var/lib/kubelet
	start_containerd
	start_kubelet
}

# start_pod NAME MANIFEST FILTER [JQ OPTIONS]: starts a pod from the template in a manifest, whose
# spec a jq filter may change.
start_pod() {
	name=$1 manifest=$2 filter=$3
	shift 3
	[ -e "/tmp/$manifest.json" ] ||
		python3 -c 'import json, sys, yaml; json.dump(yaml.safe_load(sys.stdin), sys.stdout)' \
			<"$manifests/$manifest.yaml" >"/tmp/$manifest.json"
	jq --arg name "$name" "$@" "{apiVersion: \"v1\", kind: \"Pod\", metadata: {name: \$name},
		spec: (.spec.template.spec | $filter)}" "/tmp/$manifest.json" >/tmp/pod.json
	mv /tmp/pod.json "$static_pods/$name.json"
}

# pod_status NAME FILTER: prints part of a pod's status, and fails if that is false or null.
pod_status() {
	curl --silent --fail http://127.0.0.1:10255/pods | jq --exit-status --raw-output \
		--arg name "$1-guest$FERRULE_GUEST" "[.items[] | select(.metadata.name == \$name)][0].status | $2"
}

# expect_phase NAME Succeeded|Failed: waits for a pod to end.
expect_phase() {
	eventually pod_status "$1" '.phase | IN("Succeeded", "Failed")'
	[ "$(pod_status "$1" .phase)" = "$2" ] || fail "the pod $1 has this status: $(pod_status "$1" .)"
}

pod_log() {
	cut -d ' ' -f 4- "/var/log/pods/default_$1-guest$FERRULE_GUEST"_*/*/*.log
}
