# The usual tasks. docs/contributing.md says what each needs.

MODULES := . examples bench
LAB := $(CURDIR)/scripts/rdma-lab
LINT := bin/golangci-lint
LINT_VERSION := v2.15.0
FUZZTIME := 10s
SOAK_TIME ?= 1h
SOAK_SEED ?= 0
# The two skipped sweeps take minutes when goroutines stall.
STRESS := -short -count=5 -skip 'TestCutAtEveryByte|AtEveryByteOfAReconnect' ./messenger ./stack/... ./internal/bench/load

each = set -e; for module in $(MODULES); do (cd $$module && $(1)); done

.PHONY: build test long race one-core steps lab cards vet lint cross fuzz stress simulate differential mesh soak ceph-latest generate bench release install-check

build: ## the two programs, in bin/
	go build -o bin/ ./cmd/...

test: ## every module's tests
	$(call each,go test ./...)

long: ## a million messages through socket failures, and msgr-bench with no arguments
	go test -count=1 ./internal/test/e2e -run 'ManyMessages|BareCommand' -long

race:
	$(call each,go test -race -short ./...)

one-core: ## the data path where nothing may spin
	GOMAXPROCS=1 go test -count=1 -short ./messenger/... ./stack/...

steps: ## the instructions, atomics, locks and clock reads of a round trip
	go test -count=1 ./internal/test/cost -run TestSteps -steps

lab: ## on Soft-RoCE, one boot for each package that has such tests; LAB_SKIP leaves some out
	$(call each,packages=$$(git grep -l '^func TestLab' -- '*_test.go' ':!examples/' ':!bench/' | xargs -r dirname | sort -u | sed 's|^|./|'); \
		[ -z "$$packages" ] || LAB_TIMEOUT=900 go test -count=1 -p 2 -timeout 15m -exec "$(LAB)" -run '^TestLab' -skip '$(LAB_SKIP)' $$packages)

cards: ## the whole suite on every model of a card, and on software iWARP in the lab
	go test -count=1 -run 'EachProfile|EachCardsHabits' ./stack/rdma -every-card
	LAB_SIW=1 go test -count=1 -p 1 -timeout 15m -exec "$(LAB)" -run '^TestLab(WholeSuiteOnSoftIWARP|Doctor)' ./stack/rdma ./cmd/msgrctl

vet:
	$(call each,go vet ./... && go mod tidy -diff)

lint: $(LINT)
	$(call each,$(CURDIR)/$(LINT) run ./...)

$(LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

cross: ## the builds without cgo
	CGO_ENABLED=0 GOARCH=arm64 go build ./...
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go build ./...

fuzz: ## every fuzz target for FUZZTIME
	git grep -o '^func Fuzz[[:alnum:]]*' -- '*_test.go' | while IFS=': ' read -r file _ target; do \
		(cd $$(dirname $$file) && go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME)) || exit; \
	done

stress: ## go test STRESS, with goroutines that stall at random
	overlay=$$(scripts/stall-overlay bin/stall) && go test -overlay "$$overlay" -timeout 30m $(STRESS)

simulate: ## the simulations at length, in two halves side by side
	printf '%s\n' 1 50001 | GOMAXPROCS=2 xargs -P 2 -n 1 go test ./messenger -run Simulation -timeout 2h -seeds 50000 -seed
	printf '%s\n' 1 2501 | GOMAXPROCS=2 xargs -P 2 -n 1 go test ./stack/rails -run Simulation -timeout 2h -seeds 2500 -seed

differential: ## package rpc against gRPC-Go, at length
	printf '%s\n' 1 10001 | xargs -P 2 -n 1 go test ./rpc -run SameAsGRPC -timeout 1h -seeds 10000 -seed

mesh: ## msgr-bench mesh on 16 network namespaces, one lossy and one with a wrong MTU; plots bin/mesh.svg
	mkdir -p bin
	MSGR_TEST_STRICT=1 go test -count=1 -v ./internal/test/e2e -run '^TestMeshNamesALossyHostAndAWrongMTU$$' -mesh-hosts 16 -mesh-plot $(CURDIR)/bin/mesh.svg

soak: ## an rpc chain under faults for SOAK_TIME, with every call checked; SOAK_SEED repeats a run's choices
	MSGR_TEST_STRICT=1 go test -count=1 -v -timeout 0 ./internal/test/soak -run '^TestSoak$$' -soak $(SOAK_TIME) -seed $(SOAK_SEED)

ceph-latest: ## both roles against the newest Ceph that Debian has
	MSGR_TEST_STRICT=1 scripts/ceph-latest bin/ceph-latest \
		go test -count=1 ./internal/test/interop ./cmd/msgrctl ./cephx ./messenger/internal/handshake

generate: ## the reference pages, and the promised names in api/
	go test ./config -run TestGeneratedDocs -update
	go test ./internal/test/audit -run 'Kept$$' -record

bench: ## msgr beside other transports, and against its goals
	cd bench && go run .

release: ## archives and checksums in dist/
	scripts/release

install-check: ## go install and the archive, run without privileges
	scripts/install-check
