# make run                    the benchmark
# make test                   the tests
# make test-all               every check, the long suites too; PARTS="guest loom" names some
# make install PREFIX=DIR     the command, the C libraries, mpi.h, Fortran and the compiler wrappers
# make dist                   the same as a tarball under DIST
# make compare                Swath beside other MPI libraries; ROWS, MPICC and LAUNCHER are optional

PREFIX ?= $(HOME)/.local
# `dev` builds faster.
PROFILE ?= release
DIST ?= target/dist
# Recipes read these from the environment, so that spaces and quotes in them are harmless.
export PREFIX DESTDIR PROFILE DIST PARTS ROWS MPICC LAUNCHER

BUILD_PACKAGES = build-essential cmake libclang-dev libfabric-dev libhwloc-dev libudev-dev pkg-config
RELEASE = swath-$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)-$(shell uname -m)

.PHONY: run test test-all test-packages install dist compare

run:
	@ci/install-packages $(BUILD_PACKAGES)
	cargo run --locked --release --package swath-cli -- bench

test: test-packages
	@ci/test

test-all: test-packages
	@ci/run-checks $$PARTS

test-packages:
	@ci/install-packages $(BUILD_PACKAGES) $$(cat ci/packages.txt)

install:
	@abi/package/install "$$DESTDIR$$PREFIX"

dist:
	rm -rf "$$DIST/$(RELEASE)"
	abi/package/install "$$DIST/$(RELEASE)"
	tar --create --gzip --owner=0 --group=0 --file "$$DIST/$(RELEASE).tar.gz" -C "$$DIST" $(RELEASE)
	@echo "Made $$DIST/$(RELEASE).tar.gz"

compare:
	abi/package/install target/prefix
	@[ -n "$$MPICC" ] || benches/compare/install-peers
	benches/compare/compare --prefix target/prefix --mpicc "$$MPICC" --launcher "$$LAUNCHER" "$$ROWS"
