package link

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"leaselock/internal/protocol"
)

const (
	// A read is short, so that the connection never looks idle and a dead one is noticed.
	readMs       = 1000
	readPatience = 2500 * time.Millisecond
	hurriedTicks = 13
	tick         = 100 * time.Millisecond
)

// An inbox reads one node's LOCK.INBOX for as long as anything uses it, and hands out the replies by their tags.
type inbox struct {
	lane *lane

	mutex   sync.Mutex
	reading *reading
	lastTag int
}

// A reading lasts for as long as the server knows the inbox by one id.
type reading struct {
	// id is set before opened closes.
	id     string
	opened chan struct{}
	// The cause of ended is a Failure.
	ended context.Context
	end   context.CancelCauseFunc

	tickets map[string]*Ticket
	wasUsed bool
	// answered is there while the read that is under way is hurried, and closes with its reply.
	answered chan struct{}
}

// A Ticket is one request's place in an inbox. The inbox stays open until every Ticket is returned.
type Ticket struct {
	inbox   *inbox
	reading *reading
	tag     string
	letters chan []any
}

func (in *inbox) isOpen() bool {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	return in.reading != nil
}

// join opens the inbox if need be. The tag is known before it is sent, since the inbox can answer before PENDING comes.
func (in *inbox) join(patience time.Duration) *Ticket {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	if in.reading == nil {
		in.reading = &reading{opened: make(chan struct{}), tickets: map[string]*Ticket{}}
		in.reading.ended, in.reading.end = context.WithCancelCause(context.Background())
		go in.read(in.reading, patience)
	}
	in.lastTag++
	ticket := &Ticket{inbox: in, reading: in.reading, tag: strconv.Itoa(in.lastTag), letters: make(chan []any, 1)}
	in.reading.tickets[ticket.tag], in.reading.wasUsed = ticket, true
	return ticket
}

func (in *inbox) read(own *reading, patience time.Duration) {
	for ms := 0; ; ms, patience = readMs, readPatience {
		r := &request{words: protocol.Words{"LOCK.INBOX", ms}, patience: patience}
		in.lane.carry(r)
		<-r.done
		var reply [2]any
		copy(reply[:], protocol.List(r.reply))
		switch {
		case r.failure != nil && own.id == "":
			in.close(own, r.failure.Unsent())
		case r.failure != nil:
			// Whatever has ended the read, its waiters have met a broken connection.
			in.close(own, protocol.Broken(errors.New(r.failure.Error())))
		case own.id == "":
			own.id = protocol.Text(reply[0])
			close(own.opened)
		case own.id != reply[0]:
			in.close(own, protocol.Broken(errors.New("the server has closed the inbox")))
		}
		if !in.deliver(own, protocol.List(reply[1])) {
			return
		}
	}
}

// deliver says whether to read on.
func (in *inbox) deliver(own *reading, letters []any) bool {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	if in.reading != own {
		return false
	}
	if own.answered != nil {
		close(own.answered)
		own.answered = nil
	}
	for _, item := range letters {
		letter := protocol.List(item)
		if ticket := own.tickets[protocol.Text(letter[0])]; ticket != nil && len(ticket.letters) == 0 {
			ticket.letters <- letter
		}
	}
	isNeeded := len(own.tickets) > 0
	if !isNeeded && !own.wasUsed {
		in.reading = nil
		own.end(protocol.Broken(errors.New("the inbox is not in use")))
	}
	own.wasUsed = isNeeded
	return in.reading != nil
}

// hurry is for a pending renewal that could not afford to wait until a dead connection is noticed as usual.
func (in *inbox) hurry(own *reading, patience time.Duration) {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	if patience < readPatience && own.answered == nil {
		own.answered = make(chan struct{})
		go in.watch(own, own.answered)
	}
}

// watch counts turns of a timer, so that a pause of this process is not taken for a dead server.
func (in *inbox) watch(own *reading, answered <-chan struct{}) {
	for range hurriedTicks {
		select {
		case <-time.After(tick):
		case <-answered:
			return
		case <-own.ended.Done():
			return
		}
	}
	in.lane.onSilence()
	in.close(own, protocol.Broken(errors.New("the server did not answer in time")))
}

// close ends that reading; or with nil, whichever there is.
func (in *inbox) close(own *reading, why *protocol.Failure) {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	if own != nil && own != in.reading {
		return
	}
	in.lane.retire(true)
	if in.reading != nil {
		in.reading.end(why)
		in.reading = nil
	}
}

func (t *Ticket) failure() *protocol.Failure {
	return context.Cause(t.reading.ended).(*protocol.Failure)
}

// Return gives the place up. It does nothing on nil.
func (t *Ticket) Return() {
	if t != nil {
		t.inbox.mutex.Lock()
		defer t.inbox.mutex.Unlock()
		delete(t.reading.tickets, t.tag)
	}
}

// CloseInbox ends the keep-alive of every hold that is bound to it. It does nothing on nil.
func (t *Ticket) CloseInbox() {
	if t != nil {
		t.inbox.close(t.reading, protocol.Broken(errors.New("the inbox was closed, to let a hold lapse")))
	}
}

// OnClose runs f when the inbox closes, unless the result is called first.
func (t *Ticket) OnClose(f func()) (stop func() bool) { return context.AfterFunc(t.reading.ended, f) }
