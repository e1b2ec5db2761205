package peer

import (
	"errors"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// In NATS's favour, the responder is attached inside the broker's process, so a
// request crosses TCP once each way, as with the others.

const natsSubject = "bench"

func serveNATS(shape Shape) (string, error) {
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, MaxPayload: maxPayload, NoLog: true, NoSigs: true,
	})
	if err != nil {
		return "", err
	}
	s.Start()
	if !s.ReadyForConnections(30 * time.Second) {
		return "", errors.New("the NATS server did not start")
	}
	conn, err := nats.Connect(s.ClientURL(), nats.InProcessServer(s))
	if err != nil {
		return "", err
	}
	reply := payload(shape.Reply)
	if _, err := conn.Subscribe(natsSubject, func(m *nats.Msg) { _ = m.Respond(reply) }); err != nil {
		return "", err
	}
	return s.Addr().String(), conn.Flush()
}

func driveNATS(addr string, l *loop) error {
	conn, err := nats.Connect("nats://"+addr, nats.NoReconnect())
	if err != nil {
		return err
	}
	defer conn.Close()
	request := payload(l.Size)
	return l.callers(func() (int, error) {
		m, err := conn.Request(natsSubject, request, 10*time.Second)
		if err != nil {
			return 0, err
		}
		return len(m.Data), nil
	})
}
