package root

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"snapbackup/internal/buildinfo"
	"snapbackup/plugin/internal/cli"
)

type version struct {
	Version      string `json:"version"`
	DefaultImage string `json:"defaultImage"`
}

func versionCommand(env *cli.Env) *cobra.Command {
	var output cli.Output
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the plugin's version and default image",
		Example: "  kubectl snapbackup version -o json",
		Args:    cli.Args(0, 0),
		RunE: func(*cobra.Command, []string) error {
			if !output.ForPeople() {
				return cli.Print(env.Out, &output, version{buildinfo.Version, buildinfo.Image}, buildinfo.Version)
			}
			_, err := fmt.Fprintf(env.Out, "kubectl snapbackup %s\ndefault image: %s\n", buildinfo.Version, cmp.Or(buildinfo.Image, "none; give init --image"))
			return err
		},
	}
	output.AddFlag(cmd)
	return cmd
}
