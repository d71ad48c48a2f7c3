// Package buildinfo holds what a release sets at link time.
package buildinfo

var (
	// Version is the release's version.
	Version = "dev"
	// Image is the default for init's --image. A source build has none, because any registry
	// name chosen here could come to belong to someone else.
	Image = ""
)
