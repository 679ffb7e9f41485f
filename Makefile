PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALLED := $(VENV)/installed
JAVA_PACKAGES := default-jdk-headless maven

.PHONY: demo test lint bench java constraints

demo: $(INSTALLED)
	-@$(MAKE) --no-print-directory java
	$(BIN)/python -m examples.demo

# The broker tests mostly wait, so more of them than there are cores run at once.
test: $(INSTALLED) java
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED) java
	$(BIN)/python benchmarks/compare.py $(ARGS)
	$(BIN)/python benchmarks/failover.py

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "ingather needs Python 3.11 or later: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@

java:
	@if command -v java >/dev/null && command -v mvn >/dev/null; then :; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && apt-get install -y -qq $(JAVA_PACKAGES); \
	else \
		echo "A local Kafka needs Java 17 or later and Maven. Install them with one of:"; \
		echo "  sudo apt-get install $(JAVA_PACKAGES)"; \
		echo "  brew install openjdk maven"; \
		exit 1; \
	fi

constraints:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet -e '.[dev]'
	build/pins/bin/pip freeze --exclude-editable > constraints.txt
