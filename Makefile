VERSION := $(shell cat .python-version)
PYTHON ?= $(shell .ci/find-python)
BIN := .venv/bin
DEMO := build/demo
MARKS := not deployment

.PHONY: install test test-deployment demo package verify bench java

install: .venv/installed java

# An environment made by another version of Python is replaced.
.venv/made-with-$(VERSION):
	$(or $(PYTHON),$(error Python $(VERSION) is missing)) -m venv --clear .venv
	touch $@

.venv/installed: pyproject.toml .venv/made-with-$(VERSION)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

java:
	@.ci/system-packages java

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/pytest -q -m '$(MARKS)' --numprocesses auto --maxprocesses 4 --dist loadfile

# The slow checks of installs and clusters.
test-deployment: package
	$(BIN)/pip install --quiet 'pyspark[connect]'
	$(BIN)/pytest -q -m deployment

package: install
	.ci/package $(BIN)/python dist

demo: install
	$(BIN)/svspark simulate --samples 5000 --variants 20000 --format bed --out $(DEMO) --overwrite
	$(BIN)/svspark import $(DEMO)/genotypes.bed --out $(DEMO)/store --overwrite
	$(BIN)/svspark scan --config conf/demo-disease.toml --overwrite
	$(BIN)/svspark scan --config conf/demo-secondary.toml --overwrite
	@echo; echo "The planted variants:"; cut -f 1-4 $(DEMO)/truth.tsv

verify: install
	$(BIN)/python -m tests.verification $(CHECKS)

bench: install
	@.ci/system-packages plink2
	$(BIN)/python -m tests.benchmarks $(CASES)
