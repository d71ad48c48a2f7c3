package crypt

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
)

func TestEveryBitIsAuthenticated(t *testing.T) {
	key, plain := NewKey(), []byte("more than one block of plaintext")
	sealed := key.Seal(plain)
	if bytes.Equal(sealed, key.Seal(plain)) {
		t.Error("the IV repeats")
	}
	for bit := range 8 * len(sealed) {
		changed := bytes.Clone(sealed)
		changed[bit/8] ^= 1 << (bit % 8)
		for _, wrong := range [][]byte{changed, sealed[:bit/8]} {
			if _, err := key.Open(nil, wrong); !errors.Is(err, ErrAuthentication) {
				t.Fatalf("bit %d: %v", bit, err)
			}
		}
	}
	if got, err := key.OpenInPlace(sealed); err != nil || !bytes.Equal(got, plain) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestScryptLimits(t *testing.T) {
	for params, accepted := range map[[3]int64]bool{
		{1 << 15, 8, 3}: true, {1 << 20, 8, 4}: true,
		{1 << 21, 8, 1}: false, {1 << 15, 8, 129}: false, {2, 1 << 30, 1}: false, {1 << 62, 4, 1}: false,
		{1000, 8, 1}: false, {0, 8, 1}: false, {16, -1, -1}: false,
	} {
		_, err := ParseKeyFile(fmt.Appendf(nil, `{"kdf":"scrypt","N":%d,"r":%d,"p":%d}`, params[0], params[1], params[2]))
		if accepted != (err == nil) {
			t.Errorf("%v: %v", params, err)
		}
	}
}

func FuzzKeyFile(f *testing.F) {
	f.Add([]byte(`{"kdf":"scrypt","N":2,"r":1,"p":1,"salt":"AA==","data":"AA=="}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := ParseKeyFile(data)
		if err != nil || file.N*file.R*file.P > 64 {
			return
		}
		if _, err := file.Unwrap("password"); !errors.Is(err, ErrAuthentication) {
			t.Errorf("got %v", err)
		}
	})
}
