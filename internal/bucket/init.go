package bucket

import (
	"context"
	"os"

	"snapbackup/pkg/repo"
	"snapbackup/pkg/store"
)

// InitFromEnv creates the repository that OpenFromEnv did not find.
func InitFromEnv(ctx context.Context) (*repo.Repository, error) {
	password, err := passwordFromEnv()
	if err != nil {
		return nil, err
	}
	s, err := store.OpenS3(ctx, store.Config{URL: os.Getenv(EnvRepository), Endpoint: os.Getenv(EnvEndpoint), CA: []byte(os.Getenv(EnvCA))})
	if err != nil {
		return nil, err
	}
	return repo.Init(ctx, s, password)
}
