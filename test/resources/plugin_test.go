package resources_test

import (
	"path/filepath"
	"strings"
	"testing"

	"snapbackup/test/internal/lab"
)

func TestDiffAndDownload(t *testing.T) {
	t.Parallel()
	e := lab.New(t)
	secret := func(password string) string {
		return "---\n{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {user: HIDDEN, password: HIDDEN-" + password + "}}\n"
	}
	e.Apply("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NAMESPACE}, value: 7}\n" + secret("old") + deployment("web", "priorityClassName: $NAMESPACE") + configMap("gone", "", "") + configMap(strings.Repeat("n", 253), "", "") +
		"---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: 'shop:reader'}}\n")
	e.Init()
	e.Run("backup", "one", "--include-manifests")
	equal(t, "no change", e.Run("diff", "one").Stdout, "")

	dir := t.TempDir()
	e.Run("download", "one", "manifests/"+e.Namespace, "--to", dir)
	files, err := filepath.Glob(filepath.Join(dir, e.Namespace, "*", "*.yaml"))
	must(t, err)
	equal(t, "downloaded files", len(files), 5)

	e.Apply(secret("new") + configMap("new", "", ""))
	e.Kubectl("delete", "configmap/gone")
	e.Kubectl("scale", "deployment/web", "--replicas=0")
	e.Run("backup", "two", "--include-manifests")
	changed := strings.ReplaceAll("NS/ConfigMap/gone.yaml\nNS/ConfigMap/new.yaml\nNS/Deployment.apps/web.yaml\nNS/Secret/db.yaml\n", "NS", e.Namespace)
	equal(t, "against the cluster", e.Try("diff", "one", "-o", "name").Expect(1).Stdout, changed)
	equal(t, "with no cluster", e.WithoutCluster().Try("diff", "one", "latest", "-o", "name").Expect(1).Stdout, changed)
	result := e.Try("diff", "one").Expect(1, "-  replicas: 1\n+  replicas: 0\n", "+  password: '*** (after)'", "   user: '***'")
	// SElEREVO is HIDDEN in base64.
	if text := result.Stdout + result.Stderr; strings.Contains(text, "HIDDEN") || strings.Contains(text, "SElEREVO") {
		t.Errorf("a value shows:\n%s", text)
	}
	e.Try("diff", "three").Expect(2, "not found")
	e.AsNamespaceAdmin().Try("diff", "one").Expect(2, "1 object of the backup could not be compared", "+  replicas: 0")

	// What was downloaded is fit for kubectl.
	e.Kubectl("apply", "--recursive", "--filename", dir)
	equal(t, "after kubectl apply", get(e, "deployment/web", "{.spec.replicas}"), "1")
}
