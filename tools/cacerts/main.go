// Command cacerts prints the image's CA certificates, for the Dockerfile.
package main

import (
	"log"
	"os"

	"snapbackup/tools/internal/roots"
)

func main() {
	if _, err := os.Stdout.Write(roots.PEM()); err != nil {
		log.Fatal(err)
	}
}
