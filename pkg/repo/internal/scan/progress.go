package scan

import (
	"fmt"
	"time"
)

const progressEvery = 2 * time.Second

// Progress reports on one step of long work, from one goroutine.
type Progress struct {
	report func(string)
	step   string
	last   time.Time
}

// Begin reports that a step has begun. report may be nil.
func Begin(report func(string), step string) *Progress {
	if report == nil {
		report = func(string) {}
	}
	report(step)
	return &Progress{report: report, step: step, last: time.Now()}
}

// Packs reports, every few seconds, how many packs are done.
func (p *Progress) Packs(done, total int) {
	if time.Since(p.last) >= progressEvery {
		p.last = time.Now()
		p.report(fmt.Sprintf("%s: %d of %d packs", p.step, done, total))
	}
}
