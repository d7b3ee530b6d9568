# Every target sets up what it needs, with the interpreter of .python-version, or else python3.
# The fallback runs in /, because here pyenv's python3 also requires .python-version.
PRINT_EXECUTABLE := -c 'import sys; print(sys.executable)'
PYTHON ?= "$(shell python$$(cat .python-version) $(PRINT_EXECUTABLE) 2>/dev/null \
	|| (cd / && python3 $(PRINT_EXECUTABLE)))"
BIN := .venv/bin
ANOMCLI := $(CURDIR)/$(BIN)/anomcli

.PHONY: demo test test-spark lint bench docs

demo: .venv/.demo
	mkdir -p .demo
	cp sample_data/data.mat sample_data/new.csv .demo
	cd .demo && $(ANOMCLI) fit data.mat -o model.json
	cd .demo && $(ANOMCLI) tune --xval --yval
	cd .demo && $(ANOMCLI) score new.csv
	cd .demo && $(ANOMCLI) report -q --html report.html
	@echo "Open .demo/report.html for the plots."

# One more worker than cores, as the tests of real servers mostly wait.
test: .venv/.dev
	$(BIN)/pytest -q -n $$(($$(getconf _NPROCESSORS_ONLN) + 1)) --dist worksteal

test-spark: .venv/.dev
	$(BIN)/python -m pip install -q pyspark
	ANOMCLI_TEST_SPARK=1 $(BIN)/pytest -q tests/output/test_sql.py -k spark

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One part alone: make bench PARTS=speed
PARTS ?= speed paths series sources sql estimators calibration detection tables streaming constants monitoring
bench: .venv/.dev
	for part in $(PARTS); do $(BIN)/python -m tests.benchmarks.$$part || exit; done

docs: .venv/.demo
	$(BIN)/python docs/refresh.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[plot]'
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ .venv/.demo
