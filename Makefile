# Each target first installs what it needs: see scripts/setup.

export PATH := $(or $(CARGO_HOME),$(HOME)/.cargo)/bin:$(PATH)
RELEASE := $(abspath $(or $(CARGO_TARGET_DIR),target))/release
MODULES := $(MAKE) --no-print-directory -C auth-module OUT=$(RELEASE)/modules ARCHIVES=$(RELEASE)

.PHONY: build run cluster test lint bench modules install-modules help
.NOTPARALLEL:

build: ## Build target/release/authbase
	@scripts/setup build
	cargo build --release --locked

run: build ## Start a store on ./data, and print a first login to try
	@scripts/run $(RELEASE)/authbase

cluster: build ## Start ZooKeeper and three members, until Ctrl-C
	@scripts/setup cluster
	cargo build --release --locked -p authbase-testbed --example cluster
	@$(RELEASE)/examples/cluster $(RELEASE)/authbase

modules: ## Build libauthbase, pam_authbase.so and the C example into target/release/modules
	@scripts/setup modules
	cargo build --release --locked -p authbase-module -p authbase-pam
	$(MODULES)

install-modules: ## Install what `make modules` built (PREFIX, PAMDIR, DESTDIR)
	$(MODULES) install

test: ## Run every test
	@scripts/setup test
	cargo test --workspace --locked

lint: ## Check formatting, and run the linters
	@scripts/setup lint
	cargo fmt --all --check
	shellcheck scripts/* .ci/run
	cppcheck --quiet --error-exitcode=1 --enable=warning,style,performance,portability \
		--std=c11 -I auth-module/include auth-module
	cargo clippy --workspace --all-targets --locked -- -D warnings

bench: build modules ## Measure authbase and its peers, into target/bench
	@scripts/setup bench
	cargo build --release --locked -p authbase-bench
	$(RELEASE)/authbase-bench login
	$(RELEASE)/authbase-bench peers
	$(RELEASE)/authbase-bench modules
	$(RELEASE)/authbase-bench backup

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' Makefile
