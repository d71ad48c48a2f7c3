//go:build linux

package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const addedLatency = 30 * time.Millisecond

// targets holds the wall-time ratios to restic that the project aims for.
var targets = []struct {
	data, title, step string
	ratio             float64
}{
	{"random", "2 GiB random, 32 files", "backup", 2.4},
	{"random", "", "restore", 1.3},
	{"rows", "One 1 GiB file of rows", "backup", 2},
	{"rows", "", "restore", 1.3},
	{"small", "200,000 files of 100 B to 4 KiB", "backup", 2.5},
	{"small", "", "unchanged", 3.5},
	{"small", "", "restore", 2},
	{"sparse", "16 GiB sparse, 64 MiB of data", "backup", 10},
	{"sparse", "", "restore", 1.3},
}

func printHeader(columns ...string) {
	fmt.Printf("\n| %s |\n%s|\n", strings.Join(columns, " | "), strings.Repeat("|---", len(columns)))
}

func (b *bench) compare() error {
	for _, row := range targets {
		if row.step == "backup" && b.wants(row.data) {
			if err := b.rounds(row.data, "", b.minio.address, b.tools()...); err != nil {
				return err
			}
		}
	}
	if len(b.results) == 0 {
		return nil
	}
	fmt.Println("Each pair is snapbackup / restic.")
	printHeader("Data", "Step", "Wall, s", "Speed-up", "Target", "Until synced", "CPU, s", "Peak RSS, MiB", "Stored, MiB", "Requests")
	for _, row := range targets {
		if b.wants(row.data) {
			o, r := b.median(series{row.data, row.step, ours}), b.median(series{row.data, row.step, restic})
			verdict := ""
			if !b.oursOnly && r.wall/o.wall < row.ratio {
				verdict = ", missed"
			}
			fmt.Printf("| %s | %s | %.2f / %.2f | %.2fx | %gx%s | %.2fx | %.1f / %.1f | %.0f / %.0f | %.1f / %.1f | %.0f / %.0f |\n",
				row.title, row.step, o.wall, r.wall, r.wall/o.wall, row.ratio, verdict, r.synced/o.synced, o.cpu, r.cpu,
				o.rss/mib, r.rss/mib, o.stored/mib, r.stored/mib, o.requests, r.requests)
		}
	}
	return nil
}

// rounds has the tools take turns to back up and restore a dataset, unless an earlier row did that.
func (b *bench) rounds(data, suffix, address string, tools ...string) error {
	if len(b.results[series{data, "backup" + suffix, ours}]) > 0 {
		return nil
	}
	want, err := fingerprint(filepath.Join(b.dir, data))
	if err != nil {
		return err
	}
	for round := range b.repeat {
		for _, tool := range tools {
			target, err := b.round(data, suffix, address, tool)
			if err != nil {
				return err
			}
			if round == 0 && tool == ours {
				if got, err := fingerprint(target); err != nil || got != want {
					return cmp.Or(err, fmt.Errorf("the restored %s differs from the original", data))
				}
			}
			// ext4 is slow to create files soon after many were removed, so small ones stay until the end.
			if !strings.HasPrefix(data, "small") {
				if err := os.RemoveAll(target); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (b *bench) round(data, suffix, address, tool string) (target string, err error) {
	dir := filepath.Join(b.dir, data)
	c, err := b.newClient(tool, address)
	if err != nil {
		return "", err
	}
	if err := c.backup(data, "backup"+suffix, dir); err != nil {
		return "", err
	}
	if strings.HasPrefix(data, "small") {
		if err := c.backup(data, "unchanged"+suffix, dir); err != nil {
			return "", err
		}
	}
	target, err = c.restore(data, "restore"+suffix)
	return target, cmp.Or(err, c.removeRepository())
}

func (b *bench) latency() error {
	if !b.wants("latency") {
		return nil
	}
	listener, err := b.minio.delayed(addedLatency)
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := b.rounds("random", "", b.minio.address, ours); err != nil {
		return err
	}
	if err := b.rounds("random", " delayed", listener.Addr().String(), ours); err != nil {
		return err
	}
	printHeader("2 GiB random", "Direct, s", fmt.Sprintf("With %v a request, s", addedLatency), "Speed kept (target 80%)", "Requests a GiB (target under 100)")
	stored := b.median(series{"random", "backup delayed", ours}).stored
	for _, step := range []string{"backup", "restore"} {
		direct, delayed := b.median(series{"random", step, ours}), b.median(series{"random", step + " delayed", ours})
		fmt.Printf("| %s | %.2f | %.2f | %.0f%% | %.0f |\n", step, direct.wall, delayed.wall, 100*direct.wall/delayed.wall, delayed.requests/(stored/gib))
	}
	return nil
}

func (b *bench) scale() error {
	for _, row := range []struct{ name, few, many string }{{"scale", "20,000", "200,000"}, {"scale-2m", "200,000", "2,000,000"}} {
		if !b.wants(row.name) {
			continue
		}
		inputs := inputsOf[row.name]
		for _, data := range inputs {
			if err := b.rounds(data, "", b.minio.address, ours); err != nil {
				return err
			}
		}
		printHeader("Small files", row.few+", s", row.many+", s", "Growth (target at most 12x)", "Peak RSS, MiB")
		for _, step := range []string{"backup", "unchanged", "restore"} {
			few, many := b.median(series{inputs[0], step, ours}), b.median(series{inputs[1], step, ours})
			fmt.Printf("| %s | %.2f | %.2f | %.1fx | %.0f |\n", step, few.wall, many.wall, many.wall/few.wall, many.rss/mib)
		}
	}
	return nil
}
