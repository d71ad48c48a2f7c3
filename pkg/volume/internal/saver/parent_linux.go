package saver

import (
	"snapbackup/pkg/repo"
	"snapbackup/pkg/volume/internal/fsys"
)

// parentDir yields the entries of a directory's earlier version. Without one, or past damage, it yields none.
type parentDir struct {
	reader *repo.TreeReader
	next   *repo.Node
}

func (s *saver) openParent(dir *fsys.Dir, parent *repo.Node) parentDir {
	if parent == nil || parent.Type != repo.TypeDir {
		return parentDir{}
	}
	reader, err := s.Repo.OpenTree(s.ctx, parent.Subtree)
	if err != nil && s.ctx.Err() == nil {
		s.Meter.Warnf("reading all of %q, since its last backup cannot be read: %v", dir.Path(""), err)
	}
	return parentDir{reader: reader}
}

// find returns the entry of that name, or nil. Names must be asked for in order.
func (p *parentDir) find(name string) *repo.Node {
	for p.reader != nil && (p.next == nil || p.next.Name < name) {
		if p.next = new(repo.Node); !p.reader.Next(p.next) {
			*p = parentDir{}
		}
	}
	if p.next == nil || p.next.Name != name {
		return nil
	}
	return p.next
}
