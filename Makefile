PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# The data and the held-out domain that `make gpu-check` benchmarks on.
DATA ?= digits
TARGET ?= faded

.PHONY: install demo test lint figures gpu-check slurm-trial

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/edm-theory demo

# The models in the tests are too small to gain from threads, so files run side by side instead.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

figures: install
	$(BIN)/python -m analysis
	for study in paper_figs/frozen/*/; do \
		$(BIN)/edm-train results $${study}records --out $$study >/dev/null || exit; \
	done

gpu-check: install
	@$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('gpu-check needs a GPU, and torch sees none.')"
	$(BIN)/pytest -m cuda
	$(BIN)/edm-train bench --data $(DATA) --target $(TARGET) --device cuda
	$(BIN)/edm-train bench --data $(DATA) --target $(TARGET) --device cuda --augment edm
	$(BIN)/edm-train bench --data $(DATA) --target $(TARGET) --device cuda --augment edm \
		--preset paper --backbone resnet18.a1_in1k

slurm-trial: install
	PATH="$(CURDIR)/$(BIN):$$PATH" scripts/with-slurm.sh scripts/slurm-trial.sh
