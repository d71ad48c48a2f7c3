// Package keycost holds how expensive it is to try a password against a new repository.
package keycost

import "sync/atomic"

var lowered atomic.Bool

// Scrypt returns the parameters for a new key file. They take 32 MiB, which a small pod can afford.
func Scrypt() (n, r, p int) {
	if lowered.Load() {
		return 16, 1, 1
	}
	return 1 << 15, 8, 3
}

// Lower makes the repositories that this process creates quick to open, and so to crack. It is for tests.
func Lower() { lowered.Store(true) }
