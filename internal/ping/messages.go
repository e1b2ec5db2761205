package ping

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

const (
	smallSize = 64

	// mostMessages of one size are timed, whatever the Plan's Duration.
	mostMessages = 10_000

	// answerPatience is how long a peer that has a ping gets to answer it. By then the
	// messenger has sent a keepalive, which every listener answers.
	answerPatience = time.Second
	lookInterval   = 50 * time.Millisecond
)

var errUnanswered = errors.New("the peer is alive, but its program does not answer pings")

func (p *probe) sendSmall(ctx context.Context) bool {
	trips, err := p.roundTrips(ctx, smallSize, p.plan.Duration/4)
	if err != nil {
		return p.noteNoAnswer(StepSmall, smallSize, err)
	}
	slices.Sort(trips)
	p.MinRTT = float64(trips[0]) / float64(time.Microsecond)
	return p.note(StepSmall, OK, "%d of %d B, round trips from %v to %v, median %v",
		len(trips), smallSize, rounded(trips[0]), rounded(trips[len(trips)-1]), rounded(trips[len(trips)/2]))
}

func (p *probe) sendLarge(ctx context.Context) bool {
	before, start, size := p.conn.Dump().Socket.TCP, time.Now(), p.plan.Size
	trips, err := p.roundTrips(ctx, size, p.plan.Duration)
	// A program may allow only smaller messages, and that is no fault of the way to it.
	for errors.Is(err, messenger.ErrTooLarge) && !p.plan.MustAnswer && size > smallSize && p.conn.Err() == nil {
		size /= 2
		trips, err = p.roundTrips(ctx, size, p.plan.Duration)
	}
	if err != nil {
		return p.noteNoAnswer(StepLarge, size, err)
	}
	p.BytesPerSec = float64(len(trips)*size) / time.Since(start).Seconds()
	detail := fmt.Sprintf("%d of %s, %s/s", len(trips), humanize.IBytes(uint64(size)), humanize.Bytes(uint64(p.BytesPerSec)))
	if after := p.conn.Dump().Socket.TCP; before != nil && after != nil {
		p.Resent = resentPercent(before, after)
		detail += fmt.Sprintf(", %.1f%% of TCP segments resent", p.Resent)
	}
	return p.note(StepLarge, OK, "%s", detail)
}

func (p *probe) noteNoAnswer(step string, size int, err error) bool {
	outcome := Failed
	if errors.Is(err, errUnanswered) {
		outcome = Unanswered
	}
	return p.note(step, outcome, "a message of %s: %v", humanize.IBytes(uint64(size)), err) && p.conn.Err() == nil
}

// roundTrips sends messages one at a time, for d and the Plan's Count.
func (p *probe) roundTrips(ctx context.Context, size int, d time.Duration) (trips []time.Duration, err error) {
	payload := p.conn.Alloc(size)
	defer payload.Release()
	clear(payload.Bytes()) // pooled memory may hold other peers' messages
	for start := time.Now(); len(trips) < p.plan.Count || len(trips) < mostMessages && time.Since(start) < d; {
		trip, err := p.roundTrip(ctx, payload)
		if err != nil {
			return nil, err
		}
		trips = append(trips, trip)
	}
	return trips, nil
}

// roundTrip uses Send and not Call, because a Ceph monitor's answer has no TID.
func (p *probe) roundTrip(ctx context.Context, payload stack.Buffer) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, p.plan.Timeout)
	defer cancel()
	look := time.NewTicker(lookInterval)
	defer look.Stop()
	maySkip := !p.plan.MustAnswer && !p.answered
	before := p.conn.Dump()

	p.sent++
	start := time.Now()
	err := p.conn.Send(ctx, &messenger.Message{Type: typeFor(p.conn.Peer()), TID: p.sent, Data: stack.Buffers{payload}})
	for err == nil {
		select {
		case tid := <-p.answers:
			if tid == p.sent || tid == 0 {
				p.answered = true
				return time.Since(start), nil
			}
		case <-look.C:
			if waited := time.Since(start); maySkip && waited >= answerPatience && taken(p.conn.Dump(), waited) {
				return 0, errUnanswered
			}
		case <-p.conn.Context().Done():
			err = p.conn.Err()
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	switch {
	case maySkip && errors.Is(err, messenger.ErrPeerClosed):
		return 0, fmt.Errorf("%w, and closed the connection", errUnanswered)
	case errors.Is(err, context.DeadlineExceeded):
		return 0, fmt.Errorf("no answer in %v: %s", p.plan.Timeout, whyStuck(before, p.conn.Dump(), payload.Len()))
	}
	return 0, err
}
