// Package bucket opens and locks the repository the same way for the plugin and for the pods.
package bucket

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"snapbackup/pkg/api"
	"snapbackup/pkg/repo"
	"snapbackup/pkg/store"
)

// The variables that say where the repository is. AWS's usual ones supply the rest.
const (
	EnvRepository   = "SNAPBACKUP_REPOSITORY"
	EnvPassword     = "SNAPBACKUP_PASSWORD"
	EnvPasswordFile = "SNAPBACKUP_PASSWORD_FILE"
	EnvEndpoint     = "SNAPBACKUP_S3_ENDPOINT"
	// EnvCA holds PEM text, not a path.
	EnvCA = "SNAPBACKUP_S3_CA"
)

// lockWait outlasts the expiry of any dead holder's lock, and all but the longest prunes.
const lockWait = time.Hour

// OpenFromEnv opens the repository that the environment names.
func OpenFromEnv(ctx context.Context) (*repo.Repository, error) {
	config := store.Config{URL: os.Getenv(EnvRepository), Endpoint: os.Getenv(EnvEndpoint), CA: []byte(os.Getenv(EnvCA))}
	if config.URL == "" {
		return nil, api.Problemf("set it to s3://BUCKET/PREFIX", "%s is not set", EnvRepository)
	}
	password, err := passwordFromEnv()
	if err != nil {
		return nil, err
	}
	s, err := store.OpenS3(ctx, config)
	if err != nil {
		return nil, err
	}
	return repo.Open(ctx, s, password)
}

func passwordFromEnv() (string, error) {
	if file := os.Getenv(EnvPasswordFile); file != "" {
		return ReadPasswordFile(file)
	}
	if password := os.Getenv(EnvPassword); password != "" {
		return password, nil
	}
	return "", api.Problemf("set "+EnvPassword+" or "+EnvPasswordFile, "the repository's password is not set")
}

// LockShared takes a shared lock. While a prune is in the way it waits, and tells status, which may be nil.
func LockShared(ctx context.Context, r *repo.Repository, status func(string)) (*repo.Lock, error) {
	return r.Lock(ctx, repo.LockOptions{Wait: lockWait, OnWait: func(holder string) {
		if status != nil {
			status("waiting for the lock of " + holder)
		}
	}})
}

// LockForReading is LockShared for one who only reads, and so can do no harm: if the store refuses the lock,
// because the credentials are read-only or the bucket is full, it warns and goes on without.
// The context that it returns ends if the lock is lost.
func LockForReading(ctx context.Context, r *repo.Repository, status, warn func(string)) (_ context.Context, release func(), err error) {
	lock, err := LockShared(ctx, r, status)
	if err == nil {
		return lock.Context(), lock.Release, nil
	}
	if ctx.Err() != nil || errors.Is(err, repo.ErrLocked) {
		return nil, nil, err
	}
	if warn != nil {
		reason := err.Error()
		if errors.Is(err, store.ErrDenied) {
			reason = "the credentials may not write one"
		}
		warn(fmt.Sprintf("reading without a lock, so a prune at the same time could make this fail: %s", reason))
	}
	return ctx, func() {}, nil
}
