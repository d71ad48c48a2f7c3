package progress

import "golang.org/x/sys/windows"

// enableEscapes reports whether the console obeys escape codes, which it does only when asked.
func enableEscapes(fd int) bool {
	var mode uint32
	return windows.GetConsoleMode(windows.Handle(fd), &mode) == nil &&
		windows.SetConsoleMode(windows.Handle(fd), mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) == nil
}
