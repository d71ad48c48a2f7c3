// Command image builds the Job's image without Docker, from one snapbackup-job for each architecture.
// It prints the image's digest. The same binaries always give the same digest.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

var errUsage = errors.New("usage: image write ARCHIVE REF BINARY [BINARY] | image push REF BINARY [BINARY]")

func main() {
	digest, err := run(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
	fmt.Println(digest)
}

func run(args []string) (digest string, err error) {
	var deliver func(name.Tag, artifact) error
	switch {
	case len(args) >= 4 && args[0] == "write":
		archive := args[1]
		deliver = func(tag name.Tag, built artifact) error { return writeArchive(archive, tag, built) }
		args = args[2:]
	case len(args) >= 3 && args[0] == "push":
		deliver = push
		args = args[1:]
	default:
		return "", errUsage
	}
	tag, err := name.NewTag(args[0], name.StrictValidation)
	if err != nil {
		return "", fmt.Errorf("image %q is not of the form REGISTRY/NAME:TAG: %w", args[0], err)
	}
	built, err := build(args[1:])
	if err != nil {
		return "", err
	}
	hash, err := built.Digest()
	if err != nil {
		return "", err
	}
	return hash.String(), deliver(tag, built)
}

// push uses the credentials that `docker login` or `podman login` stored.
func push(tag name.Tag, built artifact) error {
	return remote.Push(tag, built, remote.WithAuthFromKeychain(authn.DefaultKeychain))
}
