"""What a report's results were made with: provenance.json, and its section on the page."""

import json
from typing import Any

import pandas as pd

from cllbench.report.blocks import Section, TableBlock, shortened
from cllbench.study.results import Studies

_PROVENANCE_FORMAT = 1
_MOST_COMMANDS = 12
_MOST_HASHES = 40


def provenance_of(studies: Studies) -> dict[str, Any]:
    """Return the config, versions and hardware of each command behind the studies, and the data's hashes."""
    commands = [
        {"command": kind, **plan.provenance, "config": plan.config}
        for kind, study in studies.items()
        for plan in study.plans
    ]
    pairs = {(r.get("data"), r.get("data_hash")) for study in studies.values() for r in study.records}
    hashes = sorted((name, digest) for name, digest in pairs if digest)
    return {
        "format": _PROVENANCE_FORMAT,
        "commands": commands,
        "data": [{"name": n, "hash": h} for n, h in hashes],
    }


def provenance_section(facts: dict[str, Any]) -> Section:
    blocks: list[Any] = ["provenance.json holds all of this in full."]
    for number, command in enumerate(facts["commands"][:_MOST_COMMANDS], 1):
        made_with = {name: value for name, value in command.items() if name not in ("command", "config")}
        entries = [*made_with.items(), *command["config"].items()]
        rows = [(name, _text(value)) for name, value in entries if value not in (None, [], ())]
        heading = ", ".join(str(made_with[k]) for k in ("date", "hardware") if k in made_with)
        blocks.append(
            TableBlock(
                f"provenance_{number}",
                f"The versions, device and settings of cllbench {command['command']}.",
                pd.DataFrame(rows, columns=["Item", "Value"]),
                folded=f"cllbench {command['command']}: {heading}",
            )
        )
    if facts["data"]:
        hashes = pd.DataFrame(facts["data"][:_MOST_HASHES]).set_axis(["Data", "Hash of its content"], axis=1)
        blocks.append(TableBlock("data_hashes", "The data that was used.", hashes))
    return Section("Provenance", blocks, appendix=True)


def _text(value: Any) -> str:
    items = value if isinstance(value, list) else [value]
    return shortened(", ".join(item if isinstance(item, str) else json.dumps(item) for item in items))
