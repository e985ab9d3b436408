"""What survey platforms add to a table of answers: rows of headings, and columns of metadata."""

import re
from typing import NamedTuple

from cllbench.data.tables.reader import Table
from cllbench.data.tables.values import folded
from cllbench.messages import counted, say

DISPLAY_ORDER = "_DO"  # Qualtrics records the options that question Q5 showed in Q5_DO


class _Platform(NamedTuple):
    # Patterns for folded headings. A `Status` or a `Score` is metadata only in a table that has the marks.
    marks: tuple[str, ...]
    metadata: str


_QUALTRICS = _Platform(
    ("responseid|recordeddate", r"duration \(in seconds\)|distributionchannel|ipaddress|startdate"),
    r"(start|end|recorded)date|status|ipaddress|progress|duration \(in seconds\)|finished|recipient\w+"
    r"|external(data)?reference|location(latitude|longitude)|distributionchannel|userlanguage|q_\w+|.+_do(_.+)?",
)
_GOOGLE_FORMS = _Platform(("timestamp",), "timestamp|email address|username|total score")
_REDCAP = _Platform((r"redcap_\w+|record_id",), r"redcap_\w+|\w+_timestamp|\w+_complete")
_TRIAL_STATUS = ("survey preview", "survey test", "spam")


def metadata_headings(table: Table) -> list[str]:
    patterns = [p.metadata for p in (_QUALTRICS, _GOOGLE_FORMS, _REDCAP) if _is_from(p, table)]
    return [name for name in table.names if any(re.fullmatch(own, folded(name)) for own in patterns)]


def respondents_only(table: Table) -> Table:
    """Without Qualtrics' further headings, which are the questions' texts and ids, or its trial runs."""
    top = table.frame.iloc[:2].astype(str).to_numpy().tolist()
    is_qualtrics = _is_from(_QUALTRICS, table)
    if imports := [row for row, cells in enumerate(top) if any('{"ImportId":' in str(c) for c in cells)]:
        table = table.rows(slice(imports[-1] + 1, None))
    elif is_qualtrics and {"Start Date", "Response ID", "Recorded Date"} & {*top[0]}:
        table = table.rows(slice(1, None))
    if is_qualtrics and (status := table.find("Status")):
        trials = table.text(status).str.lower().isin(_TRIAL_STATUS).to_numpy()
        if count := int(trials.sum()):
            say(f"{table.source}: left out {counted(count, 'row')} marked as a preview, test or spam")
            table = table.rows(~trials)
    return table


def _is_from(platform: _Platform, table: Table) -> bool:
    headings = list(map(folded, table.names))
    return all(any(re.fullmatch(mark, heading) for heading in headings) for mark in platform.marks)
