# Run through `make release`, which sets VERSION and IMAGE. goreleaser only builds: the release workflow publishes.
version: 2
project_name: kubectl-snapbackup

snapshot:
  version_template: "{{ .Env.VERSION }}"

builds:
  - id: plugin
    main: ./cmd/kubectl-snapbackup
    binary: kubectl-snapbackup
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64]
    env: [CGO_ENABLED=0]
    flags: [-trimpath, -buildvcs=false]
    ldflags: ["-s -w -X snapbackup/internal/buildinfo.Version={{ .Env.VERSION }} -X snapbackup/internal/buildinfo.Image={{ .Env.IMAGE }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
  # The Dockerfile builds with the same flags, and so gives the same bytes.
  - id: job
    main: ./cmd/snapbackup-job
    binary: snapbackup-job
    targets: [linux_amd64, linux_arm64]
    env: [CGO_ENABLED=0]
    flags: [-trimpath, -buildvcs=false]
    ldflags: ["-s -w -X snapbackup/internal/buildinfo.Version={{ .Env.VERSION }}"]

archives:
  - ids: [plugin]
    name_template: "{{ .ProjectName }}_{{ .Env.VERSION }}_{{ .Os }}_{{ .Arch }}"
    format_overrides:
      - goos: windows
        formats: [zip]
    files:
      - LICENSE
      - src: packaging/kubectl_complete-snapbackup
        strip_parent: true
        info: {mode: 0755}

checksum:
  name_template: checksums.txt

release:
  disable: true

changelog:
  disable: true
