PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := $(CURDIR)/.venv/bin
# The lab needs root. Without sudo its tiers are skipped, and say why.
AS_ROOT = scripts/as-root env PATH="$(BIN):$$PATH:/usr/sbin:/sbin" CI="$$CI" PYTHONDONTWRITEBYTECODE=1

# A worker more than two cores, since the one with the kubeadm clusters mostly waits.
PYTEST = pytest -p no:cacheprovider -n 3 --dist loadgroup --no-loadscope-reorder --durations 25

AREAS := $(sort $(notdir $(patsubst %/,%,$(dir $(wildcard tests/*/*/test_*.py)))))
ifneq ($(filter-out $(AREAS),$(AREA)),)
$(error There are no tests for AREA=$(AREA). The areas are: $(AREAS))
endif
TESTS := $(foreach area,$(AREA),$(wildcard $(addsuffix /$(area),tests/unit tests/integration tests/e2e)))

.PHONY: demo demo-kubeadm dist docs test test-full test-helm test-systemd quick lint compiled system-packages programs clean

demo: .venv/runtime ## Break a throw-away lab, and fix it
	@$(MAKE) --no-print-directory system-packages
	@$(AS_ROOT) python -m lab.demo

demo-kubeadm: .venv/runtime ## The same on a real kubeadm cluster
	@$(MAKE) --no-print-directory system-packages programs
	@$(AS_ROOT) python -m lab.demo kubeadm

# By default pytest leaves out the sweeps and variants that are marked `full`.
test-full: PYTEST += -m "not systemd"
test test-full: .venv/runtime system-packages ## Lint and every tier, or the tests of one AREA
	@$(MAKE) --no-print-directory --jobs 2 $(if $(AREA),,lint) programs compiled
	$(AS_ROOT) $(PYTEST) $(TESTS)

test-helm: .venv/development system-packages programs ## The hook model against real Helm, in full
	$(AS_ROOT) HOOK_SEEDS=0:100 pytest -p no:cacheprovider tests/integration/hooks/test_against_helm.py

test-systemd: .venv/development system-packages programs ## A Debian 13 node that boots, and reboots
	scripts/as-root env DEBIAN_MIRROR="$$DEBIAN_MIRROR" scripts/build-systemd-image
	$(AS_ROOT) pytest -p no:cacheprovider -m systemd

quick: compiled ## The tests that need neither root nor a lab
	$(BIN)/pytest -q -n 2 --dist loadgroup $(TESTS) \
		-m "not kernel and not lab and not cluster and not systemd and not full"

lint: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	PATH="$(BIN):$$PATH" ansible-lint --offline

# Root writes no bytecode here, and without any each of the tests' processes compiles it all anew.
compiled: .venv/development
	$(BIN)/python -m compileall -q src/kuberemedy module_utils lab

dist: .venv/development ## The wheel, the source archive and the Galaxy tarball
	rm -rf dist
	$(BIN)/python -m build
	PATH="$(BIN):$$PATH" scripts/build-collection dist/*.whl dist

docs: .venv/runtime ## The catalogue of findings, from its source
	$(BIN)/python -c 'from kuberemedy.planning import catalogue; print(catalogue.page(), end="")' >docs/reference/findings.md

system-packages:
	@PYTHON=$(PYTHON) scripts/install-system-packages

programs: ## Kubernetes, containerd, etcd, Helm, Traefik and nginx, unpacked into .cache
	@scripts/fetch-programs

.venv/runtime: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("kuberemedy needs Python 3.11 or later: make PYTHON=...")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || $(MAKE) --no-print-directory system-packages
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/development: .venv/runtime
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

clean:
	rm -rf .venv .cache dist
