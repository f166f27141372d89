# make        builds build/bin/verbatim and build/lib/libverbatim.so; installs no package
# make demo   runs stock RDMA programs over verbatim
# make test   runs every test
# make bench  compares verbatim with its peers in two minutes; BENCH=--full measures everything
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
ifeq ($(filter-out --full,$(BENCH)),)
	@$(BUILD)/bin/bench-scale $(if $(BENCH),,--quick)
endif

clean:
	rm -rf $(BUILD)
