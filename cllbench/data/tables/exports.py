"""What survey platforms add to a table of answers: rows of headings, trial runs and columns of metadata."""

import re
from dataclasses import replace

import numpy as np

from cllbench.data.tables.table import Table, as_text
from cllbench.data.tables.values import NUMBER, folded, spellings
from cllbench.messages import counted, say

# These patterns are for folded headings.
_QUALTRICS_MARKS = (
    r"responseid|recordeddate",
    r"duration \(in seconds\)|distributionchannel|ipaddress|startdate",
)
_QUALTRICS_METADATA = re.compile(
    r"(start|end|recorded)date|status|ipaddress|progress|duration(_| \()+in.seconds.|finished"
    r"|recipient((first|last)name|email)|external(data)?reference|location(latitude|longitude|accuracy)"
    r"|distributionchannel|userlanguage|do-(q|br|bl)-.+"
    r"|q_(recaptcha\w+|relevantid\w+|straightlining\w+|unanswered\w+|ambiguoustext\w+|ballotboxstuffing"
    r"|duplicaterespondent|datapolicyviolations|totalduration|terminateflag|url|lang(uage)?|chl|dl)"
)
_TIMING = ("first click", "last click", "page submit", "click count")
_BROWSER = (
    *("browser", "version", "operating system", "resolution"),
    *("screen resolution", "flash version", "java support", "user agent"),
)
_LEGACY_METADATA = ("responseset", "name", "emailaddress")
_REDCAP_STATUSES = {"", "0", "1", "2", "Incomplete", "Unverified", "Complete"}
_GOOGLE_ADDRESSES = ("email address", "username")

# A numeric Status is a sum of flags, of which these mean a preview, a test and spam.
_TRIAL_FLAGS = 1 | 2 | 8


def is_qualtrics(table: Table) -> bool:
    headings = list(map(folded, table.headings))
    has_marks = all(any(re.fullmatch(mark, heading) for heading in headings) for mark in _QUALTRICS_MARKS)
    return has_marks or _is_legacy(table)


def _is_legacy(table: Table) -> bool:
    """Tell whether this is Qualtrics' legacy layout, whose metadata is called V1 to V10 in the first row."""
    return (
        len(table) > 0 and folded(table.headings[0]) == "v1" and folded(table.frame.iat[0, 0]) == "responseid"
    )


def respondents_only(table: Table) -> Table:
    """Take Qualtrics' further rows of headings and its trial runs out of a table."""
    top = [as_text(row).tolist() for _, row in table.frame.iloc[:2].iterrows()]
    imports = [place for place, cells in enumerate(top) if any('"ImportId"' in c for c in cells)]
    if _is_legacy(table):
        table = replace(table, frame=table.frame.set_axis(_modern_headings(table.headings, top[0]), axis=1))
    if not (imports or (top and is_qualtrics(table))):
        return table
    has_questions = {"start date", "response id", "responseid", "recorded date"} & {*map(folded, top[0])}
    if imports or has_questions:
        questions = dict(zip(table.headings, top[0], strict=True))
        table = replace(table, questions=questions).rows(slice(max(imports, default=0) + 1, None))
    trials = _trial_rows(table)
    if trials.any():
        say(f"{table.source}: left out {counted(int(trials.sum()), 'row')} marked as a preview, test or spam")
    return table.rows(~trials)


def _modern_headings(headings: list[str], questions: list[str]) -> list[str]:
    """Name a legacy export's metadata, timing and browser columns from its second row."""
    modern = []
    for heading, question in zip(headings, questions, strict=True):
        measure = question.rpartition("-")[2]
        if re.fullmatch(r"v([1-9]|10)", folded(heading)):
            name = question
        elif folded(measure) in (*_TIMING, *_BROWSER) and "_" in heading:
            name = f"{heading.partition('_')[0]}_{measure}"
        else:
            name = heading
        modern.append(heading if name in modern or name in headings else name)
    return modern


