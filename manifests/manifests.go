// Package manifests holds the roles that init applies.
package manifests

import (
	"embed"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

//go:embed *.yaml
var files embed.FS

// Rules returns the rules of the role in the named file.
func Rules(file string) ([]rbacv1.PolicyRule, error) {
	text, err := files.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var role rbacv1.Role
	if err := yaml.UnmarshalStrict(text, &role); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return role.Rules, nil
}
