package api

import "time"

// EventType says which fields of an Event are set.
type EventType string

const (
	// EventVolume carries a volume's cumulative state. Its last one has a Phase other than Running.
	EventVolume EventType = "volume"
	// EventStatus carries in Text what the whole run is doing or waits on. Empty Text clears it.
	EventStatus EventType = "status"
	// EventResult carries the Record, and is the coordinator's last event.
	EventResult EventType = "result"
)

// MaxEventSize bounds one line of a log. A record of 10,000 volumes is a third of it.
const MaxEventSize = 32 << 20

// Event is one JSON line of a coordinator's or a mover's log. Figures are cumulative, so any line may be lost.
type Event struct {
	Type EventType `json:"type"`
	Time time.Time `json:"time"`
	Text string    `json:"text,omitempty"`
	*Volume
	Record *Record `json:"record,omitempty"`
}
