PYTHON ?= python3
BIN := .venv/bin
CONDA := micromamba
# The stacks share their import names, so each has its own environment.
NEWEST ?= .venv-newest
CLASSIC ?= .venv-classic
ONEDL ?= .venv-onedl
PYTEST_FLAGS ?= --numprocesses 2 --dist loadfile
WORK_DIR ?= work_dirs/reproduce
QUICK_TESTS := $(addprefix tests/,ops layers peers models io) \
	tests/release/test_documented.py
STACK_TESTS ?= tests/test_stack.py \
	$(addprefix tests/,ops layers peers models seg inspection compat)
# torch 2.1 has no float16 on a CPU, and cannot trace the models whole.
CLASSIC_TESTS ?= $(addprefix tests/,test_stack.py ops seg inspection \
	peers/test_formulas.py models/test_vit.py models/test_in_mmseg_configs.py \
	compat/test_guest.py compat/test_checkpoint_config.py)
REQUIREMENTS := requirements.txt $(wildcard requirements/*.txt)

.PHONY: install demo test test-quick test-newest test-classic test-onedl \
	lint docs results gpu-report

install: .venv/installed

.venv/installed: pyproject.toml $(REQUIREMENTS)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e '.[dev]'
	touch $@

$(CLASSIC)/installed: pyproject.toml $(REQUIREMENTS)
	test -x $(@D)/bin/python || $(CONDA) create -y -p $(abspath $(@D)) \
		--override-channels -c conda-forge python=3.10 pip 'numpy<2' \
		'pytorch=2.1.*=cpu*' torchvision 'mmcv=2.1.0=cpu*'
	$(@D)/bin/python -m pip install -e '.[classic,test]'
	touch $@

$(ONEDL)/installed: pyproject.toml $(REQUIREMENTS)
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -e '.[onedl,test]'
	touch $@

demo: install
	$(BIN)/mmdicattn demo

test: lint docs
	$(BIN)/pytest $(PYTEST_FLAGS)

# Tracing and compiling are slow, so this leaves out tests by those names.
test-quick: install
	$(BIN)/pytest $(PYTEST_FLAGS) $(QUICK_TESTS) \
		-k 'not (triton or compile or export or graph)'

# uv ignores pip's constraints, and --upgrade follows each release of torch.
test-newest:
	test -x $(NEWEST)/bin/python || $(PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/python -m pip install uv
	$(NEWEST)/bin/python -m uv pip install --upgrade -e '.[dev]'
	$(NEWEST)/bin/pytest $(PYTEST_FLAGS) $(STACK_TESTS)

# mmcv's operators must have survived the install, or RetinaNet's test skips.
test-classic: $(CLASSIC)/installed
	$(CLASSIC)/bin/python -c 'import torch, mmcv._ext; torch.ones(1).numpy()'
	$(CLASSIC)/bin/pytest $(PYTEST_FLAGS) $(CLASSIC_TESTS)

test-onedl: $(ONEDL)/installed
	$(ONEDL)/bin/pytest $(PYTEST_FLAGS) $(STACK_TESTS)

docs: install
	$(BIN)/mkdocs build

results: install
	$(BIN)/python tools/publish_results.py '$(WORK_DIR)'

gpu-report: install
	$(BIN)/python tools/gpu_report.py $(REPORT_FLAGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
