package hooks

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"

	"snapbackup/internal/cluster"
)

// errNotReached says that a hook may not have run, as opposed to having failed or hung.
var errNotReached = errors.New("could not be run")

func (h *Hook) run(ctx context.Context, client *cluster.Client, pod *corev1.Pod) error {
	url := client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{Container: h.container, Command: h.command, Stderr: true}, scheme.ParameterCodec).URL()
	executor, err := remotecommand.NewSPDYExecutor(client.Config, http.MethodPost, url)
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, h.timeout)
	defer cancel()
	var stderr tail
	err = executor.StreamWithContext(limited, remotecommand.StreamOptions{Stderr: &stderr})
	name := fmt.Sprintf("the %s of pod %s/%s", h.stage, pod.Namespace, pod.Name)
	if exit, exited := errors.AsType[exec.CodeExitError](err); exited {
		return fmt.Errorf("%s failed with exit code %d%s", name, exit.Code, stderr.suffix())
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case limited.Err() != nil:
		return fmt.Errorf("%s did not end within %s", name, h.timeout)
	case strings.Contains(err.Error(), "OCI runtime exec failed"):
		return fmt.Errorf("%s failed: %w", name, err)
	default:
		return fmt.Errorf("%s %w: %w", name, errNotReached, err)
	}
}

// tail keeps the end of what is written to it. The stream may still write after a timeout.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	const limit = 300
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-limit):]
	return len(p), nil
}

func (t *tail) suffix() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if text := strings.TrimSpace(string(t.text)); text != "" {
		return ": " + text
	}
	return ""
}
