//go:build linux

package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

const nobody = 65534

// generatePostgres leaves copies of a database from before and after a minute of pgbench.
func (b *bench) generatePostgres(dir string) error {
	data := filepath.Join(dir, "after")
	run := func(name string, args ...string) error {
		cmd := exec.CommandContext(b.ctx, program(name), args...)
		cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "PGDATA=" + data, "PGHOST=" + data, "PGUSER=bench", "PGDATABASE=postgres"}
		if os.Geteuid() == 0 { // PostgreSQL refuses to run as root.
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		}
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", name, err, output)
		}
		return nil
	}
	pgbench := func(args ...string) error {
		if err := run("pg_ctl", "start", "-l", filepath.Join(dir, "log"), "-o", "-c listen_addresses= -k ."); err != nil {
			return err
		}
		return cmp.Or(run("pgbench", args...), run("pg_ctl", "stop"))
	}
	if os.Geteuid() == 0 {
		if err := os.Chown(dir, nobody, nobody); err != nil {
			return err
		}
	}
	if err := run("initdb", "-U", "bench", "--no-locale"); err != nil {
		return err
	}
	if err := pgbench("-i", "-s", "20"); err != nil {
		return err
	}
	if err := run("cp", "-a", data, filepath.Join(dir, "before")); err != nil {
		return err
	}
	return pgbench("-c", "4", "-T", "60", "--random-seed", "1")
}

// pgbench runs once, since it reports bytes and not time.
func (b *bench) pgbench() error {
	if !b.wants("pgbench") {
		return nil
	}
	for _, tool := range b.tools() {
		c, err := b.newClient(tool, b.minio.address)
		if err != nil {
			return err
		}
		for _, step := range []string{"before", "after"} {
			if err := c.backup("pgbench", step, filepath.Join(b.dir, "pgbench", step)); err != nil {
				return err
			}
		}
	}
	printHeader("PostgreSQL, pgbench scale 20", "snapbackup, MiB", "restic, MiB", "Ratio")
	for _, row := range []struct{ step, title string }{{"before", "first backup"}, {"after", "incremental after a minute (target at most 1)"}} {
		o, r := b.median(series{"pgbench", row.step, ours}), b.median(series{"pgbench", row.step, restic})
		fmt.Printf("| %s | %.1f | %.1f | %.3f |\n", row.title, o.stored/mib, r.stored/mib, o.stored/r.stored)
	}
	return nil
}
