package safety

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"
)

var (
	errCrashed  = errors.New("the process has crashed")
	errInjected = errors.New("the request failed")
)

type faultKind string

const (
	crash  faultKind = "crash"
	freeze faultKind = "freeze"
	fail   faultKind = "fail"
)

// fault strikes at a request that begins with prefix, after skipping some.
type fault struct {
	kind   faultKind
	prefix string
	skip   int
	// after means that the store has carried the request out.
	after    bool
	duration time.Duration
}

// process is one run of a client, as the store sees it.
type process struct {
	mu       sync.Mutex
	latency  *rand.Rand
	faults   []*fault
	crashed  bool
	thawAt   time.Time
	suffered []string
	// snapshot is the key of the snapshot that it tried to write.
	snapshot string
}

func scripted(f *fault) *process {
	return &process{latency: rand.New(rand.NewPCG(1, 1)), faults: []*fault{f}}
}

// newProcess draws up to two faults, at requests with the given prefixes.
func newProcess(random *rand.Rand, prefixes ...string) *process {
	p := &process{latency: rand.New(rand.NewPCG(random.Uint64(), 0))}
	for range random.IntN(3) {
		f := &fault{
			kind:     []faultKind{freeze, freeze, freeze, crash, fail}[random.IntN(5)],
			prefix:   prefixes[random.IntN(len(prefixes))],
			after:    random.IntN(3) == 0,
			duration: 2*time.Minute + time.Duration(random.Int64N(int64(12*time.Minute))),
		}
		f.skip = random.IntN(max(1, map[string]int{"": 30, "LIST": 8, "GET locks/": 3, "PUT index/": 2}[f.prefix]))
		p.faults = append(p.faults, f)
	}
	return p
}

// request is a hook for openHooked.
func (p *process) request(request string, send func() error) error {
	p.mu.Lock()
	var due []*fault
	for _, f := range p.faults {
		if strings.HasPrefix(request, f.prefix) {
			if f.skip--; f.skip == -1 {
				due = append(due, f)
			}
		}
	}
	if key, ok := strings.CutPrefix(request, "PUT "); ok && strings.HasPrefix(key, "snapshots/") {
		p.snapshot = key
	}
	latency := time.Duration(p.latency.Int64N(int64(time.Second)))
	p.mu.Unlock()

	if err := p.pass(request, due, false); err != nil {
		return err
	}
	// A slow refresh leaves a process that has just thawed time to act on the lock that it has lost.
	if strings.HasPrefix(request, "PUT locks/") {
		latency *= 20
	}
	time.Sleep(latency)
	result := send()
	return errors.Join(p.pass(request, due, true), result)
}

// pass applies the faults that are due at this point, and waits while the process is frozen.
func (p *process) pass(request string, due []*fault, after bool) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range due {
		if f.after != after || p.crashed {
			continue
		}
		p.suffered = append(p.suffered, fmt.Sprintf("%s at %.18s (sent: %t)", f.kind, request, after))
		switch f.kind {
		case crash:
			p.crashed = true
		case freeze:
			p.thawAt = time.Now().Add(f.duration)
		case fail:
			err = errInjected
		}
	}
	for wait := time.Until(p.thawAt); wait > 0; wait = time.Until(p.thawAt) {
		p.mu.Unlock()
		time.Sleep(wait)
		p.mu.Lock()
	}
	if p.crashed {
		return errCrashed
	}
	return err
}
