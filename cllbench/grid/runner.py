"""`cllbench run`: plan the grid, and compute what its folder lacks."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from cllbench.data.sources import Source, open_source
from cllbench.errors import InputError
from cllbench.grid.cells import check_grid, plan_cells
from cllbench.grid.config import RunConfig
from cllbench.grid.executors import Executor, check_executor, open_executor
from cllbench.grid.jobs import Job, make_jobs
from cllbench.messages import counted, progress_bar, say, say_reasons, warn
from cllbench.models.registry import warn_of_idle_options
from cllbench.plugins import PluginFile, is_in_memory, load_plugins, stamp_definitions_in_memory
from cllbench.study.planning import Planner
from cllbench.study.store import Keys, Store
from cllbench.training.checkpoint import saved_cells


@dataclass(frozen=True)
class Grid:
    config: RunConfig
    plugins: Sequence[PluginFile]
    sources: dict[str, Source]  # by hash
    planner: Planner
    # Whether new interpreters may help. They would run a caller's script again, and know no notebook's code.
    may_spawn: bool = True

    def keys(self, store: Store) -> Keys:
        """A cell that lacks a file that `--save` asks for is not finished."""
        done, failed = store.keys()
        if wanted := set(self.config.save or ()):
            done &= {key for key, files in store.saved().items() if wanted <= files.keys()}
        return Keys(done, failed)

    def describe(self) -> None:
        """Say what was read."""
        for digest, source in self.sources.items():
            own = (cell["sensitive"] for cell in self.planner.cells if cell["data_hash"] == digest)
            if sensitive := list(dict.fromkeys(own)):
                source.describe(sensitive)

    @property
    def nothing_to_do(self) -> str:
        return f"nothing to do: all {len(self.planner.cells):,} cells are stored"


def plan_grid(config: RunConfig, *, may_spawn: bool = True) -> Grid:
    """Meets all bad input, and writes nothing."""
    plugins = load_plugins(config.plugin or ())
    stamp_definitions_in_memory()
    check_grid(config)
    check_executor(config)
    device = "auto" if config.scheduler else config.device  # encoders run here, and not on the cluster
    sources = [open_source(spec, config.label, config, device) for spec in dict.fromkeys(config.data)]
    planner = plan_cells(config, sources)
    warn_of_idle_options(config.model, config.model_fields_set)
    if config.workers or config.scheduler:
        for cell, kind in product(planner.cells, ("method", "model")):
            if is_in_memory(cell[f"{kind}_version"]):
                raise InputError(
                    f"Dask's workers need the {kind} {cell[kind]!r} in a file: give that as plugin"
                )
    return Grid(config, plugins, {source.digest: source for source in sources}, planner, may_spawn)


def run_grid(grid: Grid, store: Store) -> int:
    """Fill a store that is open for writing, and return how many cells failed."""
    done, failed = grid.keys(store)
    missing, planned = grid.planner.missing(done), len(grid.planner.cells)
    begun = _begun(store, done)
    if not missing:
        say(grid.nothing_to_do)
        grid.planner.save(store, hardware=None)
        return 0
    _warn_of_the_earlier_default(grid.config, store)
    with open_executor(
        grid.config, grid.sources, grid.plugins, store.checkpoints, grid.may_spawn
    ) as executor:
        grid.describe()
        grid.planner.save(store, executor.hardware)
        options = {"compile": grid.config.compile, "graphs": grid.config.graphs}
        # What failed before comes last, in case it takes the device down again.
        rounds = ([cell for cell in missing if (cell["key"] in failed) == again] for again in (False, True))
        jobs = [
            replace(job, save=grid.config.save or ())
            for cells in rounds
            for job in make_jobs(cells, grid.sources, executor.capacity, begun=begun, **options)
        ]
        if grid.config.graphs and (eager := sum(len(job.cells) for job in jobs if not job.recipe.graphs)):
            warn(f"--graphs needs a GPU and built-in kernels: {counted(eager, 'cell')} train without")
        amount = f"{len(missing):,} of {counted(planned, 'cell')}"
        say(f"training {amount} in {counted(len(jobs), 'stack')} on {executor.hardware}")
        start = time.perf_counter()
        failures = _run_jobs(jobs, executor, store)
        say(f"trained in {time.perf_counter() - start:.2f} s")
    say_reasons("error", failures, "cell")
    return len(failures)


def _warn_of_the_earlier_default(config: RunConfig, store: Store) -> None:
    """Earlier releases selected by `caught` by default, so the same command now has other cells."""
    plan = store.plan()
    if plan and plan.config.get("select") == "caught" and "select" not in config.model_fields_set:
        warn(f"the stored cells were selected by caught, not {config.select}: --select caught reuses them")


def _run_jobs(jobs: Sequence[Job], executor: Executor, store: Store) -> list[str]:
    failures, notes, work_done = [], set(), 0
    with progress_bar() as bar:
        task = bar.add_task("training", total=sum(job.work for job in jobs))
        for job, (records, own_notes) in executor.run(jobs, lambda work: bar.advance(task, work)):
            store.add(records)
            for note in own_notes:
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
    """The cells of each stack that has a checkpoint still of use."""
    stacks, own = [], store.checkpoint_files()
    for path in sorted({*store.checkpoints.glob("*.npz")} - {*own}):
        say(f"left {path} alone: it is not named as a checkpoint is")
    for path in own:
        if (keys := saved_cells(path)) is None:
            store.set_aside(path, "it is truncated, damaged, or not a checkpoint")
        elif done.issuperset(keys):
            path.unlink()
        else:
            stacks.append(keys)
    return stacks
