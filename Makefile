# make          builds build/bin/verbatim and build/lib/libverbatim.so
# make install  copies them, the headers and the manual to $(DESTDIR)$(PREFIX)
# make demo     runs stock RDMA programs over verbatim
# make test     runs every test
# make bench    compares verbatim with its peers in two minutes; BENCH=--full measures everything
# make package  makes a .deb and a tarball in build/
# The last four first install the Debian or Ubuntu packages that they need and that are missing.

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
MAKEFLAGS += --no-print-directory

define build
cmake -S . -B $(BUILD) --log-level=WARNING $(1) $(CMAKE_FLAGS)
cmake --build $(BUILD) --parallel $(JOBS)
endef

.PHONY: all install demo test bench package clean
.NOTPARALLEL:

all:
	$(call build)

# sudo does not build again, which would leave root's files in the user's folder. Not every shell
# expands the ~ of PREFIX=~/.local.
install: $(if $(and $(SUDO_USER),$(filter 0,$(shell id -u)),$(wildcard $(BUILD)/bin/verbatim)),,all)
	cmake --install $(BUILD) --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"
	@chown --reference=$(BUILD) $(BUILD)/install_manifest.txt

demo:
	@scripts/install-packages demo
	$(call build)
	@scripts/demo $(BUILD)/bin/verbatim

test:
	@scripts/install-packages test
	$(call build,-DVERBATIM_TESTS=ON)
	cd $(BUILD) && ctest --output-on-failure --no-tests=error --parallel $(JOBS)
	@scripts/list-skips $(BUILD)

bench:
	@scripts/install-packages bench
	$(call build,-DVERBATIM_BENCH=ON)
	@$(BUILD)/bin/bench $(BENCH)
ifeq ($(filter-out --full,$(BENCH)),)
	@$(BUILD)/bin/bench-scale $(if $(BENCH),,--quick)
endif

package:
	@scripts/install-packages package
	$(call build)
	cd $(BUILD) && cpack

clean:
	rm -rf $(BUILD)
