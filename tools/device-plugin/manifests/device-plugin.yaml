# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Offers the resource rdma/ferrule on each node that has the label rdma/ferrule=true.
# `make kubernetes-image` builds the image.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ferrule-device-plugin
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ferrule-device-plugin
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ferrule-device-plugin
    spec:
      nodeSelector:
        rdma/ferrule: "true"
      # Nodes with accelerators usually have taints.
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      # In exclusive mode, only the node's network namespace shows the ports of a free device.
      hostNetwork: true
      containers:
        - name: plugin
          image: localhost/ferrule-device-plugin:0.1.0
          args: [serve]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
          # The paths are the node's own, because the CDI specification names files by them.
          volumeMounts:
            - {name: kubelet, mountPath: /var/lib/kubelet/device-plugins}
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: hook, mountPath: /var/lib/ferrule}
            - {name: provider, mountPath: /usr, readOnly: true}
      volumes:
        - name: kubelet
          hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
        - name: cdi
          hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
        - name: hook
          hostPath: {path: /var/lib/ferrule, type: DirectoryOrCreate}
        - name: provider
          hostPath: {path: /usr, type: Directory}
