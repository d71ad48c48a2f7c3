package main

import (
	"archive/tar"
	"errors"
	"os"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// writeArchive writes one image as a Docker archive, which every tool loads. Several architectures
// need an OCI archive.
func writeArchive(path string, tag name.Tag, built artifact) error {
	if image, single := built.(v1.Image); single {
		return tarball.WriteToFile(path, tag, image)
	}
	dir, err := os.MkdirTemp("", "image")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	named := mutate.IndexAddendum{Add: built, Descriptor: v1.Descriptor{Annotations: map[string]string{
		"io.containerd.image.name":          tag.String(),
		"org.opencontainers.image.ref.name": tag.TagStr(),
	}}}
	if _, err := layout.Write(dir, mutate.AppendManifests(empty.Index, named)); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(file)
	return errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close())
}
