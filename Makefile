PYTHON ?= python3
VENV ?= .venv
SEEDS ?= 0-9999
BIN := $(abspath $(VENV))/bin
INSTALLED := $(VENV)/installed

.PHONY: demo test chaos soak lint bench growth java services constraints

demo: $(INSTALLED)
	-@$(MAKE) --no-print-directory java
	$(BIN)/python -m examples.demo $(ARGS)

# The broker tests mostly wait, so more of them than there are cores run at once.
test: $(INSTALLED) java
	-@$(MAKE) --no-print-directory services
	$(BIN)/pytest -n 5 --dist worksteal $(ARGS)

chaos: $(INSTALLED) java
	CHAOS_FAULTS=104 CHAOS_RECORDS=1000000 $(BIN)/pytest tests/kafka/test_chaos.py

soak: $(INSTALLED)
	SEEDS=$(SEEDS) $(BIN)/pytest -n auto tests/deterministic/test_seeds.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED) java services
	status=0; for tool in compare wide growth failover effects; do \
		$(BIN)/python benchmarks/$$tool.py $(ARGS) || status=1; \
	done; $(BIN)/python benchmarks/report.py && exit $$status

growth: $(INSTALLED) java
	$(BIN)/python benchmarks/growth.py $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "ingather needs Python 3.11 or later: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@

# Installs system packages where it may. Otherwise it names the commands, and fails.
install = if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $(1); \
	else \
		echo "Run \`sudo apt-get install $(1)\`, or \`brew install $(2)\`."; exit 1; \
	fi

java:
	@command -v java >/dev/null && command -v mvn >/dev/null || $(call install,default-jdk-headless maven,openjdk maven)

# Outside CI, the tests that need these skip without them.
services:
	@command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || $(call install,postgresql,postgresql)
	@command -v chromium >/dev/null || command -v google-chrome >/dev/null || $(call install,chromium,chromium)
	@command -v kcat >/dev/null || $(call install,kcat,kcat)

constraints:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet -e '.[dev]'
	build/pins/bin/pip freeze --exclude-editable > constraints.txt
