package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/asyncmsgr/msgr/internal/bench/chart"
	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/internal/bench/report"
)

// outputFlags say what becomes of a series.
type outputFlags struct {
	json       bool
	save, plot string
	profile    profile
	single     bool // the JSON is one result, and not a list
}

func (o *outputFlags) add(set *pflag.FlagSet) {
	set.BoolVar(&o.json, "json", false, "print one JSON object in place of the table")
	set.StringVar(&o.save, "save", "", "write that object to `FILE`, for compare")
	o.profile.add(set)
}

// present runs s, and shows whatever it measured, even if it then failed.
func (o *outputFlags) present(cmd *cobra.Command, s series) error {
	if err := o.checkPaths(); err != nil {
		return err
	}
	var results []load.Result
	s.server.profile = o.profile
	err := o.profile.during(func() (err error) {
		results, err = s.run(cmd.Context())
		return err
	})
	if len(results) == 0 {
		return err
	}
	return errors.Join(err, o.write(cmd, results))
}

// checkPaths finds a mistyped path before the time is spent, and changes no file.
func (o *outputFlags) checkPaths() error {
	if o.plot != "" {
		if err := chart.CheckPath(o.plot); err != nil {
			return fmt.Errorf("--plot %w", err)
		}
	}
	return errors.Join(checkWritable("--save", o.save), checkWritable("--plot", o.plot))
}

func checkWritable(flag, path string) error {
	if path == "" {
		return nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		defer os.Remove(path)
	} else if errors.Is(err, fs.ErrExist) {
		file, err = os.OpenFile(path, os.O_WRONLY, 0)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	return file.Close()
}

func (o *outputFlags) write(cmd *cobra.Command, results []load.Result) error {
	encoded, err := o.encode(results)
	if err != nil {
		return err
	}
	encoded = append(encoded, '\n')
	if o.json {
		_, err = cmd.OutOrStdout().Write(encoded)
	} else {
		_, err = fmt.Fprint(cmd.OutOrStdout(), report.Summary(results))
	}
	if o.save != "" {
		err = errors.Join(err, os.WriteFile(o.save, encoded, 0o666))
	}
	if o.plot != "" {
		err = errors.Join(err, chart.Sweep(o.plot, results))
	}
	return err
}

func (o *outputFlags) encode(results []load.Result) ([]byte, error) {
	if o.single {
		return json.Marshal(report.Single{Result: results[0], Header: report.NewHeader()})
	}
	return json.Marshal(report.Report{Header: report.NewHeader(), Results: results})
}
