package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"snapbackup/test/internal/lab"
)

const (
	startPostgres = `[ -d $PGDATA ] || initdb --no-sync -A trust >/dev/null
		exec postgres -k /tmp -c shared_buffers=16MB -c max_wal_size=64MB`
	// Each of pgbench's transactions adds one amount to all four tables, so their sums agree.
	balances = `select (select count(*) from pgbench_history), count(distinct sum) from (
		select sum(abalance) from pgbench_accounts union all select sum(tbalance) from pgbench_tellers union all
		select sum(bbalance) from pgbench_branches union all select sum(delta) from pgbench_history) sums`
)

func startDatabase(e *lab.Env, pod, claim string) {
	e.StartPod(lab.Pod{Name: pod, Claims: []string{claim}, Image: e.PostgresImage(), Script: startPostgres, Edit: func(pod *corev1.Pod) {
		pod.Spec.SecurityContext = &corev1.PodSecurityContext{
			RunAsUser: new(int64(999)), RunAsGroup: new(int64(999)), FSGroup: new(int64(999)), FSGroupChangePolicy: new(corev1.FSGroupChangeOnRootMismatch),
		}
		pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "PGDATA", Value: "/mnt/" + claim + "/db"}, {Name: "PGHOST", Value: "/tmp"}}
	}})
	e.Eventually("PostgreSQL in pod "+pod, func() error {
		_, err := e.TryExec(pod, "pg_isready")
		return err
	})
}

func transactionsIn(t *testing.T, e *lab.Env, pod string) int {
	t.Helper()
	count, sums, _ := strings.Cut(strings.TrimSpace(e.Exec(pod, `psql -Atc "$1"`, balances)), "|")
	transactions, err := strconv.Atoi(count)
	if err != nil || sums != "1" && transactions > 0 {
		t.Fatalf("pod %s: after %s transactions the tables have %s different sums", pod, count, sums)
	}
	return transactions
}

func TestPostgreSQLUnderLoad(t *testing.T) {
	t.Parallel()
	e := lab.New(t)
	e.CreateClaim(lab.Claim{Name: "data", Size: "512Mi"})
	startDatabase(e, "db", "data")
	e.Exec("db", "pgbench -iq -s 1; sync; pgbench -n -c 2 -R 50 -T 900 >/dev/null 2>&1 &")
	e.Init()
	committed := map[string]int{}
	for _, name := range []string{"first", "second"} {
		before := transactionsIn(t, e, "db")
		e.Eventually("pgbench to write", func() error {
			if committed[name] = transactionsIn(t, e, "db"); committed[name] < before+50 {
				return fmt.Errorf("%d transactions", committed[name])
			}
			return nil
		})
		e.Run("backup", name)
		if transactionsIn(t, e, "db") == committed[name] {
			t.Fatal("pgbench did not write during the backup")
		}
	}
	e.DeletePod("db")
	for name, least := range committed {
		e.Run("restore", name, "--pvc-mapping", "data="+name)
		startDatabase(e, name, name)
		e.Exec(name, "pg_amcheck --install-missing --heapallindexed postgres")
		if got := transactionsIn(t, e, name); got < least {
			t.Errorf("backup %s holds %d transactions, and %d were committed before it", name, got, least)
		}
		e.DeletePod(name)
	}
}
