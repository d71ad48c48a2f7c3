package lab

import (
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"
)

const namespaceAdmin = `
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lab-snapshots, labels: {snapbackup/exclude: "true"}}
rules:
- apiGroups: [snapshot.storage.k8s.io]
  resources: [volumesnapshots]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lab-snapshots, labels: {snapbackup/exclude: "true"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lab-snapshots}
subjects: [{kind: User, name: $NAMESPACE-admin}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lab-admin, labels: {snapbackup/exclude: "true"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects: [{kind: User, name: $NAMESPACE-admin}]
`

// AsNamespaceAdmin returns an Env that runs the plugin as a user who has only the built-in role
// `admin` and rights on VolumeSnapshots, in this namespace. The other helpers stay the administrator's.
func (e *Env) AsNamespaceAdmin() *Env {
	e.t.Helper()
	e.Apply(namespaceAdmin)
	return e.with(func(o *Env) { o.user = e.Namespace + "-admin" })
}

// Kubeconfig writes the file that the plugin gets, and returns its path. It has the contexts a and
// b, both set to the Env's namespace and user, and the Env's cluster is the current one.
func (e *Env) Kubeconfig() string {
	e.t.Helper()
	path := filepath.Join(e.t.TempDir(), "kubeconfig")
	if e.noCluster {
		return path
	}
	config, err := clientcmd.LoadFromFile(statePath("kubeconfig"))
	e.must(err)
	config.CurrentContext = e.Context
	for _, context := range config.Contexts {
		context.Namespace = e.Namespace
		config.AuthInfos[context.AuthInfo].Impersonate = e.user
	}
	e.must(clientcmd.WriteToFile(*config, path))
	return path
}
