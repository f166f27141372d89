# make        builds build/bin/verbatim and build/lib/libverbatim.so; installs no package
# make demo   runs stock RDMA programs over verbatim
# make test   runs every test
# make bench  compares verbatim with UCX; BENCH='--rounds 3 send-lat' picks rounds and rows
# The last three first install the Debian or Ubuntu packages that they need and that are missing.

BUILD ?= build
JOBS ?= $(shell nproc)
MAKEFLAGS += --no-print-directory

define build
cmake -S . -B $(BUILD) --log-level=WARNING $(1) $(CMAKE_FLAGS)
cmake --build $(BUILD) --parallel $(JOBS)
endef

.PHONY: all demo test bench clean
.NOTPARALLEL:

all:
	$(call build)

demo:
	@scripts/install-packages demo
	$(call build)
	@scripts/demo $(BUILD)/bin/verbatim

test:
	@scripts/install-packages test
	$(call build,-DVERBATIM_TESTS=ON)
	cd $(BUILD) && ctest --output-on-failure --no-tests=error --parallel $(JOBS)

bench:
	@scripts/install-packages bench
	$(call build,-DVERBATIM_BENCH=ON)
	@$(BUILD)/bin/bench $(BENCH)

clean:
	rm -rf $(BUILD)
