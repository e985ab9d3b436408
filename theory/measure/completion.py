"""Completing the grid of `theory` or `bounds`: plan it, then measure and store what is missing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from cllbench.data.datasets.sources import open_source
from cllbench.devices import hardware_name, resolve_device
from cllbench.errors import cause_of
from cllbench.messages import progress_bar, say, say_reasons
from cllbench.study.store import Record, Store
from theory.claims import NET_BOUNDS
from theory.config import BoundsConfig, TheoryConfig
from theory.measure.experiment import TheoryExperiment, plan_points
from theory.nets.experiment import NetExperiment, plan_cells

# From a planned point, and a function that shows progress, to what was found.
Measure = Callable[[Record, Callable[[], None]], Record]


@contextmanager
def finished_experiment(config: TheoryConfig | BoundsConfig, folder: Path) -> Iterator[int]:
    """Complete the grid, and yield how many points failed while the output folder is still held."""
    device = resolve_device(config.device)
    sources = [open_source(spec, config.label, config, config.device) for spec in dict.fromkeys(config.data)]
    measure: Measure
    if isinstance(config, TheoryConfig):
        planner, store = plan_points(config, sources), Store(folder, "theory")
        measure = TheoryExperiment({source.population_digest: source for source in sources}, device).measure
    else:
        planner, store = plan_cells(config, sources), Store(folder, "bounds")
        measure = NetExperiment({source.digest: source for source in sources}, device).measure
    for source in sources:
        source.describe([source.sensitive_named(config.sensitive)])
    with store.writing():
        missing, planned = planner.missing(store.keys().finished), len(planner.cells)
        planner.save(store, hardware_name(device) if missing else None)
        say(f"{store.command}: {planned - len(missing):,} of {planned:,} grid points are already stored")
        failures = []
        for record in _measured(missing, measure, store.command):
            store.add([record])
            if record["status"] != "ok":
                failures.append(record["status"])
        say_reasons("not measured", failures, "grid point")
        yield len(failures)


def _measured(points: list[Record], measure: Measure, name: str) -> Iterator[Record]:
    if not points:
        return
    with progress_bar() as progress:
        task = progress.add_task(name, total=len(points))
        for done, point in enumerate(points, 1):
            ticks = point.get("repeats", len(NET_BOUNDS)) * (1 + len(point.get("own_risks", ())))
            tick = partial(progress.advance, task, 1 / ticks)
            try:
                found = {"status": "ok"} | measure(point, tick)
            except Exception as error:  # one point must not cost the grid its others
                found = {"status": f"failed: {cause_of(error)}"}
            progress.update(task, completed=done)
            yield point | found
