package lab

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
)

// Claim describes a PersistentVolumeClaim. Only Name is needed.
type Claim struct {
	Name string
	// Class defaults to StandardClass, and Size to 128Mi.
	Class, Size string
	Block       bool
	Edit        func(*corev1.PersistentVolumeClaim)
}

// CreateClaim creates a claim, and does not wait for it to be bound.
func (e *Env) CreateClaim(c Claim) {
	e.t.Helper()
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: c.Name},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			StorageClassName: new(cmp.Or(c.Class, StandardClass)),
			Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{"storage": resource.MustParse(cmp.Or(c.Size, "128Mi"))}},
		},
	}
	if c.Block {
		claim.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	}
	if c.Edit != nil {
		c.Edit(claim)
	}
	_, err := e.Kube.CoreV1().PersistentVolumeClaims(e.Namespace).Create(e.t.Context(), claim, metav1.CreateOptions{})
	e.must(err)
}

// Pod describes a pod with one container, named main. Only Name is needed.
type Pod struct {
	Name string
	Node string
	// Claims appear at /mnt/CLAIM, as a directory or as a device.
	Claims []string
	// Image defaults to BusyboxImage. Script is run by sh; without one the pod idles.
	Image, Script string
	Annotations   map[string]string
	Edit          func(*corev1.Pod)
}

// StartPod creates a pod, and waits until it is ready.
func (e *Env) StartPod(p Pod) {
	e.t.Helper()
	container := corev1.Container{
		Name: "main", Image: cmp.Or(p.Image, BusyboxImage),
		Command: []string{"sh", "-c", cmp.Or(p.Script, "trap exit TERM; sleep inf & wait")},
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: p.Name, Annotations: p.Annotations},
		Spec:       corev1.PodSpec{TerminationGracePeriodSeconds: new(int64(1)), AutomountServiceAccountToken: new(false)},
	}
	if p.Node != "" {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: p.Node}
	}
	for i, name := range p.Claims {
		claim, err := e.Kube.CoreV1().PersistentVolumeClaims(e.Namespace).Get(e.t.Context(), name, metav1.GetOptions{})
		e.must(err)
		volume := corev1.Volume{Name: fmt.Sprint("claim-", i)}
		volume.PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}
		pod.Spec.Volumes = append(pod.Spec.Volumes, volume)
		if *claim.Spec.VolumeMode == corev1.PersistentVolumeBlock {
			container.VolumeDevices = append(container.VolumeDevices, corev1.VolumeDevice{Name: volume.Name, DevicePath: "/mnt/" + name})
		} else {
			container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: volume.Name, MountPath: "/mnt/" + name})
		}
	}
	pod.Spec.Containers = []corev1.Container{container}
	if p.Edit != nil {
		p.Edit(pod)
	}
	_, err := e.Kube.CoreV1().Pods(e.Namespace).Create(e.t.Context(), pod, metav1.CreateOptions{})
	e.must(err)
	e.awaitPod(metav1.ListOptions{FieldSelector: "metadata.name=" + p.Name}, IsReady)
}

// App creates the claims, and starts a pod on them. An empty node leaves the choice to the scheduler.
func (e *Env) App(pod, node string, claims ...string) {
	e.t.Helper()
	for _, claim := range claims {
		e.CreateClaim(Claim{Name: claim})
	}
	e.StartPod(Pod{Name: pod, Node: node, Claims: claims})
}

// IsReady reports whether a pod is ready and not being deleted.
func IsReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// AwaitPod waits for a pod that matches the label selector and satisfies wanted, such as IsReady.
func (e *Env) AwaitPod(selector string, wanted func(*corev1.Pod) bool) *corev1.Pod {
	e.t.Helper()
	return e.awaitPod(metav1.ListOptions{LabelSelector: selector}, wanted)
}

func (e *Env) awaitPod(options metav1.ListOptions, wanted func(*corev1.Pod) bool) (found *corev1.Pod) {
	e.t.Helper()
	e.Eventually("a pod with "+options.LabelSelector+options.FieldSelector, func() error {
		pods, err := e.Kube.CoreV1().Pods(e.Namespace).List(e.t.Context(), options)
		if err != nil {
			return err
		}
		for _, pod := range pods.Items {
			if wanted(&pod) {
				found = &pod
				return nil
			}
		}
		return errors.New("none is in the wanted state")
	})
	return found
}

// DeletePod deletes a pod, and waits until it is gone.
func (e *Env) DeletePod(name string) {
	e.t.Helper()
	pods := e.Kube.CoreV1().Pods(e.Namespace)
	e.must(pods.Delete(e.t.Context(), name, metav1.DeleteOptions{}))
	e.Eventually("pod "+name+" to go", func() error { return gone(pods.Get(e.t.Context(), name, metav1.GetOptions{})) })
}

// Exec runs a script with `sh -e` in a pod's only container, and returns its stdout. It must succeed.
func (e *Env) Exec(pod, script string, args ...string) string {
	e.t.Helper()
	stdout, err := e.TryExec(pod, script, args...)
	e.must(err)
	return stdout
}

// TryExec is Exec for a script that may fail. The script gets args as $1 and so on.
func (e *Env) TryExec(pod, script string, args ...string) (string, error) {
	options := &corev1.PodExecOptions{Command: append([]string{"sh", "-ec", script, "sh"}, args...), Stdout: true, Stderr: true}
	request := e.Kube.CoreV1().RESTClient().Post().Namespace(e.Namespace).Resource("pods").Name(pod).SubResource("exec")
	executor, err := remotecommand.NewSPDYExecutor(e.Config, http.MethodPost, request.VersionedParams(options, scheme.ParameterCodec).URL())
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(e.t.Context(), patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	if err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr}); err != nil {
		return stdout.String(), fmt.Errorf("in pod %s: %s: %w\n%s%s", pod, script, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// Kill sends SIGKILL to every process of a pod's first container, as the OOM killer would.
func (e *Env) Kill(pod string) {
	e.t.Helper()
	e.must(e.TrySignal(pod, "KILL"))
}

// TrySignal sends KILL, STOP or CONT to every process of a pod's first container. It fails if none runs.
func (e *Env) TrySignal(pod, signal string) error {
	_, err := runLab("signal", signal, e.Context, e.Namespace, pod)
	return err
}

// PostgresImage loads an image with busybox, postgres, initdb, pg_ctl, pg_isready, psql, pgbench and
// pg_amcheck, and returns its name. The user postgres is 999:999.
func (e *Env) PostgresImage() string {
	e.t.Helper()
	image, err := runLab("postgres")
	e.must(err)
	return image
}
