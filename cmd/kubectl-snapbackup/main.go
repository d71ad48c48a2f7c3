// Command kubectl-snapbackup is the kubectl plugin.
package main

import (
	"os"

	"snapbackup/plugin"
)

func main() { os.Exit(plugin.Main()) }
