package fsys

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// NoFD is the FD of an Entry that cannot be opened safely: a link or a special file.
const NoFD = -1

// selinuxLabel belongs to the mount, not to the data.
const selinuxLabel = "security.selinux"

// Entry is something whose metadata is read or set.
type Entry struct {
	Dir *Dir
	// Name is "." for Dir itself.
	Name string
	FD   int
}

// Self returns the directory as an Entry.
func (d *Dir) Self() Entry { return Entry{Dir: d, Name: ".", FD: d.FD} }

// Error names the entry in err. It returns nil for nil.
func (e Entry) Error(action string, err error) error { return e.Dir.Error(action, e.Name, err) }

var hasProc = sync.OnceValue(func() bool {
	_, err := os.Stat("/proc/self/fd")
	return err == nil
})

// path is for the xattr calls, which take no directory.
func (e Entry) path() string {
	if hasProc() {
		return "/proc/self/fd/" + strconv.Itoa(e.Dir.FD) + "/" + e.Name
	}
	return e.Dir.Path(e.Name)
}

// Chown sets the owner and group.
func (e Entry) Chown(uid, gid uint32) error {
	return Retry(func() error {
		if e.FD != NoFD {
			return unix.Fchown(e.FD, int(uid), int(gid))
		}
		return unix.Fchownat(e.Dir.FD, e.Name, int(uid), int(gid), unix.AT_SYMLINK_NOFOLLOW)
	})
}

// Chmod sets the permissions of anything but a link.
func (e Entry) Chmod(mode uint32) error {
	return Retry(func() error {
		if e.FD != NoFD {
			return unix.Fchmod(e.FD, mode)
		}
		err := unix.Fchmodat(e.Dir.FD, e.Name, mode, unix.AT_SYMLINK_NOFOLLOW)
		// Linux before 6.6 lacks the flag.
		var st unix.Stat_t
		if errors.Is(err, unix.EOPNOTSUPP) && e.Dir.Stat(e.Name, &st) == nil && st.Mode&unix.S_IFMT != unix.S_IFLNK {
			return unix.Fchmodat(e.Dir.FD, e.Name, mode, 0)
		}
		return err
	})
}

// SetTime sets the times of modification and access.
func (e Entry) SetTime(t time.Time) error {
	spec, err := unix.TimeToTimespec(t)
	if err != nil {
		return err
	}
	return Retry(func() error {
		return unix.UtimesNanoAt(e.Dir.FD, e.Name, []unix.Timespec{spec, spec}, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// XattrNames returns the sorted names of the extended attributes, but for the SELinux label.
func (e Entry) XattrNames() ([]string, error) {
	list, err := readSized(func(buf []byte) (int, error) {
		if e.FD != NoFD {
			return unix.Flistxattr(e.FD, buf)
		}
		return unix.Llistxattr(e.path(), buf)
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, nil
	}
	if len(list) == 0 {
		return nil, err
	}
	names := slices.DeleteFunc(strings.Split(string(list), "\x00"), func(name string) bool { return name == "" || name == selinuxLabel })
	slices.Sort(names)
	return names, nil
}

// Xattr returns an extended attribute's value.
func (e Entry) Xattr(name string) ([]byte, error) {
	return readSized(func(buf []byte) (int, error) {
		if e.FD != NoFD {
			return unix.Fgetxattr(e.FD, name, buf)
		}
		return unix.Lgetxattr(e.path(), name, buf)
	})
}

// SetXattr sets an extended attribute. It leaves the SELinux label alone.
func (e Entry) SetXattr(name string, value []byte) error {
	if name == selinuxLabel {
		return nil
	}
	return Retry(func() error {
		if e.FD != NoFD {
			return unix.Fsetxattr(e.FD, name, value, 0)
		}
		return unix.Lsetxattr(e.path(), name, value, 0)
	})
}

// RemoveXattr removes an extended attribute from an open entry, if it has it.
func (e Entry) RemoveXattr(name string) error {
	err := Retry(func() error { return unix.Fremovexattr(e.FD, name) })
	if errors.Is(err, unix.ENODATA) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

// readSized asks for the size and then for the bytes, and again if they grew in between.
func readSized(read func(buf []byte) (int, error)) ([]byte, error) {
	for attempt := 0; ; attempt++ {
		var buf []byte
		size, err := read(nil)
		if err == nil && size > 0 {
			buf = make([]byte, size)
			size, err = read(buf)
		}
		if err == nil {
			return buf[:size], nil
		}
		if attempt == 10 || !errors.Is(err, unix.ERANGE) && !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
}

var specialBits = [...]struct {
	unix uint32
	mode fs.FileMode
}{{unix.S_ISUID, fs.ModeSetuid}, {unix.S_ISGID, fs.ModeSetgid}, {unix.S_ISVTX, fs.ModeSticky}}

// FileMode returns the permissions of a Unix mode.
func FileMode(bits uint32) fs.FileMode {
	mode := fs.FileMode(bits).Perm()
	for _, special := range specialBits {
		if bits&special.unix != 0 {
			mode |= special.mode
		}
	}
	return mode
}

// UnixMode is the inverse of FileMode.
func UnixMode(mode fs.FileMode) uint32 {
	bits := uint32(mode.Perm())
	for _, special := range specialBits {
		if mode&special.mode != 0 {
			bits |= special.unix
		}
	}
	return bits
}
