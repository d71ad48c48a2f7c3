package browse

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"snapbackup/plugin/internal/cli"
)

// completionTimeout bounds how long a shell hangs on an unreachable bucket.
const completionTimeout = 5 * time.Second

// CompleteName completes a command's first argument with the names of backups.
func CompleteName(env *cli.Env) cobra.CompletionFunc { return (&scope{env: env}).completeName }

func (s *scope) completeName(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return s.completeNames(cmd, args, prefix)
}

func (s *scope) completeNames(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	// A shell hides the prompt for a password, so there must be no terminal to ask on.
	s.env.In = strings.NewReader("")
	backups, err := s.catalog(ctx)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	readable, _ := backups.List(ctx)
	var names []cobra.Completion
	for _, record := range s.recordsOf(readable) {
		name := record.Metadata.Name
		if strings.HasPrefix(name, prefix) && name == cli.Printable(name) && !slices.Contains(args, name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}
