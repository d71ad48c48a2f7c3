package catalog

import (
	"encoding/json"
	"io/fs"
	"strings"
	"testing"
)

func FuzzParseRecord(f *testing.F) {
	f.Add([]byte(`{"apiVersion": "snapbackup/v1", "kind": "Backup", "metadata": {"name": "a", "creationTimestamp": "2026-06-01T02:00:00Z"},
		"spec": {"timeout": "1h"}, "status": {"volumes": [{"namespace": "shop", "name": "data", "claim": {"capacity": "1Gi"}}]}}`))
	f.Add([]byte(`{"apiVersion": "snapbackup/v2"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		record, err := parseRecord(data)
		if err != nil {
			return
		}
		for _, v := range record.Status.Volumes {
			if !fs.ValidPath(v.Key()) || strings.Count(v.Key(), "/") != 1 {
				t.Fatalf("volume %q would lead out of its folder", v.Key())
			}
		}
		if again, err := json.Marshal(record); err == nil {
			if _, err := parseRecord(again); err != nil {
				t.Fatalf("an accepted record does not survive being stored again: %v", err)
			}
		}
	})
}
