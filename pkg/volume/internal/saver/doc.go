// Package saver stores a directory, a file or a block device as a tree.
package saver
