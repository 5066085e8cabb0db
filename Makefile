PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
RECIPE ?= paper
JOBS ?= 2

help:  ## List the targets
	@grep -E '^[a-z-]+:.*##' Makefile | sed -E 's/:.*## /\t/' | expand -t 14

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

install: $(READY)  ## Set up .venv

demo: $(READY)  ## Discover five digits, in about a minute
	$(BIN)/python -m byop_lightning

test: $(READY)  ## Run the tests
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

test-lowest:  ## Run the tests with the lowest versions that pyproject.toml allows. Needs uv
	uv venv --quiet --clear --python $(PYTHON) build/lowest
	uv pip compile --quiet --python build/lowest --resolution lowest-direct --no-deps pyproject.toml --extra dashboard --extra heic --extra onnx -o build/lowest/pins.txt
	uv pip install --quiet --compile-bytecode --python build/lowest --constraint build/lowest/pins.txt --editable ".[dev]"
	build/lowest/bin/pytest -n 2 --dist loadgroup $(ARGS)

lint: $(READY)  ## Run ruff on all code, and mypy on the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)  ## Build the manual in site/. A broken link is an error
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

bench: $(READY)  ## Time a training step beside its floor and beside plain research code
	$(BIN)/python -m experiments.benchmarks.step $(ARGS)

bench-scale: $(READY)  ## Clustering beside its peers and at a million rows, on the real sets in POOLS
	$(BIN)/pip install --quiet --editable ".[peers]"
	$(BIN)/python -m experiments.benchmarks.clustering $(POOLS)
	$(BIN)/python -m experiments.benchmarks.scale $(POOLS)

bench-embed: $(READY)  ## Images a second of embedding, beside a bare loop, on the folders in ARGS
	$(BIN)/python -m experiments.benchmarks.embedding $(ARGS)

bench-features: $(READY)  ## Accuracy by model and by features, on the real sets in POOLS and their IMAGES
	$(BIN)/python -m experiments.benchmarks.models
	$(BIN)/python -m experiments.pools.samples $(IMAGES)
	$(BIN)/python -m experiments.pools.rounding $(POOLS) $(IMAGES)
	for variant in default pooled; do $(BIN)/python -m experiments.pools.features $(POOLS) $(IMAGES) $$variant birds plankton grocery signs trash cifar100 fashion || exit; done
	for variant in default dinov2-base siglip2; do $(BIN)/python -m experiments.pools.features $(POOLS) $(IMAGES) $$variant birds plankton_third grocery signs trash || exit; done
	$(BIN)/python -m experiments.pages

bench-next-week: $(READY)  ## Predict and export after a simulated review, on the real sets in POOLS and their IMAGES
	$(PYTHON) -m venv build/runtime && build/runtime/bin/pip install --quiet onnxruntime numpy pillow
	for name in signs grocery plankton; do $(BIN)/python -m experiments.pools.next_week $(POOLS) $(IMAGES) $$name build/runtime/bin/python || exit; done
	$(BIN)/python -m experiments.pages

bench-pools: $(READY)  ## Accuracy, a simulated review, checks and refits, on the real sets in the folder POOLS
	$(BIN)/pip install --quiet --editable ".[peers]"
	$(BIN)/python -m experiments.pools.broad $(POOLS)
	$(BIN)/python -m experiments.pools.accuracy $(POOLS)
	$(BIN)/python -m experiments.pools.ablation $(POOLS)
	$(BIN)/python -m experiments.pools.bursts $(POOLS)
	$(BIN)/python -m experiments.pools.review $(POOLS) $(SHOP)
	$(BIN)/python -m experiments.pools.batches $(POOLS)
	$(BIN)/python -m experiments.pools.latency $(POOLS)
	$(BIN)/python -m experiments.benchmarks.store $(POOLS)
	$(BIN)/python -m experiments.pools.checks $(POOLS)
	$(BIN)/python -m experiments.pools.surveys $(POOLS)
	$(BIN)/python -m experiments.pools.promises $(POOLS)
	$(BIN)/python -m experiments.pools.weights $(POOLS)
	$(BIN)/python -m experiments.pools.slips $(POOLS)
	$(BIN)/python -m experiments.pools.refits $(POOLS)
	$(BIN)/python -m experiments.pages

leaderboard: $(READY)  ## Every method alone on the real sets in POOLS, and on CIFAR-100. Run it again to go on
	OMP_NUM_THREADS=1 $(BIN)/python -m experiments.leaderboard $(POOLS)
	$(BIN)/python -m experiments.pages

sweep: $(READY)  ## Run experiments/sweeps/NAME.txt, with more settings in ARGS
	$(BIN)/python -m byop_lightning -m @experiments/sweeps/$(NAME).txt hydra.sweep.dir=multirun/$(NAME) $(ARGS)

comparison ablation adjustment figures: $(READY)
	$(MAKE) sweep NAME=$@ ARGS="recipe=$(RECIPE) $(ARGS)"
	$(if $(filter figures,$@),$(BIN)/python -m experiments.figures multirun/figures docs/images)

paper: $(READY)  ## Run the paper's sweeps at RECIPE, CIFAR-10 first, for MINUTES at most. Run it again to go on
	$(BIN)/python -m experiments.paper $(if $(MINUTES),--minutes $(MINUTES)) recipe=$(RECIPE) $(ARGS)
	$(MAKE) results

laptop: $(READY)  ## The README's table of CIFAR-10 on a CPU, JOBS at a time. Run it again to go on
	$(MAKE) sweep NAME=laptop ARGS="hydra/launcher=joblib hydra.launcher.n_jobs=$(JOBS) $(ARGS)"
	$(MAKE) results
	$(BIN)/python -m experiments.laptop_figure docs/images/laptop_priors.png

adaptive: $(READY)  ## The ablation of experiment=adaptive, and other data sets from scratch. Run it again to go on
	OMP_NUM_THREADS=1 $(BIN)/python -m experiments.adaptive $(ARGS)
	$(MAKE) results

gpu-check: $(READY)  ## Compare a GPU with the CPU, and benchmark it
	$(BIN)/python -m experiments.gpu_check $(ARGS)

results: $(READY)  ## Record the runs in multirun, and write the tables in docs
	$(BIN)/python -m experiments.record multirun
	$(BIN)/python -m experiments.pages

.PHONY: help install demo test test-lowest lint docs bench bench-scale bench-embed bench-features bench-pools sweep paper gpu-check results
.PHONY: adaptive bench-next-week laptop leaderboard comparison ablation adjustment figures
