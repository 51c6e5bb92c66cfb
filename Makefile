# Everything is built and tested in a Debian 13 root, so the versions on this machine do not matter.

GOALS := demo test test-all check lint fuzz races image deb wheel lab dataplane bench bench-grout
.PHONY: help toolchain clean $(GOALS)
.DELETE_ON_ERROR:
MAKEFLAGS += --no-print-directory

help:
	@echo 'make demo       boot the image in the lab and show traffic crossing it'
	@echo 'make test       linters, types and all levels of test'
	@echo 'make test-all   the same, and the slow tests; after an interruption it goes on'
	@echo 'make check      the part of make test which needs no guests'
	@echo 'make lint       linters and types alone'
	@echo 'make fuzz       random scenarios and each fuzzer, for ten minutes or FUZZ_SECONDS each'
	@echo 'make races      the tests with two workers, under ThreadSanitizer'
	@echo 'make image      build/appliance.raw, its other forms and an upgrade bundle'
	@echo 'make deb        Debian packages, in build/deb'
	@echo 'make wheel      a wheel for pip, in build/wheel'
	@echo 'make lab        the image and the guests that tests/lab/lab starts'
	@echo 'make dataplane  the dataplane, plain and with sanitizers'
	@echo 'make bench      the speed table, also in build/bench.json'
	@echo 'make bench-grout  the dataplane'\''s part of it, with the router grout as a rival'
	@echo 'make toolchain  the Debian 13 root in which the rest runs'
	@echo 'make clean      remove what was built, but keep the downloaded roots'

ifndef IN_TOOLCHAIN

toolchain:
	@toolchain/create

$(GOALS) clean: toolchain
	@toolchain/enter make $@

else

BASE := build/image/base
C_FILES = $(shell find dataplane tests/dataplane tests/support tests/bench tests/fuzz -name '*.[ch]')
TIDIED = $(addprefix build/tidied/,$(filter dataplane/%.c,$(C_FILES)))
PYTHON_SCRIPTS = $(shell grep -rlE '^.!/usr/bin/.*python3' image package tests/lab/guest)
DATAPLANE := build/dataplane/appliance-dataplane
OUR_FILES := $(shell find appliance/ package/ -name __pycache__ -prune -o -print)
IMAGE_FILES := $(shell find image/)
# Each builder has its own signing keys. They are outside build/, so that cleaning does not delete them.
KEYS := keys
FORMS := $(addprefix appliance.,raw qcow2 iso vmlinuz initrd raucb cdx.json)

demo: lab
	python3 -m tests.lab.demo

# The test runner builds the target "for-GOAL", and then runs its stages in parallel.
check test test-all:
	@python3 -m tests.runner $@

.PHONY: for-check for-test for-test-all
for-check: dataplane fuzzers
for-test: for-check lab image deb build/lab/debian-for-deb.img
for-test-all: for-test wheel build/dataplane-races/appliance-dataplane build/lab/debian-with-pip.img \
	build/lab/released-a6a7f3e.raw

FUZZ_SECONDS := 600
fuzz: fuzzers $(DATAPLANE)
	FUZZ_SECONDS=$(FUZZ_SECONDS) python3 -m pytest tests/stack/test_scenarios.py
	FUZZ_SECONDS=$(FUZZ_SECONDS) python3 -m pytest -s tests/fuzz
	end=$$(($$(date +%s) + $(FUZZ_SECONDS))); while [ "$$(date +%s)" -lt $$end ]; do \
		FUZZ_SECONDS=$(FUZZ_SECONDS) python3 -m pytest -q -m hypothesis tests/unit || exit; \
	done

races: build/dataplane-races/appliance-dataplane
	SANITIZER=thread python3 -m pytest tests/dataplane

lint: build/dataplane/build.ninja
	ruff check . $(PYTHON_SCRIPTS)
	ruff format --check . $(PYTHON_SCRIPTS)
	mypy --strict --cache-dir build/mypy appliance ansible-collection/plugins
	@echo clang-format && clang-format --dry-run -Werror $(C_FILES)
	@echo clang-tidy && $(MAKE) -s -j"$$(nproc)" $(TIDIED)

# clang-tidy takes seconds for each file, so it checks only the files that have changed since they last passed.
build/tidied/%: % $(filter dataplane/%.h,$(C_FILES)) .clang-tidy dataplane/meson.build
	clang-tidy --quiet --warnings-as-errors='*' --extra-arg=-fno-caret-diagnostics -p build/dataplane $<
	mkdir -p $(@D) && touch $@

bench: $(DATAPLANE)
	python3 -m tests.bench
	python3 -m tests.bench.control
	python3 -m tests.bench.sessions

bench-grout: $(DATAPLANE) build/grout/opt/libgrout_device.so
	python3 -m tests.bench --grout

