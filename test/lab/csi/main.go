// Command labcsi is the lab's CSI driver. A volume is a sparse image file in a reflink-capable pool,
// attached through a loop device. Snapshots and clones are reflinks. Volumes and snapshots belong
// to one node, as a cloud disk belongs to one zone. A class's parameters can make it slow or failing.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

const (
	driverName  = "loop.lab.test"
	topologyKey = driverName + "/node"
)

func main() {
	dir := flag.String("pool", "", "directory on a reflink-capable file system")
	nodeName := flag.String("node", "", "this node's name")
	socket := flag.String("socket", "", "CSI socket")
	registry := flag.String("registry", "", "the kubelet's plugins_registry directory")
	flag.Parse()

	server := grpc.NewServer(grpc.UnaryInterceptor(logErrors))
	csi.RegisterIdentityServer(server, identity{})
	csi.RegisterControllerServer(server, &controller{pool: pool(*dir), defaultNode: *nodeName})
	csi.RegisterNodeServer(server, &node{pool: pool(*dir), name: *nodeName})
	registration.RegisterRegistrationServer(server, registrar{socket: *socket})

	serve := func(listener net.Listener) { log.Fatal(server.Serve(listener)) }
	go serve(listen(*socket))
	serve(listen(filepath.Join(*registry, driverName+"-reg.sock")))
}

func listen(path string) net.Listener {
	if err := os.RemoveAll(path); err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		log.Fatal(err)
	}
	return listener
}

func logErrors(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	resp, err := next(ctx, req)
	if err != nil {
		log.Println(info.FullMethod, err)
	}
	return resp, err
}
