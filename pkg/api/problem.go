package api

import (
	"errors"
	"fmt"
)

// Problem is an error that comes with its fix.
type Problem struct {
	Err  error
	Hint string
}

// Problemf returns a Problem with the given hint, and a cause formatted as by fmt.Errorf.
func Problemf(hint, format string, args ...any) error {
	return &Problem{Err: fmt.Errorf(format, args...), Hint: hint}
}

func (p *Problem) Error() string { return p.Err.Error() }

func (p *Problem) Unwrap() error { return p.Err }

// HintOf returns the hint of the first Problem in err's tree, or "".
func HintOf(err error) string {
	if problem, ok := errors.AsType[*Problem](err); ok {
		return problem.Hint
	}
	return ""
}
