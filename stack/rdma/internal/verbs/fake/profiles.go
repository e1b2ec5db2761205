package fake

import "github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"

// Profiles returns a Config for each family of cards, with the capabilities that its
// driver reports. Quirks that package ibverbs hides are tested in that package.
func Profiles() map[string]Config {
	const bothRoCEs = verbs.RoCEv1 | verbs.RoCEv2
	return map[string]Config{
		"mlx5":    {Transports: bothRoCEs, MaxInline: 188, MaxReads: 16, MTU: 4096},
		"mlx5 IB": {Transports: verbs.InfiniBand, MaxInline: 188, MaxReads: 16, MTU: 4096, NeedsGRH: true, PKeys: []uint16{0x7fff, 0x8001}},
		"mlx4":    {Transports: verbs.RoCEv1, MaxInline: 188, MaxReads: 16},
		"bnxt_re": {Transports: bothRoCEs, MaxInline: 96, MaxReads: 16, MTU: 4096, NoWindows: true},
		"irdma":   {Transports: verbs.RoCEv2, MaxInline: 96, MaxReads: 16, NoWindows: true},
		"hns":     {Transports: bothRoCEs, MaxInline: 32, MaxReads: 16, NoWindows: true},
		"hfi1":    {Transports: verbs.InfiniBand, MaxInline: -1, MaxReads: 16, MTU: 4096, NoWindows: true, PKeys: []uint16{0x8001, 0x7fff}},
		"iWARP":   {Transports: verbs.IWARP, MaxInline: 48, MaxReads: 16, NoWindows: true},
	}
}
