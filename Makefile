PYTHON ?= python3
BIN := .venv/bin

# The floors in pyproject.toml. HyperPyYAML 1.2.2 fails on ruamel.yaml 0.19, and pydantic 2.7
# has no wheels for Python 3.13.
OLDEST := torch==2.7.1 torchaudio==2.7.1 transformers==4.57.1 speechbrain==1.1.2 \
	scikit-learn==1.6.0 hyperpyyaml==1.2.2 "ruamel.yaml<0.19" "pydantic==2.7.0; python_version<'3.13'"
# What depends most on those versions: stored models and runs, and the encoders.
QUICK := tests/migrations tests/encoders/test_encoders.py

.PHONY: demo test test-oldest test-oldest-quick lint

demo: .venv/installed
	$(BIN)/speechbrain-protos demo --output_folder results/demo

test: .venv/installed-dev .venv-light/installed
	OMP_NUM_THREADS=1 PROTOS_LIGHT_PYTHON=$(CURDIR)/.venv-light/bin/python $(BIN)/pytest -n 2 --dist loadfile

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pip install $(OLDEST) -e ".[dev,onnx]"
	.venv-oldest/bin/pytest -n 2 --dist loadfile

test-oldest-quick: .venv-oldest/installed
	.venv-oldest/bin/pytest -n 2 --dist loadfile $(QUICK)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install -e ".[onnx]"
	touch $@

.venv/installed-dev: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install -e ".[dev,onnx]"
	touch $@ .venv/installed

# All that a machine needs to run an exported model.
.venv-light/installed: speechbrain_protos/runtime/requirements.txt
	$(PYTHON) -m venv .venv-light
	.venv-light/bin/pip install -r $<
	touch $@

.venv-oldest/installed: pyproject.toml setup.py Makefile
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --no-compile $(OLDEST) hypothesis pytest pytest-xdist -e .
	touch $@
