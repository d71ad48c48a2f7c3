// Package safety holds the tests of locks, commit, prune and verify, through the exported API of package repo.
package safety
