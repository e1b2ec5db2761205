// Package report saves, summarises and compares the results of msgr-bench. Results of
// the same [Case] are rounds of one measurement, and are shown as their median and
// range. [Compare] calls a change real only if the two ranges do not overlap.
package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/internal/version"
)

// FormatVersion rises when a key changes its meaning. Adding one does not raise it.
const FormatVersion = 1

// maxFileSize has room for some 80,000 results.
const maxFileSize = 64 << 20

// A Header says where and when results were taken.
type Header struct {
	FormatVersion int       `json:"format_version"`
	Msgr          string    `json:"msgr_version"`
	Go            string    `json:"go_version"`
	Platform      string    `json:"platform"`
	CPUs          int       `json:"cpus"`
	Time          time.Time `json:"time"`
}

// NewHeader describes this process, now.
func NewHeader() Header {
	return Header{
		FormatVersion: FormatVersion,
		Msgr:          version.String(),
		Go:            runtime.Version(),
		Platform:      runtime.GOOS + "/" + runtime.GOARCH,
		CPUs:          runtime.NumCPU(),
		Time:          time.Now().UTC().Truncate(time.Second),
	}
}

// A Report is the saved form of several runs. Each round of a workload is a Result of its own.
type Report struct {
	Header
	Results []load.Result `json:"results"`
}

// A Single is the saved form of one run.
type Single struct {
	load.Result
	Header
}

// Load reads the Report or the Single in a file.
func Load(path string) (Report, error) {
	file, err := os.Open(path)
	if err != nil {
		return Report{}, err
	}
	defer file.Close()
	r, err := read(file)
	if err != nil {
		return Report{}, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

func read(from io.Reader) (Report, error) {
	const remedy = "save one with msgr-bench --save FILE"
	text, err := io.ReadAll(io.LimitReader(from, maxFileSize+1))
	if err != nil {
		return Report{}, err
	}
	if len(text) > maxFileSize {
		return Report{}, fmt.Errorf("over %d MiB, too large for a result; %s", maxFileSize>>20, remedy)
	}
	// The version comes first, because a later format may give the other keys other types.
	var saved struct {
		FormatVersion int               `json:"format_version"`
		Results       []json.RawMessage `json:"results"`
	}
	err = json.Unmarshal(text, &saved)
	switch {
	case saved.FormatVersion > FormatVersion:
		return Report{}, fmt.Errorf("format version %d, and this msgr-bench reads up to %d; use a newer one", saved.FormatVersion, FormatVersion)
	case err != nil:
		return Report{}, fmt.Errorf("not a saved result (%w); %s", err, remedy)
	case saved.FormatVersion < 1:
		return Report{}, errors.New("not a saved result (no format_version); " + remedy)
	case saved.Results == nil:
		saved.Results = []json.RawMessage{text}
	case len(saved.Results) == 0:
		return Report{}, errors.New("holds no result")
	}
	var r Report
	if err := json.Unmarshal(text, &r.Header); err != nil {
		return Report{}, err
	}
	for i, raw := range saved.Results {
		result, err := readResult(raw)
		if err != nil {
			return Report{}, fmt.Errorf("result %d: %w", i+1, err)
		}
		r.Results = append(r.Results, result)
	}
	return r, nil
}

func readResult(text []byte) (load.Result, error) {
	var r load.Result
	if err := json.Unmarshal(text, &r); err != nil {
		return r, err
	}
	if r.Mode == "" {
		return r, errors.New("names no workload")
	}
	if min(r.OpsPerSec, r.BytesPerSec, r.P50, r.P99, r.P999, r.CPUPerOp) < 0 {
		return r, errors.New("has a negative rate or time")
	}
	return r, nil
}
