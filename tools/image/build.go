package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"snapbackup/tools/internal/roots"
)

// The Dockerfile must agree with these.
const (
	entrypoint = "/snapbackup-job"
	user       = "65532:65532"
	certsPath  = "/etc/ssl/certs/ca-certificates.crt"
)

// artifact is a v1.Image, or a v1.ImageIndex of several.
type artifact interface {
	mutate.Appendable
	RawManifest() ([]byte, error)
}

func build(binaries []string) (artifact, error) {
	var index v1.ImageIndex = empty.Index
	for _, path := range binaries {
		binary, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		platform, err := platformOf(binary)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		image, err := imageOf(binary, platform)
		if err != nil || len(binaries) == 1 {
			return image, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
	}
	return index, nil
}

func platformOf(binary []byte) (v1.Platform, error) {
	file, err := elf.NewFile(bytes.NewReader(binary))
	if err != nil {
		return v1.Platform{}, fmt.Errorf("not a Linux program (build it with GOOS=linux): %w", err)
	}
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return v1.Platform{}, errDynamic
	}
	arch, known := map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}[file.Machine]
	if !known {
		return v1.Platform{}, fmt.Errorf("%s is neither amd64 nor arm64", file.Machine)
	}
	return v1.Platform{OS: "linux", Architecture: arch}, nil
}

var errDynamic = errors.New("it needs a C library, and the image has none (build it with CGO_ENABLED=0)")

func imageOf(binary []byte, platform v1.Platform) (v1.Image, error) {
	compressed, err := compressedFiles(binary)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(compressed)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{entrypoint}, User: user},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func compressedFiles(binary []byte) ([]byte, error) {
	var compressed bytes.Buffer
	zipper := gzip.NewWriter(&compressed)
	archive := tar.NewWriter(zipper)
	for _, file := range []struct {
		path string
		mode int64
		data []byte
	}{
		{"/etc/", 0o755, nil},
		{"/etc/ssl/", 0o755, nil},
		{"/etc/ssl/certs/", 0o755, nil},
		{certsPath, 0o644, roots.PEM()},
		{entrypoint, 0o755, binary},
	} {
		header := &tar.Header{Name: strings.TrimPrefix(file.path, "/"), Mode: file.mode, Size: int64(len(file.data))}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(file.data); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(archive.Close(), zipper.Close()); err != nil {
		return nil, err
	}
	return compressed.Bytes(), nil
}
