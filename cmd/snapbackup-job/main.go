// Command snapbackup-job runs a backup's or a restore's work in the cluster.
package main

import (
	"os"

	"snapbackup/jobimage"
)

func main() { os.Exit(jobimage.Main()) }
