package extract

import (
	"crypto/sha256"
	"fmt"
	"path"
	"strings"
)

const (
	maxName      = 255
	keptStart    = 200
	maxExtension = 16
)

// localName returns a name that the system can hold. A long one keeps its start and its extension, and stays unique by a hash.
func localName(name, goos string) string {
	local := escape(name, goos)
	if len(local) <= maxName {
		return local
	}
	extension := path.Ext(local)
	if len(extension) > maxExtension {
		extension = ""
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s~%x%s", strings.ToValidUTF8(local[:keptStart], ""), sum[:6], extension)
}

// escape writes as %XX each byte that the system refuses in a name.
func escape(name, goos string) string {
	if goos != "windows" && goos != "darwin" {
		return name
	}
	var out strings.Builder
	for i, c := range name {
		refused := c == '\uFFFD' && !strings.HasPrefix(name[i:], "\uFFFD")
		if goos == "windows" {
			refused = refused || c < ' ' || strings.ContainsRune(`<>:"\|?*`, c) ||
				i == len(name)-1 && (c == '.' || c == ' ') || i == 0 && isWindowsDevice(name)
		}
		if refused {
			fmt.Fprintf(&out, "%%%02X", name[i])
		} else {
			out.WriteRune(c)
		}
	}
	return out.String()
}

func isWindowsDevice(name string) bool {
	base, _, _ := strings.Cut(strings.ToUpper(name), ".")
	if len(base) == 4 && base[3] >= '0' && base[3] <= '9' {
		return base[:3] == "COM" || base[:3] == "LPT"
	}
	return base == "CON" || base == "PRN" || base == "AUX" || base == "NUL"
}
