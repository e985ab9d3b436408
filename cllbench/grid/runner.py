"""Planning a grid, and computing what its folder lacks."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from cllbench import compat
from cllbench.data.datasets.sources import Source, open_source
from cllbench.devices import resolve_device
from cllbench.errors import InputError
from cllbench.grid.audit import Auditor
from cllbench.grid.cells import check_grid, plan_cells
from cllbench.grid.config import RunConfig
from cllbench.grid.executors import Executor, check_executor, open_executor
from cllbench.grid.jobs import Job, make_jobs
from cllbench.messages import counted, progress_bar, say, say_reasons, warn
from cllbench.methods.plugins import CALLBACKS, PluginFile, load_plugins, stamp_definitions_in_memory
from cllbench.methods.registry import METHODS
from cllbench.models.registry import MODELS, warn_of_idle_options
from cllbench.study.columns import VARIABLE
from cllbench.study.planning import Planner
from cllbench.study.store import Keys, Store
from cllbench.training.callbacks import Callbacks, EpochReport, check_tensorboard, tensorboard_callback
from cllbench.training.checkpoint import saved_cells


@dataclass(frozen=True)
class Grid:
    config: RunConfig
    plugins: Sequence[PluginFile]
    sources: dict[str, Source]  # by hash
    planner: Planner
    auditor: Auditor | None = None
    # Whether new interpreters may help. They would run a caller's script again, and know no notebook's code.
    may_spawn: bool = True

    def keys(self, store: Store) -> Keys:
        """Return the finished and failed keys. A cell is unfinished if it lacks a wanted oracle or file."""
        done, failed = store.keys("oracle") if self.config.oracle else store.keys()
        if wanted := set(self.config.save or ()):
            done &= {key for key, files in store.saved().items() if wanted <= files.keys()}
        return Keys(done, failed)

    def describe(self) -> None:
        """Say what was read."""
        for digest, source in self.sources.items():
            sensitive = [cell["sensitive"] for cell in self.planner.cells if cell["data_hash"] == digest]
            if sensitive:
                source.describe(list(dict.fromkeys(sensitive)))

    @property
    def nothing_to_do(self) -> str:
        return f"nothing to do: all {len(self.planner.cells):,} cells are stored"


def plan_grid(config: RunConfig, *, may_spawn: bool = True) -> Grid:
    """Plan the grid. This meets all bad input, and writes nothing."""
    plugins = load_plugins(config.plugin or ())
    stamp_definitions_in_memory()
    fine_tune = any(varied.fine_tune for varied in check_grid(config))
    if config.tensorboard:
        check_tensorboard()
    check_executor(config)
    device = "auto" if config.scheduler else config.device  # encoders run here, and not on the cluster
    sources = [
        open_source(spec, config.label, config, device, fine_tune=fine_tune)
        for spec in dict.fromkeys(config.data)
    ]
    auditor = Auditor(sources, resolve_device(device)) if config.audit else None
    planner = plan_cells(config, sources, auditor)
    _warn_of_idle_flags(config, fine_tune)
    if config.workers or config.scheduler:
        registries: dict[str, Mapping[str, Any]] = {"method": METHODS, "model": MODELS}
        for cell, kind in product(planner.cells, registries):
            if registries[kind][cell[kind]].is_in_memory:
                raise InputError(
                    f"Dask's workers need the {kind} {cell[kind]!r} in a file: give that as plugin"
                )
    return Grid(config, plugins, {source.digest: source for source in sources}, planner, auditor, may_spawn)


def _warn_of_idle_flags(config: RunConfig, fine_tune: bool) -> None:
    varied = {name.replace("-", "_") for name in config.vary or ()} & VARIABLE.keys()
    for name in sorted(varied & config.model_fields_set):
        warn(f"--vary {name} replaces --{name.replace('_', '-')}")
    given = varied | config.model_fields_set
    warn_of_idle_options(config.model, given)
    if "encoder_lr_factor" in given and not fine_tune:
        warn("--encoder-lr-factor has no effect without --fine-tune")


def run_grid(grid: Grid, store: Store) -> int:
    """Fill a store that is open for writing, and return how many cells failed."""
    if grid.auditor:
        grid.auditor.add_leaks(grid.planner.cells)
    done, failed = grid.keys(store)
    missing, planned = grid.planner.missing(done), len(grid.planner.cells)
    begun = _begun(store, done)
    if not missing:
        say(grid.nothing_to_do)
        grid.planner.save(store, hardware=None)
        return 0
    plan = store.plan()
    if plan and (warning := compat.changed_default(plan.config, grid.config.model_fields_set)):
        warn(warning)
    callbacks = Callbacks(CALLBACKS.values())
    if grid.config.tensorboard:
        callbacks.active.append(tensorboard_callback(Path(grid.config.tensorboard).expanduser()))
    with open_executor(
        grid.config, grid.sources, grid.plugins, store.checkpoints, grid.may_spawn
    ) as executor:
        grid.describe()
        grid.planner.save(store, executor.hardware)
        options = {name: getattr(grid.config, name) for name in ("compile", "graphs", "oracle")}
        # What failed before comes last, in case it takes the device down again.
        rounds = ([cell for cell in missing if (cell["key"] in failed) == again] for again in (False, True))
        jobs = [
            replace(job, save=grid.config.save or (), is_watched=bool(callbacks.active))
            for cells in rounds
            for job in make_jobs(cells, grid.sources, executor.capacity, begun=begun, **options)
        ]
        eager = sum(len(job.cells) for job in jobs if not job.recipe.graphs)
        if grid.config.graphs and eager:
            warn(f"--graphs needs a GPU and built-in kernels: {counted(eager, 'cell')} train without")
        amount = f"{len(missing):,} of {counted(planned, 'cell')}"
        say(f"training {amount} in {counted(len(jobs), 'stack')} on {executor.hardware}")
        start = time.perf_counter()
        failures = _run_jobs(jobs, executor, store, callbacks)
        say(f"trained in {time.perf_counter() - start:.2f} s")
    say_reasons("error", failures, "cell")
    return len(failures)


def _run_jobs(jobs: Sequence[Job], executor: Executor, store: Store, callbacks: Callbacks) -> list[str]:
    failures, notes, work_done = [], set(), 0
    with progress_bar() as bar:
        task = bar.add_task("training", total=sum(job.work for job in jobs))

        def progress(message: float | EpochReport) -> None:
            if isinstance(message, EpochReport):
                callbacks.tell(message)
            else:
                bar.advance(task, message)

        for job, (records, job_notes) in executor.run(jobs, progress):
            store.add(records)
            for note in job_notes:
                if note not in notes:
                    notes.add(note)
                    say(f"note: {note}")
            for path in store.checkpoints.glob(f"{job.name}-*.npz"):
                path.unlink(missing_ok=True)
            failures += [f"{r['method']} {r['status']}" for r in records if r["status"] != "ok"]
            work_done += job.work
            bar.update(task, completed=work_done)
    return failures


def _begun(store: Store, done: set[str]) -> list[tuple[str, ...]]:
    """Return the cells of each stack that has a checkpoint still of use."""
    stacks, files = [], store.checkpoint_files()
    for path in sorted({*store.checkpoints.glob("*.npz")} - {*files}):
        say(f"left {path} alone: it is not named as a checkpoint is")
    for path in files:
        if (keys := saved_cells(path)) is None:
            store.set_aside(path, "it is truncated, damaged, or not a checkpoint")
        elif done.issuperset(keys):
            path.unlink()
        else:
            stacks.append(keys)
    return stacks
