package browse

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"snapbackup/pkg/api"
	"snapbackup/pkg/catalog"
	"snapbackup/plugin/internal/cli"
)

type deleteOptions struct {
	scope
	output cli.Output
	yes    bool
}

func deleteCommand(env *cli.Env) *cobra.Command {
	o := &deleteOptions{scope: scope{env: env}}
	cmd := &cobra.Command{
		Use:   "delete NAME...",
		Short: "Delete backups",
		Long: `Delete backups, by name or snapshot ID. No other backup depends on them. The space is
reclaimed by the next prune. If any name is wrong, nothing is deleted.`,
		Example: `  # Delete a backup, after being asked
  kubectl snapbackup delete before-upgrade -n shop

  # Delete two from a script, and reclaim their space
  kubectl snapbackup delete monday tuesday -n shop --yes
  kubectl snapbackup prune -n shop`,
		Args:              cli.Args(1, -1),
		ValidArgsFunction: o.completeNames,
		RunE:              func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), args) },
	}
	o.addFlags(cmd)
	o.output.AddFlag(cmd)
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "Do not ask first")
	return cmd
}

func (o *deleteOptions) run(ctx context.Context, names []string) error {
	if slices.Contains(names, catalog.Latest) || slices.Contains(names, "backup/"+catalog.Latest) {
		return cli.Usage(api.Problemf("name the backup; kubectl snapbackup list shows them", "delete does not take %q, whose meaning changes with every backup", catalog.Latest))
	}
	store, err := o.catalog(ctx)
	if err != nil {
		return err
	}
	backups, err := o.choose(ctx, store, names)
	if err != nil {
		return err
	}
	if err := o.confirm(ctx, backups); err != nil {
		return err
	}
	var deleted []api.Record
	var deletedNames []string
	for _, backup := range backups {
		if err = store.Delete(ctx, backup); err != nil {
			break
		}
		deleted, deletedNames = append(deleted, backup.Record), append(deletedNames, cli.NameOf(&backup.Record))
		if o.output.ForPeople() {
			_, _ = fmt.Fprintf(o.env.Out, "backup %q deleted\n", backup.Record.Metadata.Name)
		}
	}
	if !o.output.ForPeople() {
		err = errors.Join(err, cli.Print(o.env.Out, &o.output, cli.NewList(deleted), deletedNames...))
	}
	return err
}

func (o *deleteOptions) choose(ctx context.Context, store *catalog.Catalog, names []string) ([]catalog.Backup, error) {
	resolved, err := store.ResolveAll(ctx, names, o.selection())
	if err != nil {
		return nil, err
	}
	namespaces := o.namespaces()
	var backups []catalog.Backup
	for _, backup := range resolved {
		// Otherwise, repeating a delete would take another namespace's backup of the same name.
		if !touches(&backup.Record, namespaces) {
			return nil, api.Problemf("to delete it all the same, add -A", "backup %q is of namespace %s, not of %s",
				backup.Record.Metadata.Name, strings.Join(backup.Record.Status.Namespaces, ", "), strings.Join(namespaces, ", "))
		}
		if !slices.ContainsFunc(backups, func(chosen catalog.Backup) bool { return chosen.ID == backup.ID }) {
			backups = append(backups, backup)
		}
	}
	return backups, nil
}

func (o *deleteOptions) confirm(ctx context.Context, backups []catalog.Backup) error {
	if o.yes {
		return nil
	}
	for _, backup := range backups {
		meta, status := &backup.Record.Metadata, &backup.Record.Status
		o.env.Statusf("%s: %s of %s, %s, made %s by source %s", meta.Name, cli.Count(len(status.Volumes), "volume"),
			strings.Join(status.Namespaces, ", "), cli.Bytes(status.Size), timestamp(meta.CreationTimestamp), meta.Source)
	}
	return o.env.Confirm(ctx, false, "Delete "+cli.Count(len(backups), "backup")+" for good?")
}
