package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type node struct {
	csi.UnimplementedNodeServer
	pool  pool
	name  string
	locks locks
}

func (n *node) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: n.name, AccessibleTopology: topologyOf(n.name)}, nil
}

func (*node) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (n *node) NodePublishVolume(_ context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	defer n.locks.lock(req.GetVolumeId())()
	if isMounted(req.GetTargetPath()) {
		return &csi.NodePublishVolumeResponse{}, nil
	}
	if _, err := n.pool.find(req.GetVolumeId()); err != nil {
		return nil, err
	}
	if nodeOf(req.GetVolumeId()) != n.name {
		return nil, status.Errorf(codes.FailedPrecondition, "%s is not accessible from node %s", req.GetVolumeId(), n.name)
	}
	device, err := run("losetup", "--find", "--show", "--nooverlap", n.pool.path(req.GetVolumeId()))
	if err != nil {
		return nil, err
	}
	if req.GetVolumeCapability().GetBlock() != nil {
		return &csi.NodePublishVolumeResponse{}, publishDevice(device, req.GetTargetPath())
	}
	return &csi.NodePublishVolumeResponse{}, publishFileSystem(device, req.GetTargetPath(), req.GetReadonly())
}

func publishDevice(device, target string) error {
	if err := os.WriteFile(target, nil, 0o600); err != nil {
		return err
	}
	return unix.Mount(device, target, "", unix.MS_BIND, "")
}

func publishFileSystem(device, target string, readOnly bool) error {
	if _, err := run("blkid", "--probe", device); err != nil {
		if _, err := run("mkfs.ext4", "-q", "-m0", "-b4096", device); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(target, 0o750); err != nil {
		return err
	}
	if err := unix.Mount(device, target, "ext4", 0, ""); err != nil {
		return err
	}
	if readOnly {
		return unix.Mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
	}
	return nil
}

func (n *node) NodeUnpublishVolume(_ context.Context, req *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	defer n.locks.lock(req.GetVolumeId())()
	if isMounted(req.GetTargetPath()) {
		if err := unix.Unmount(req.GetTargetPath(), 0); err != nil {
			return nil, err
		}
	}
	// The kernel defers the detach while another pod still has the device open.
	if device, _ := run("losetup", "--noheadings", "--output=NAME", "--associated", n.pool.path(req.GetVolumeId())); device != "" {
		_, _ = run("losetup", "--detach", device)
	}
	if err := os.Remove(req.GetTargetPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

func isMounted(path string) bool {
	var info unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, path, 0, 0, &info) == nil && info.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

func run(program string, args ...string) (string, error) {
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		return "", status.Errorf(codes.Internal, "%s %v: %v: %s", program, args, err, out)
	}
	return strings.TrimSpace(string(out)), nil
}
