package config

import (
	"fmt"
	"log/slog"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/config/internal/conffile"
	"github.com/asyncmsgr/msgr/messenger"
)

// warnOfService logs where a service does less than its options seem to ask.
// None of it is an error, since a cluster's file serves many programs.
func (c *Config) warnOfService(log *slog.Logger, keyring *cephx.Keyring) {
	s := c.settings
	if keyring != nil && len(keyring.Entities()) == 0 {
		log.Warn("the keyring has no keys, so nobody can log in", "keyring", s.keyring, "advice", "add one with `msgrctl keygen`")
	}
	if addr, err := netip.ParseAddrPort(s.listenAddr()); err == nil && !addr.Addr().IsUnspecified() &&
		(addr.Addr().Is4() && !s.bindIPv4 || addr.Addr().Is6() && !s.bindIPv6) {
		log.Warn("ms_bind_ipv4 and ms_bind_ipv6 do not apply to an IP address that is given in full", "listener", s.listenAddr())
	}
	if !s.usesTLS() && (keyring == nil || slices.Contains(s.messenger.Security.ListenAuth, messenger.AuthNone)) {
		if why, advice := c.whyOpen(keyring != nil); why != "" {
			log.Warn("a listener of this service admits anyone, without cephx: "+why, "advice", advice)
		}
	}
}

// whyOpen explains why a listener has no authentication although the configuration
// suggests that it should. It returns "" if that looks intended.
func (c *Config) whyOpen(hasKeyring bool) (why, advice string) {
	const choose = "set auth_service_required to cephx, or to none if that is meant"
	s := c.settings
	if !hasKeyring && slices.Contains(s.messenger.Security.ListenAuth, messenger.AuthCephx) {
		return fmt.Sprintf("no keyring is at %q", s.keyring), "set keyring, or make one with `msgrctl keygen`"
	}
	if c.isGiven("auth_service_required") {
		return "", ""
	}
	if slices.ContainsFunc([]string{c.file["fsid"].text, c.file["mon_host"].text, c.file["auth_cluster_required"].text, monAddrs(c.entries)}, isSet) {
		return "this is a Ceph cluster's file, which leaves cephx to Ceph's default, and ours is none", choose
	}
	for _, e := range c.entries {
		if c.scope.rank(e.Section) == notOurs && asksForAuth(optionName(e.Key), e) {
			return fmt.Sprintf("%s is set only for %.80q, and we are %s", optionName(e.Key), e.Section, c.name), "move it, give the right --name, or " + choose
		}
	}
	return "", ""
}

func isSet(text string) bool { return text != "" }

func (c *Config) isGiven(option string) bool {
	return slices.ContainsFunc([]layer{c.program, c.file, c.env, c.set}, func(l layer) bool { return l[option].text != "" })
}

// keyLike also matches a cephx key that was cut short.
var keyLike = regexp.MustCompile(`^A[Qg][A-Za-z0-9+/]{14}`)

// asksForAuth reports whether an entry would turn authentication on, if it took effect.
func asksForAuth(name string, e conffile.Entry) bool {
	switch text := strings.ToLower(e.Value); {
	case text == "":
		return false
	case strings.HasPrefix(name, "auth_"):
		return strings.Contains(text, string(messenger.AuthCephx))
	case name == "key":
		return keyLike.MatchString(e.Value)
	case name == "keyfile":
		return e.Line > 0 // outside a ceph.conf, most are for another program's TLS
	}
	return name == "keyring" || strings.HasPrefix(name, "ms_tls_")
}

// Ignored lists the keys in the file that have no effect, each with its position, as
// in "ceph.conf:3: osd_pool_default_size". Keys in other entities' sections are not
// listed.
func (c *Config) Ignored() (keys []string) {
	for _, e := range c.entries {
		name, where := optionName(e.Key), place(c.path, e)
		applies := c.scope.rank(e.Section) != notOurs
		_, taken := c.file[name]
		switch {
		case e.Branch || !applies && isEntitySection(e.Section):
		case !applies:
			keys = append(keys, fmt.Sprintf("%s: %s, in the section %.80q, which applies to nobody", where, name, e.Section))
		case taken && c.names.has(name) || name == overriddenBy("ms_type") || name == overriddenBy("auth_client_required"):
		case strings.HasPrefix(name, "ms_"):
			keys = append(keys, fmt.Sprintf("%s: %v", where, c.names.unknown(name)))
		default:
			keys = append(keys, where+": "+name)
		}
	}
	return keys
}
