"""Reading studies back: each folder's last plan, joined with its stored records."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cllbench.errors import InputError
from cllbench.study.store import COMMANDS, MISSING, Command, Plan, Record, Store, as_planned


@dataclass(frozen=True)
class Study:
    # One for each cell. A cell without a stored record has only its plan's columns, and status MISSING.
    records: list[Record]
    # Without their cells, which `records` holds.
    plans: list[Plan]
    stores: list[Store]

    def curves(self, keys: Sequence[str]) -> dict[str, dict[str, list[float]]]:
        return {key: curves for store in self.stores for key, curves in store.curves(keys).items()}

    def counts(self) -> tuple[int, int, int]:
        """Return how many cells are done, failed and missing."""
        statuses = [record["status"] for record in self.records]
        done, missing = statuses.count("ok"), statuses.count(MISSING)
        return done, len(statuses) - done - missing, missing


Studies = dict[Command, Study]


def load_study(folders: Sequence[Path], command: Command, everything: bool = False) -> Study | None:
    """Load the folders' cells of one command, each once, or return None if no folder holds any.

    With `everything`, the cells that earlier commands stored come too.
    """
    stores = [Store(folder, command) for folder in folders]
    plans = {store: plan for store in stores if (plan := store.plan())}
    # The plan has the last word on names: the same content may have been stored under another file name.
    cells = {cell["key"]: cell for plan in plans.values() for cell in plan.cells}
    stored: dict[str, Record] = {}
    for store in plans:
        saved = store.saved()
        for key, record in store.records(None if everything else cells).items():
            if stored.get(key, {}).get("status") != "ok":
                stored[key] = as_planned(record, cells.get(key, {})) if everything else record
            stored[key].update(saved.get(key, {}))
    records = [stored.get(key) or cell | {"status": MISSING} for key, cell in cells.items()]
    records += [record for key, record in stored.items() if key not in cells]
    headers = [replace(plan, cells=[]) for plan in plans.values()]
    return Study(records, headers, list(plans)) if plans else None


def load_studies(folders: Sequence[Path], every_run: bool = False) -> Studies:
    """Load each command's study. Every folder must hold one."""
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder" if folder.exists() else f"no such folder: {folder}")
    loaded = {command: load_study(folders, command, every_run and command == "run") for command in COMMANDS}
    studies = {command: study for command, study in loaded.items() if study}
    found = {store.folder for study in studies.values() for store in study.stores}
    for folder in folders:
        if folder not in found:
            raise InputError(f"{folder} holds no results: give the --out of cllbench run, theory or bounds")
    return studies
