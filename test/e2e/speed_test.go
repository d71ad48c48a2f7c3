package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"snapbackup/test/internal/lab"
)

// The least that any tool of this shape must wait for: a Job's pod, a snapshot, and a pod on its clone.
const (
	floorJob = `
apiVersion: batch/v1
kind: Job
metadata: {name: %[1]s}
spec:
  template:
    metadata: {labels: {floor: %[1]s}}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 0
      containers: [{name: main, image: lab.test/busybox:1}]
`
	floorClone = `
apiVersion: v1
kind: Pod
metadata: {name: %[1]s-reader}
spec:
  restartPolicy: Never
  nodeSelector: {kubernetes.io/hostname: a1}
  containers: [{name: main, image: lab.test/busybox:1, command: [ls, /clone], volumeMounts: [{name: clone, mountPath: /clone}]}]
  volumes:
    - name: clone
      ephemeral:
        volumeClaimTemplate:
          spec:
            accessModes: [ReadWriteOnce]
            resources: {requests: {storage: 128Mi}}
            dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: %[1]s}
`
	floorSnapshot = `
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata: {name: %[1]s}
spec: {source: {persistentVolumeClaimName: claim-0}}
`
)

// BenchmarkEndToEnd times whole commands beside the floor, interleaved, and reports medians:
//
//	test/lab/lab exec go test ./test/e2e -run '^$' -bench EndToEnd -benchtime 5x
func BenchmarkEndToEnd(b *testing.B) {
	e := lab.New(b)
	for i := range 10 {
		claim := fmt.Sprintf("claim-%d", i)
		e.App(claim, []string{"a1", "a2"}[i%2], claim)
		e.Fill(claim, claim)
	}
	e.Init()
	seconds := map[string][]float64{}
	measure := func(name string, run func()) {
		began := time.Now()
		run()
		seconds[name] = append(seconds[name], time.Since(began).Seconds())
	}
	for b.Loop() {
		name := fmt.Sprintf("floor-%d", len(seconds["floor"]))
		measure("floor", func() {
			e.Apply(fmt.Sprintf(floorJob, name))
			e.Kubectl("wait", "--for=jsonpath={.status.phase}=Running", "pod/"+e.AwaitPod("floor="+name, func(*corev1.Pod) bool { return true }).Name)
			e.Apply(fmt.Sprintf(floorSnapshot, name))
			e.Kubectl("wait", "--for=jsonpath={.status.readyToUse}=true", "volumesnapshot/"+name)
			e.Apply(fmt.Sprintf(floorClone, name))
			e.Kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/"+name+"-reader")
		})
		e.Kubectl("delete", "job/"+name, "pod/"+name+"-reader", "volumesnapshot/"+name)
		e.AssertNoLeftovers()
		measure("one", func() { e.Run("backup", "--pvc", "claim-0") })
		e.AssertNoLeftovers()
		measure("ten", func() { e.Run("backup") })
		e.AssertNoLeftovers()
	}
	b.Log(seconds)
	for name, all := range seconds {
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2], name+"-s")
	}
}
