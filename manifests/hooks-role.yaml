# Running hooks. A namespace's set-up always has this, as a Role; a cluster-wide one only with --allow-hooks.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: snapbackup-hooks
rules:
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create]
  # A label on the pod records that it is owed its post-hook.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
