package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"
)

// timing bounds how long an operation keeps trying.
type timing struct {
	// Until the store has answered once, a failure most likely means a wrong setting.
	firstPatience, firstStall time.Duration
	// patience is how long an operation may keep failing; stall, how long no byte may move.
	patience, stall    time.Duration
	minPause, maxPause time.Duration
}

var defaultTiming = timing{
	firstPatience: 3 * time.Second,
	firstStall:    10 * time.Second,
	patience:      2 * time.Minute, // outlasts a restart or a failover of the store
	stall:         20 * time.Second,
	minPause:      50 * time.Millisecond,
	maxPause:      5 * time.Second,
}

var (
	errStalled   = errors.New("the connection stalled")
	errNoListing = errors.New("the answer is not an S3 listing")
	// errAdapted asks for another attempt at once, now that a setting suits the store.
	errAdapted = errors.New("request adapted to the store")
)

// final marks an error that no retry can mend.
type final struct{ error }

// attempt is one try at an operation. It is cancelled when no byte moves for its stall time.
type attempt struct {
	number   int
	stall    time.Duration
	watchdog *time.Timer
	// advanced is set by an attempt whose work the next one keeps.
	advanced bool
}

func (a *attempt) watch(r io.Reader) watchedReader { return watchedReader{r, a} }

type watchedReader struct {
	source  io.Reader
	attempt *attempt
}

func (r watchedReader) Read(p []byte) (int, error) {
	n, err := r.source.Read(p)
	if n > 0 {
		r.attempt.watchdog.Reset(r.attempt.stall)
	}
	return n, err
}

// watchedSeeker is a watchedReader whose source can seek, as the SDK wants of a request's body.
type watchedSeeker struct{ watchedReader }

func (r watchedSeeker) Seek(offset int64, whence int) (int64, error) {
	return r.source.(io.Seeker).Seek(offset, whence)
}

type operation func(context.Context, *attempt) error

// retry runs op until it succeeds, fails for good, or has been failing for too long.
func (s *s3Store) retry(ctx context.Context, verb, key string, op operation) error {
	began := time.Now()
	var failingSince time.Time
	pause, stall := s.timing.minPause, s.timing.stall
	for number := 1; ; number++ {
		try := &attempt{number: number, stall: stall}
		err := s.try(ctx, try, op)
		switch {
		case err == nil:
			s.reached.Store(true)
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("%s %s: %w", verb, key, context.Cause(ctx))
		case errors.Is(err, errAdapted):
			continue
		case errors.Is(err, errStalled):
			stall *= 2 // a slow link can hide its progress in socket buffers
		}
		mayPass, err := s.diagnose(err, number)
		if !mayPass {
			return fmt.Errorf("%s %s: %w", verb, key, err)
		}
		if failingSince.IsZero() || try.advanced {
			failingSince, pause = time.Now(), s.timing.minPause
		}
		if time.Since(failingSince) > s.timing.patience || !s.reached.Load() && time.Since(began) > s.timing.firstPatience {
			return fmt.Errorf("%s %s: gave up after %s: %w", verb, key, time.Since(began).Round(time.Second), err)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s %s: %w (after: %w)", verb, key, context.Cause(ctx), err)
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
		pause = min(2*pause, s.timing.maxPause)
	}
}

// credentialsTimeout leaves time for a credential process that asks the user.
const credentialsTimeout = time.Minute

func (s *s3Store) try(ctx context.Context, try *attempt, op operation) error {
	// Credentials are cached. Fetching them first keeps their failures apart from the store's.
	keysCtx, done := context.WithTimeout(ctx, credentialsTimeout)
	_, err := s.credentials.Retrieve(keysCtx)
	done()
	if err != nil {
		return credentialsError{err}
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	limit := try.stall
	if !s.reached.Load() {
		limit = s.timing.firstStall
	}
	try.watchdog = time.AfterFunc(limit, func() { cancel(errStalled) })
	defer try.watchdog.Stop()
	err = op(ctx, try)
	if err != nil && errors.Is(context.Cause(ctx), errStalled) {
		return errStalled
	}
	return err
}
