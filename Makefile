PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --constraint constraints.txt
# One thread for each of two workers: the tests' models are too small to use more.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadfile
ORIGINAL := mmengine==0.10.7 mmcv-lite==2.1.0 mmdet==3.3.0 mmsegmentation==1.2.2 mmpretrain==1.2.0 setuptools==80.9.0

.PHONY: setup demo test test-slow test-original lint

setup: .venv/.ready

.venv/.ready: pyproject.toml setup.py constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --editable '.[dev]'
	# Both OpenCV builds own `cv2`. The headless one goes last, because the other needs libGL.
	$(PIP) --force-reinstall --no-deps opencv-python-headless
	# It pins a pandas that has no wheel for this Python, and takes minutes to compile.
	$(PIP) --no-deps onedl-mim
	-$(BIN)/mmcyclemlp build
	touch $@

demo: setup
	$(BIN)/mmcyclemlp demo

test: setup
	$(PYTEST) -m 'not slow'

test-slow: setup
	$(PYTEST) -m slow

# The same package on OpenMMLab's original releases, which come first on the path.
test-original: .venv/original/.ready
	PYTHONPATH=$(CURDIR)/.venv/original $(PYTEST) -m lane

.venv/original/.ready: Makefile | setup
	$(BIN)/python -m pip install --no-deps --upgrade --target .venv/original $(ORIGINAL)
	touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $$(find mmcyclemlp/ops/cpu/csrc -type f)
	$(BIN)/mypy
	$(BIN)/lint-imports
