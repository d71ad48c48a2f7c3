package saver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"snapbackup/pkg/api"
	"snapbackup/pkg/repo"
	"snapbackup/pkg/volume/internal/fsys"
)

const (
	// windowSize is how many entries of a directory are held as nodes at once.
	windowSize = 1024
	// batchSize is how many of them one goroutine takes.
	batchSize = 32
)

// item is an entry on its way into a tree. It is left out if its node ends up with no type.
type item struct{ node, parent repo.Node }

// parentDir yields the entries of a directory's earlier version. Without one, or past damage, it yields none.
type parentDir struct {
	reader *repo.TreeReader
	next   repo.Node
}

// find returns the entry of that name, or a node with no type. Names must be asked for in order.
func (p *parentDir) find(name string) repo.Node {
	for p.reader != nil && p.next.Name < name {
		if !p.reader.Next(&p.next) {
			*p = parentDir{}
		}
	}
	if p.next.Name != name {
		return repo.Node{}
	}
	return p.next
}

func (s *saver) openParent(dir *fsys.Dir, parent *repo.Node) *parentDir {
	if parent == nil || parent.Type != repo.TypeDir {
		return &parentDir{}
	}
	reader, err := s.Repo.OpenTree(s.ctx, parent.Subtree)
	if err != nil && s.ctx.Err() == nil {
		s.Meter.Warnf("reading all of %q, since its last backup cannot be read: %v", dir.Path(""), err)
	}
	return &parentDir{reader: reader}
}

func (s *saver) saveOpenDir(dir *fsys.Dir, parent, node *repo.Node) error {
	if dir.Depth > repo.MaxDepth-wrappingDepth {
		return dir.Error("save", "", fmt.Errorf("directories nest deeper than the limit of %d", repo.MaxDepth-wrappingDepth))
	}
	if _, err := s.describeOpen(dir.Self(), unix.S_IFDIR, node); err != nil {
		return err
	}
	names, err := dir.Names()
	if err != nil {
		return err
	}
	earlier := s.openParent(dir, parent)
	var builder repo.TreeBuilder
	builder.Grow(len(names))
	items := make([]item, min(len(names), windowSize))
	for window := range slices.Chunk(names, windowSize) {
		items = items[:len(window)]
		for i, name := range window {
			items[i] = item{node: repo.Node{Name: name}, parent: earlier.find(name)}
		}
		s.saveItems(dir, items)
		if err := context.Cause(s.ctx); err != nil {
			return err
		}
		for i := range items {
			if items[i].node.Type == "" {
				continue
			}
			if err := builder.Add(&items[i].node); err != nil {
				return dir.Error("save", "", err)
			}
		}
	}
	node.Subtree, err = s.Writer.SaveBuiltTree(&builder)
	return dir.Error("save", "", err)
}

// wrappingDepth leaves room for the directories that a backup puts above a volume.
const wrappingDepth = 8

// saveItems fills in the items, or fails the save.
func (s *saver) saveItems(dir *fsys.Dir, items []item) {
	var group sync.WaitGroup
	for batch := range slices.Chunk(items, batchSize) {
		s.share(&group, func() {
			for i := 0; i < len(batch) && s.ctx.Err() == nil; i++ {
				s.saveItem(&group, dir, &batch[i])
			}
		})
	}
	<-s.walkers
	group.Wait()
	s.walkers <- struct{}{}
}

// share hands work to a free walker, or else does it here. Waiting for one could deadlock a deep tree.
func (s *saver) share(group *sync.WaitGroup, work func()) {
	select {
	case s.walkers <- struct{}{}:
		group.Go(func() {
			defer func() { <-s.walkers }()
			work()
		})
	default:
		work()
	}
}

func (s *saver) saveItem(group *sync.WaitGroup, dir *fsys.Dir, it *item) {
	var st unix.Stat_t
	err := dir.Stat(it.node.Name, &st)
	if err == nil {
		switch st.Mode & unix.S_IFMT {
		case unix.S_IFDIR:
			s.share(group, func() { s.conclude(dir, it, s.saveDir(dir, it)) })
			return
		case unix.S_IFSOCK:
			return
		case unix.S_IFREG:
			err = s.saveFile(dir, &st, &it.parent, &it.node)
		default:
			err = s.saveSpecial(dir, &st, &it.node)
		}
	}
	s.conclude(dir, it, err)
}

func (s *saver) saveDir(dir *fsys.Dir, it *item) error {
	sub, err := dir.OpenDir(it.node.Name)
	if errors.Is(err, fs.ErrPermission) && dir.Depth == 0 && it.node.Name == "lost+found" && os.Geteuid() != 0 {
		return nil
	}
	if err != nil {
		return err
	}
	defer sub.Close()
	return s.saveOpenDir(sub, &it.parent, &it.node)
}

// conclude decides what an entry's error means for the save.
func (s *saver) conclude(dir *fsys.Dir, it *item, err error) {
	switch {
	case err == nil:
		if it.node.Type != "" && it.node.Type != repo.TypeDir {
			s.Meter.Files.Add(1)
		}
	case s.ctx.Err() != nil:
	case s.Live && hasVanished(err):
		it.node.Type = ""
		s.Meter.Warnf("%q vanished or was replaced while it was read, and is left out", dir.Path(it.node.Name))
	case errors.Is(err, unix.EACCES):
		s.fail(api.Problemf("make it readable for the mover's user, or let movers run as root (PodSecurity baseline)", "%w", err))
	default:
		s.fail(err)
	}
}

var errReplaced = errors.New("it was replaced while it was read")

func hasVanished(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, errReplaced)
}
