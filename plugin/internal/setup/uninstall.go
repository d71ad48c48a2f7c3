package setup

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"snapbackup/internal/cluster"
	"snapbackup/pkg/api"
	"snapbackup/plugin/internal/cli"
	"snapbackup/plugin/internal/runs"
)

func uninstallCommand(env *cli.Env) *cobra.Command {
	var clusterWide, yes bool
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove a set-up from the cluster. The bucket is never touched",
		Long: `Remove what init, schedules and runs put in the cluster, including the Secret that holds the
repository's password. The backups stay in the bucket, and init opens them again.`,
		Example: `  # Remove one namespace's set-up
  kubectl snapbackup uninstall -n shop

  # Remove the cluster-wide one
  kubectl snapbackup uninstall --cluster-wide`,
		Args: cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			home, _ := env.Namespace()
			if clusterWide {
				home = cluster.Name
			}
			return uninstall(cmd.Context(), env, home, yes)
		},
	}
	cmd.Flags().BoolVar(&clusterWide, "cluster-wide", false, "Remove the cluster-wide set-up")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "Do not ask on a terminal")
	return cmd
}

func uninstall(ctx context.Context, env *cli.Env, home string, yes bool) error {
	client, err := env.Client()
	if err != nil {
		return err
	}
	setup, err := client.LoadSetup(ctx, home)
	if errors.Is(err, cluster.ErrNoSetup) {
		env.Statusf("Nothing to remove: %v.", err)
		return nil
	} else if err != nil {
		return err
	}
	all, err := client.Runs(ctx, setup)
	if err != nil {
		return err
	}
	for _, run := range all {
		if name := run.Record.Metadata.Name; run.Record.Status.Phase == api.Running && run.Record.Kind != api.KindProbe {
			return api.Problemf("wait for it, or: "+env.Command(home, "cancel", name), "%s is still running", cli.NameOf(&run.Record))
		}
	}
	_, onTerminal := cli.Terminal(env.In)
	if err := env.Confirm(ctx, yes || !onTerminal, "This removes the schedules, and the cluster's copy of the password of "+setup.Repository+". Do you have your own copy?"); err != nil {
		return err
	}
	if err := remove(ctx, runs.Site{Env: env, Client: client, Setup: setup}); err != nil {
		return err
	}
	_, err = fmt.Fprintln(env.Out, cli.Printable(fmt.Sprintf("Removed the set-up in namespace %s. To go on with its backups: init %s --source %s", home, setup.Repository, setup.Source)))
	return err
}

// remove deletes the ConfigMap last, so that an uninstall that fails can be run again.
func remove(ctx context.Context, site runs.Site) error {
	home, core, rbac := site.Setup.Namespace, site.Client.CoreV1(), site.Client.RbacV1()
	in := func(role string) metav1.ListOptions { return cluster.Selecting(cluster.Labels(home, role)) }
	coordinators, own := in(cluster.RoleCoordinator), in(cluster.RoleSetup)
	if err := errors.Join(deleteAll(ctx, site.Client.BatchV1().CronJobs(home), coordinators), deleteAll(ctx, site.Client.BatchV1().Jobs(home), coordinators)); err != nil {
		return err
	}
	if err := errors.Join(cluster.AwaitGone(ctx, core.Pods(home), coordinators), site.Sweeper().Ended(ctx)); err != nil {
		return err
	}
	failures := []error{
		deleteAll(ctx, rbac.RoleBindings(home), own), deleteAll(ctx, rbac.Roles(home), own),
		deleteAll(ctx, core.ServiceAccounts(home), own), deleteAll(ctx, core.Secrets(home), own),
	}
	if site.Setup.ClusterWide {
		stages, err := core.PersistentVolumeClaims(home).List(ctx, in(cluster.RoleStage))
		if err != nil {
			return err
		}
		for _, stage := range stages.Items {
			failures = append(failures, site.Sweeper().DeleteClaim(ctx, &stage))
		}
		failures = append(failures, deleteAll(ctx, rbac.ClusterRoleBindings(), own), deleteAll(ctx, rbac.ClusterRoles(), own))
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	if err := deleteAll(ctx, core.ConfigMaps(home), own); err != nil || !site.Setup.ClusterWide {
		return err
	}
	return removeHome(ctx, site)
}

// removeHome deletes the namespace if init made it and nobody has put data or a workload in it.
func removeHome(ctx context.Context, site runs.Site) error {
	home, core := site.Setup.Namespace, site.Client.CoreV1()
	foreign := metav1.ListOptions{LabelSelector: api.LabelManagedBy + "!=" + api.ManagedBy}
	claims, claimsErr := core.PersistentVolumeClaims(home).List(ctx, foreign)
	secrets, secretsErr := core.Secrets(home).List(ctx, foreign)
	pods, podsErr := core.Pods(home).List(ctx, foreign)
	if err := errors.Join(claimsErr, secretsErr, podsErr); err != nil {
		return err
	}
	if len(claims.Items)+len(secrets.Items)+len(pods.Items) > 0 {
		site.Env.Statusf("Namespace %s stays: it holds objects that are not ours.", home)
		return nil
	}
	made := cluster.Selecting(cluster.Labels(home, cluster.RoleSetup))
	made.FieldSelector = cluster.Named(home).FieldSelector
	return deleteAll(ctx, core.Namespaces(), made)
}

type collection[L runtime.Object] interface {
	cluster.ListWatcher[L]
	cluster.Deleter
}

func deleteAll[L runtime.Object](ctx context.Context, client collection[L], selected metav1.ListOptions) error {
	list, err := client.List(ctx, selected)
	if err != nil {
		return err
	}
	return meta.EachListItem(list, func(item runtime.Object) error {
		object, err := meta.Accessor(item)
		if err != nil {
			return err
		}
		return cluster.Delete(ctx, client, object)
	})
}