def _trial_rows(table: Table) -> np.ndarray:
    trials = np.zeros(len(table), bool)
    for heading in filter(None, map(table.find, ("Status", "DistributionChannel"))):
        cells = table.text(heading)
        marked = [cell for cell, name in spellings(cells).items() if _is_trial(name)]
        trials |= cells.isin(marked).to_numpy(bool)
    return trials


def _is_trial(status: str) -> bool:
    if re.fullmatch(r"[0-9]{1,2}", status):
        return bool(int(status) & _TRIAL_FLAGS)
    return re.search(r"\b(preview|test|spam)\b", status.lower()) is not None


def metadata_headings(table: Table) -> list[str]:
    """Return the columns that a platform added, if the table is recognised as its export."""
    found = {*_qualtrics_metadata(table), *_google_forms_metadata(table), *_redcap_metadata(table)}
    return [heading for heading in table.headings if heading in found]


def _qualtrics_metadata(table: Table) -> list[str]:
    if not is_qualtrics(table):
        return []
    # A repeated heading has been numbered, by the reader or by pandas.
    written = {heading: re.sub(r"( \([0-9]+\)|\.[0-9]+)$", "", heading) for heading in table.headings}
    names = {folded(name) for name in written.values()} | set(map(folded, written))
    added = set(_LEGACY_METADATA) if "responseset" in names else set()
    for measures in (_TIMING, _BROWSER):
        # They come as a set, which tells them from a question called `favourite_browser`.
        for space in (" ", "_"):
            endings = [f"_{measure.replace(' ', space)}" for measure in measures]
            stems = [name.removesuffix(endings[0]) for name in names if name.endswith(endings[0])]
            added |= {stem + ending for stem in stems if stem + endings[2] in names for ending in endings}
    return [
        heading
        for heading, name in written.items()
        if folded(name) in added or _QUALTRICS_METADATA.fullmatch(folded(name)) or _is_order(name, names)
    ]


def _is_order(heading: str, names: set[str]) -> bool:
    """Tell whether a column records the order in which choices, questions or blocks were displayed."""
    if re.fullmatch(r".+_DO(_[0-9]+)?|FL_[0-9]+_DO_.+", heading):
        return True
    found = re.fullmatch(r"(.+)_do(?:_(.+))?", folded(heading))
    return found is not None and not names.isdisjoint(found.groups())


def _google_forms_metadata(table: Table) -> list[str]:
    by_name = {folded(heading): heading for heading in table.headings if heading not in table.unreadable}
    stamp = by_name.get("timestamp")
    if stamp is None or not len(table):
        return []
    # Google writes its dates with slashes, which a workbook or another locale may not keep.
    first = table.text(stamp).iloc[0]
    if NUMBER.fullmatch(first) or ("/" not in first and stamp != "Timestamp"):
        return []
    is_first = all(map(table.holds_ids, table.headings[: table.headings.index(stamp)]))
    if not is_first and by_name.keys().isdisjoint(_GOOGLE_ADDRESSES):
        return []
    return [by_name[name] for name in ("timestamp", "total score", *_GOOGLE_ADDRESSES) if name in by_name]


def _redcap_metadata(table: Table) -> list[str]:
    by_name = {folded(heading): heading for heading in table.headings if heading not in table.unreadable}
    # Some form's status is 2 or "Complete", where a question about completion would hold 0 or 1.
    statuses = ({*table.names(heading)} for name, heading in by_name.items() if name.endswith("_complete"))
    has_forms = "record_id" in by_name and any(
        cells & {"2", "Complete"} and cells <= _REDCAP_STATUSES for cells in statuses
    )
    if not has_forms and not any(name.startswith("redcap_") for name in by_name):
        return []
    added = re.compile(r"redcap_\w+|\w+_timestamp|\w+_complete")
    return [heading for name, heading in by_name.items() if added.fullmatch(name)]
