// Package roots provides the image's CA certificates. They are Mozilla's, at the version in go.mod,
// so that nothing which only the build machine trusts gets into the image.
package roots

import (
	"encoding/pem"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// PEM returns the certificates as one file. It leaves out roots that are trusted only under a
// constraint, which the format cannot express.
func PEM() []byte {
	var file []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			file = append(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return file
}
