package catalog

import (
	"context"

	"snapbackup/pkg/api"
	"snapbackup/pkg/repo"
)

// folder is a directory of the catalog's own making, in memory until it is saved.
type folder struct {
	nodes   []repo.Node
	folders map[string]*folder
}

func (f *folder) add(node repo.Node) { f.nodes = append(f.nodes, node) }

// sub returns the folder at a path beneath f, creating what is missing.
func (f *folder) sub(names ...string) *folder {
	for _, name := range names {
		if f.folders == nil {
			f.folders = map[string]*folder{}
		}
		if f.folders[name] == nil {
			f.folders[name] = &folder{}
		}
		f = f.folders[name]
	}
	return f
}

func (f *folder) save(w *repo.Writer) (repo.ID, error) {
	for name, sub := range f.folders {
		tree, err := sub.save(w)
		if err != nil {
			return repo.ID{}, err
		}
		f.add(repo.DirNode(name, tree))
	}
	return w.SaveTree(f.nodes)
}

// write uploads and indexes root, after saveFiles has added its files to it.
func (c *Catalog) write(ctx context.Context, mode api.Mode, root *folder, saveFiles func(*repo.Writer) error) (repo.ID, api.Uploaded, error) {
	w := c.repo.NewWriter(ctx, repo.WriterOptions{Full: mode == api.Full})
	var tree repo.ID
	err := saveFiles(w)
	if err == nil {
		tree, err = root.save(w)
	}
	if err != nil {
		w.Abort()
		return repo.ID{}, api.Uploaded{}, err
	}
	if err := w.Close(); err != nil {
		return repo.ID{}, api.Uploaded{}, err
	}
	return tree, w.Uploaded(), nil
}
