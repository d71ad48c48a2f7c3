package diff

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// change is one object that differs.
type change struct {
	Path string `json:"path"`
	// Change is Added, Removed or Modified.
	Change string `json:"change"`
	// Diff is in the unified format.
	Diff string `json:"diff"`
}

// pair is an object before and after. A nil side is absent.
type pair [2][]byte

func changesBetween(before, after side) ([]change, error) {
	pairs := map[string]pair{}
	for i, s := range []side{before, after} {
		for _, manifest := range s.manifests {
			p := pairs[manifest.Path]
			p[i] = manifest.YAML
			pairs[manifest.Path] = p
		}
	}
	var changes []change
	for _, path := range slices.Sorted(maps.Keys(pairs)) {
		p := pairs[path]
		if bytes.Equal(p[0], p[1]) {
			continue
		}
		c := change{Path: path, Change: "Modified"}
		if p[0] == nil {
			c.Change = "Added"
		} else if p[1] == nil {
			c.Change = "Removed"
		}
		if strings.Contains(path, "/Secret/") {
			var err error
			if p, err = masked(p); err != nil {
				return nil, fmt.Errorf("cannot mask %s: %w", path, err)
			}
		}
		c.Diff = udiff.Unified(before.label+"/"+path, after.label+"/"+path, string(p[0]), string(p[1]))
		changes = append(changes, c)
	}
	return changes, nil
}

// secret is a Secret whose values stay text. Only these fields are ever shown.
type secret struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Type            string            `json:"type,omitempty"`
	Immutable       *bool             `json:"immutable,omitempty"`
	Data            map[string]string `json:"data,omitempty"`
}

// masked hides two Secrets' values, yet lets a changed one show as changed. Annotations are hidden too,
// because kubectl and other deployment tools keep a copy of the whole Secret in one.
func masked(p pair) (pair, error) {
	var secrets [2]secret
	for i, text := range p {
		// A manifest is JSON if it holds text that YAML cannot.
		if json.Unmarshal(text, &secrets[i]) != nil && yaml.Unmarshal(text, &secrets[i]) != nil {
			return pair{}, errNotASecret
		}
	}
	mask(secrets[0].Data, secrets[1].Data)
	mask(secrets[0].Metadata.Annotations, secrets[1].Metadata.Annotations)
	for i := range p {
		if p[i] == nil {
			continue
		}
		var err error
		if p[i], err = yaml.Marshal(secrets[i]); err != nil {
			return pair{}, err
		}
	}
	return p, nil
}

// errNotASecret stands for the parser's error, which may quote a value.
var errNotASecret = errors.New("it is not a valid Secret")

func mask(before, after map[string]string) {
	changed := map[string]bool{}
	for key, old := range before {
		value, kept := after[key]
		changed[key] = kept && value != old
	}
	for i, values := range []map[string]string{before, after} {
		for key := range values {
			values[key] = "***"
			if changed[key] {
				values[key] += [...]string{" (before)", " (after)"}[i]
			}
		}
	}
}
