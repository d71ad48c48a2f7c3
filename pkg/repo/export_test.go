package repo

import "snapbackup/pkg/repo/internal/blob"

// SaveRawTree stores any bytes as a tree, as someone else who has the password could.
func (w *Writer) SaveRawTree(data string) (ID, error) { return w.save(blob.Tree, []byte(data)) }

// Seal encrypts with the master key.
func (r *Repository) Seal(plain string) []byte { return r.key.Seal([]byte(plain)) }
