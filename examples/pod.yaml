# The sidecar as PID 1 of a non-root container. The image has the daemon, and Staysail installed.
#
# What a journal needs to outlive its container:
#   - Its state folder on a volume. An emptyDir survives a restart of the container; only a
#     PersistentVolumeClaim, as here, survives the pod.
#   - /dev/shm on a volume of the pod. The newest events are only there until they have been
#     written to the state folder, about a second later. Allow ring_bytes (8 MiB) for each agent;
#     it counts as the container's memory. It ends with the pod, and those events are then a gap.
#   - The same name, user and paths at the next start. A Deployment's host names change, so use
#     a fixed name or a StatefulSet.
#   - Somebody to serve it: that next start, or a sidecar that mounts both volumes and has the
#     folder in `relay`.
apiVersion: v1
kind: Pod
metadata:
  name: shop
spec:
  terminationGracePeriodSeconds: 30 # above --stop-timeout
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: shop
      image: registry.example.org/shop:1.0
      command: [staysail, sidecar, --stop-timeout, 20s, --, /usr/local/bin/shop]
      env:
        - { name: STAYSAIL_NAME, value: shop }
        - { name: STAYSAIL_BROKER, value: "amqps://shop@broker.example.org" }
        - { name: STAYSAIL_PASSWORD_FILE, value: /etc/staysail/password }
        - { name: STAYSAIL_OPERATORS, value: ops }
        - { name: STAYSAIL_STATE_DIR, value: /var/lib/staysail/state }
        - { name: STAYSAIL_SOCKET, value: /run/staysail/sidecar.sock }
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      resources:
        requests: { cpu: 100m, memory: 256Mi }
        limits: { memory: 512Mi }
      volumeMounts:
        - { name: state, mountPath: /var/lib/staysail }
        - { name: shm, mountPath: /dev/shm }
        - { name: run, mountPath: /run/staysail }
        - { name: password, mountPath: /etc/staysail, readOnly: true }
  volumes:
    - { name: state, persistentVolumeClaim: { claimName: shop-staysail } }
    - { name: shm, emptyDir: { medium: Memory, sizeLimit: 64Mi } }
    - { name: run, emptyDir: {} }
    - { name: password, secret: { secretName: shop-broker, defaultMode: 0440 } }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shop-staysail
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 1Gi }