build/grout/opt/libgrout_device.so: tests/bench/build-grout $(wildcard tests/bench/devices/*)
	tests/bench/build-grout build/grout

clean:
	rm -rf $(filter-out build/toolchain build/grout build/image $(BASE) $(BASE).built,$(wildcard build/* build/image/*))

# These targets build the dataplane. Only Ninja knows what is out of date, so make always runs it.

dataplane: $(DATAPLANE) build/dataplane-sanitized/appliance-dataplane

build/dataplane/build.ninja:
	meson setup $(@D) dataplane

build/dataplane-sanitized/build.ninja:
	meson setup $(@D) dataplane -Db_sanitize=address,undefined -Db_lundef=false

build/dataplane-races/build.ninja:
	meson setup $(@D) dataplane -Db_sanitize=thread -Db_lundef=false -Db_lto=false -Doptimization=1

build/dataplane-fuzzed/build.ninja:
	CC=clang meson setup $(@D) dataplane -Dfuzz=true -Db_sanitize=address,undefined -Db_lundef=false -Db_lto=false \
		-Doptimization=1

.PHONY: fuzzers
fuzzers: build/dataplane-fuzzed/build.ninja
	ninja -C $(<D) $(addprefix fuzz-,tcp_options resolution unfinished packets control)

build/%/appliance-dataplane: build/%/build.ninja FORCE
	ninja -C $(@D)

FORCE:

# These targets build the image.

image: build/SHA256SUMS

build/SHA256SUMS: $(addprefix build/,$(FORMS))
	cd build && sha256sum $(FORMS) >SHA256SUMS

$(KEYS)/signing.pem:
	image/build-keys $(KEYS)

build/image/base.built: image/packages image/build-base
	image/build-base $(BASE)
	@touch $@

build/appliance.raw: build/image/base.built $(DATAPLANE) $(KEYS)/signing.pem $(OUR_FILES) $(IMAGE_FILES)
	image/build $(BASE) $(DATAPLANE) $(KEYS)/signing.pem $@

build/appliance.qcow2: build/appliance.raw
	qemu-img convert -f raw -O qcow2 $< $@
	qemu-img resize -q $@ 8G

build/appliance.iso: build/appliance.raw
	image/build-iso build/image/work $@

build/appliance.vmlinuz: build/appliance.raw
	cp build/image/work/root/boot/vmlinuz $@

build/appliance.initrd: build/appliance.raw
	image/build-netboot build/image/work $@

build/appliance.raucb: build/appliance.raw
	image/build-bundle build/image/work/root.squashfs $(KEYS) $@

build/appliance.cdx.json: build/appliance.raw
	image/build-sbom $(BASE) build/image/work/root >$@

# These targets build the Debian packages and the wheel, which install the gateway without the image.

deb: $(DATAPLANE)
	package/build-deb $(DATAPLANE) build/deb

wheel: build/wheel.built
	@ls build/wheel/*.whl

build/wheel.built: $(DATAPLANE) $(OUR_FILES) pyproject.toml setup.py README.md
	rm -rf build/wheel build/setuptools
	pip wheel --quiet --no-deps --no-build-isolation --wheel-dir build/wheel .
	@touch $@

# These targets build the lab. Its guests are made from the image's base, so the gateway and the hosts can use the same
# kernel and the same labib module.

lab: build/appliance.raw lab-guests

.PHONY: lab-guests
lab-guests: build/lab/hosts.img build/lab/labib.ko

build/lab/hosts.img: build/image/base.built $(addprefix tests/lab/,build-hosts hosts-packages hosts-init)
	tests/lab/build-hosts $(BASE) $(@D)

build/lab/secure-variables.fd: tests/lab/build-secure-boot
	tests/lab/build-secure-boot $(@D)

build/lab/labib.ko: build/image/base.built build/lab/secure-variables.fd tests/lab/build-module $(wildcard tests/lab/hca/*)
	tests/lab/build-module $(BASE) $@

build/lab/released-%.raw: build/image/base.built $(KEYS)/signing.pem tests/lab/build-released
	mkdir -p $(@D)
	tests/lab/build-released $* $(BASE) $(KEYS) $@

build/lab/debian-initrd.img: build/image/base.built tests/lab/debian-init
	image/build-initrd $(BASE) $@ tests/lab/debian-init

DEBIAN := build/lab/debian-initrd.img tests/lab/build-debian tests/lab/debian-packages

build/lab/debian-for-deb.img: $(DEBIAN) package/debian/control dataplane/meson.build
	tests/lab/build-debian $(BASE) deb $@

build/lab/debian-with-pip.img: $(DEBIAN) $(DATAPLANE) $(OUR_FILES) pyproject.toml setup.py
	tests/lab/build-debian $(BASE) pip $@

endif
