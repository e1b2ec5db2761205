package setup

import (
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func TestDeadPathsAreFewAndForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dead deadPaths
		cause := errors.New("no answer")
		dead.remember(pathKey{}, cause)
		time.Sleep(deadFor - time.Second)
		for i := range maxDeadPaths + 10 {
			dead.remember(pathKey{to: strconv.Itoa(i)}, cause)
		}
		if err := dead.recall(pathKey{}); !errors.Is(err, cause) || len(dead.paths) != maxDeadPaths {
			t.Errorf("got %v among %d paths, want the cause among %d", err, len(dead.paths), maxDeadPaths)
		}
		time.Sleep(time.Second)
		if err := dead.recall(pathKey{}); err != nil {
			t.Errorf("got %v, want the path tried again", err)
		}
	})
}
