package sealed

import (
	"errors"
	"testing"

	"github.com/klauspost/compress/zstd"

	"snapbackup/pkg/repo/internal/blob"
	"snapbackup/pkg/repo/internal/crypt"
)

func decode(plain []byte) ([]byte, error) {
	files := Files{Key: crypt.NewKey()}
	body := files.Key.Seal(plain)
	return files.Decode(Snapshot, blob.Hash(body), body, nil)
}

func compressed(document []byte) []byte {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))
	return encoder.EncodeAll(document, []byte{encodingCompressed})
}

func TestDecompressionIsBounded(t *testing.T) {
	if _, err := decode(compressed(make([]byte, Snapshot.MaxSize()+1))); !errors.Is(err, blob.ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte("{}"))
	f.Add([]byte{})
	f.Add(compressed([]byte("{}")))
	f.Fuzz(func(t *testing.T, plain []byte) {
		if document, err := decode(plain); err != nil && !errors.Is(err, blob.ErrDamaged) || int64(len(document)) > Snapshot.MaxSize() {
			t.Errorf("got %d bytes, %v", len(document), err)
		}
	})
}
