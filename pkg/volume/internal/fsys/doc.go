// Package fsys reaches files by a directory's descriptor and one name. No link is ever followed, and a path
// may be of any length.
package fsys
