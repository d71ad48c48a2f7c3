# The template of the krew manifest. `make release` fills it in as dist/snapbackup.yaml.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: snapbackup
spec:
  version: "@VERSION@"
  shortDescription: Back up volumes and manifests to S3
  description: |
    Backs up PersistentVolumeClaims from CSI snapshots, and optionally a
    namespace's objects, to any S3-compatible store. Restores them, and migrates
    them between clusters. Each run is one Job: there is no operator and no CRD.
    Backups are encrypted and deduplicated, and stock restic can read them.
  caveats: |
    Set a namespace up first: kubectl snapbackup init --help
    For shell completion, copy kubectl_complete-snapbackup from the plugin's
    directory under ~/.krew/store/snapbackup to a directory on your PATH.
  platforms:
    - selector:
        matchLabels: {os: linux, arch: amd64}
      uri: "@RELEASE_URL@/kubectl-snapbackup_@VERSION@_linux_amd64.tar.gz"
      sha256: "@SHA256_linux_amd64@"
      bin: kubectl-snapbackup
    - selector:
        matchLabels: {os: linux, arch: arm64}
      uri: "@RELEASE_URL@/kubectl-snapbackup_@VERSION@_linux_arm64.tar.gz"
      sha256: "@SHA256_linux_arm64@"
      bin: kubectl-snapbackup
    - selector:
        matchLabels: {os: darwin, arch: amd64}
      uri: "@RELEASE_URL@/kubectl-snapbackup_@VERSION@_darwin_amd64.tar.gz"
      sha256: "@SHA256_darwin_amd64@"
      bin: kubectl-snapbackup
    - selector:
        matchLabels: {os: darwin, arch: arm64}
      uri: "@RELEASE_URL@/kubectl-snapbackup_@VERSION@_darwin_arm64.tar.gz"
      sha256: "@SHA256_darwin_arm64@"
      bin: kubectl-snapbackup
    - selector:
        matchLabels: {os: windows, arch: amd64}
      uri: "@RELEASE_URL@/kubectl-snapbackup_@VERSION@_windows_amd64.zip"
      sha256: "@SHA256_windows_amd64@"
      bin: kubectl-snapbackup.exe
