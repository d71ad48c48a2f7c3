package main

import (
	"bytes"
	"crypto/x509"
	"debug/elf"
	"encoding/binary"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"snapbackup/tools/internal/roots"
)

// program writes the headers of an ELF file that has one segment.
func program(t *testing.T, machine elf.Machine, segment elf.ProgType) string {
	t.Helper()
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: 1, Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	var file bytes.Buffer
	if err := binary.Write(&file, binary.LittleEndian, struct {
		elf.Header64
		elf.Prog64
	}{header, elf.Prog64{Type: uint32(segment)}}); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "program")
	if err := os.WriteFile(path, file.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPushedImageIsTheWrittenOne(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	ref := server.Listener.Addr().String() + "/snapbackup:1"
	amd64, arm64 := program(t, elf.EM_X86_64, elf.PT_LOAD), program(t, elf.EM_AARCH64, elf.PT_LOAD)

	written, err := run([]string{"write", filepath.Join(t.TempDir(), "image.tar"), ref, amd64, arm64})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := run([]string{"push", ref, amd64, arm64}); err != nil {
		t.Fatal(err)
	}
	tag, err := name.NewTag(ref)
	if err != nil {
		t.Fatal(err)
	}
	index, err := remote.Index(tag)
	if err != nil {
		t.Fatal(err)
	}
	if err := validate.Index(index); err != nil {
		t.Error(err)
	}
	if pushed, err := index.Digest(); err != nil || pushed.String() != written {
		t.Errorf("pushed %v (%v), but wrote %s", pushed, err, written)
	}
}

func TestRefusesWhatWouldNotStart(t *testing.T) {
	static := program(t, elf.EM_X86_64, elf.PT_LOAD)
	for want, args := range map[string][]string{
		"CGO_ENABLED=0":     {"example.com/job:1", program(t, elf.EM_X86_64, elf.PT_INTERP)},
		"neither amd64":     {"example.com/job:1", program(t, elf.EM_RISCV, elf.PT_LOAD)},
		"GOOS=linux":        {"example.com/job:1", "main.go"},
		"REGISTRY/NAME:TAG": {"snapbackup", static},
	} {
		_, err := run(append([]string{"write", filepath.Join(t.TempDir(), "image.tar")}, args...))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", args, err, want)
		}
	}
}

func TestRootsParse(t *testing.T) {
	if !x509.NewCertPool().AppendCertsFromPEM(roots.PEM()) {
		t.Error("the image would trust no certificate")
	}
}
