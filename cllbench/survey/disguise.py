"""Keeping a labelled table's order, ids and other columns from giving its labels away.

A plain copy of the label is dropped, as is an export's metadata. Ids, and other codes that never repeat, are
dropped if some class's stand together, or lean high or low. The rows are shuffled if the same holds for their
order. A column that is found to follow the old order, such as a date or a batch, is then dropped.

The tests find plain give-aways. Passing them proves nothing, so the messages say what was kept.
"""

import hashlib
import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format
from scipy.special import ndtr
from scipy.stats import hypergeom, rankdata

from cllbench.data.features.columns import column_kind
from cllbench.data.features.encoding import Kind
from cllbench.data.features.pictures import PICTURE_SUFFIXES
from cllbench.data.tables.numbers import plain_numbers
from cllbench.data.tables.table import Table
from cllbench.data.tables.values import MANY_ROWS, counts_rows
from cllbench.mechanism.intervals import FALSE_ALARM
from cllbench.messages import quoted, say, warn

# The rank correlations with the rows' places, over the table and within classes, that follow its order.
_FOLLOWS_OVERALL, _FOLLOWS_WITHIN = 0.9, 0.5
_STRAY_CELLS = 0.1
_CELLS_TRIED = 5
_FEWEST_APART = 3


def disguised(
    frame: pd.DataFrame, ids: list[str], y: np.ndarray, K: int, *, shuffle: bool, seed: int | None
) -> tuple[pd.DataFrame, list[str], np.ndarray]:
    """Return the table, its id columns and its classes, without what was found to give the classes away.

    The rows are shuffled if their order depends on the class. `shuffle` always does so, and gives new ids.
    """
    is_ordered = _depends_on_class(y)
    table, shuffles, causes = Table(frame, "the table"), shuffle or is_ordered, {}
    for heading, column in frame.items():
        kind = column_kind(table, heading, alone=True)
        numbers = plain_numbers(table, heading)
        names_rows = heading in ids or kind is Kind.IDS or (numbers is not None and counts_rows(numbers))
        if _copies_label(column, y, K):
            causes[heading] = "it gives the label away"
        elif kind is Kind.PICTURES:
            _warn_of_paths(table, heading, y, K, shuffles)
        elif names_rows and _depends_on_class(y[_sorting(table, heading)]):
            causes[heading] = "the order of its ids gives the classes away"
        elif numbers is not None and _numbers_sensitive_rows(numbers, y == K):
            causes[heading] = "it numbers the sensitive rows apart from the others"
        elif names_rows and shuffle:
            causes[heading] = "--shuffle replaces the ids"
        elif (shuffles and _follows_order(table, heading, y)) or (is_ordered and _stands_in_runs(column)):
            causes[heading] = "it follows the old order of the rows"
    for heading, cause in causes.items():
        say(f"left out column {heading!r}: {cause}")
    order = _secret_order(frame, y, seed) if shuffles else np.arange(len(y))
    frame = frame.drop(columns=list(causes)).iloc[order].reset_index(drop=True)
    ids = [heading for heading in ids if heading not in causes]
    if shuffle:
        say("the rows are shuffled, and have new ids")
    else:
        _say_what_was_kept(ids, shuffles)
    if not ids:
        ids = ["id"]
        frame.insert(0, "id", np.arange(1, len(frame) + 1))
    return frame, ids, y[order]


def _say_what_was_kept(ids: list[str], shuffled: bool) -> None:
    kept = [] if shuffled else ["the order of the rows"]
    if shuffled:
        say("the order of the rows gave the classes away, so they are shuffled")
    if ids:
        kept.append(f"the ids in {quoted(ids)}")
    if kept:
        say(
            f"kept {' and '.join(kept)}. Not every pattern can be found: --shuffle shuffles and gives new ids"
        )


def _secret_order(frame: pd.DataFrame, y: np.ndarray, seed: int | None) -> np.ndarray:
    """Draw a permutation. A seed can be guessed, so it is mixed with the labelled table in its old order."""
    if seed is None:
        return np.random.default_rng().permutation(len(y))
    rows = pd.util.hash_pandas_object(frame.assign(**{" label": y}), index=False).to_numpy()
    secret = int.from_bytes(hashlib.sha256(rows.tobytes()).digest())
    return np.random.default_rng([seed, secret]).permutation(len(y))


def _depends_on_class(y: np.ndarray) -> bool:
    """Tell whether some class's rows stand together, or lean towards one end, more than chance allows."""
    n, sizes = len(y), np.bincount(y)
    runs = np.bincount(y[np.append(True, y[1:] != y[:-1])], minlength=len(sizes))
    places = np.bincount(y, np.arange(n) - (n - 1) / 2)
    runs, places, sizes = (values[(sizes > 0) & (sizes < n)] for values in (runs, places, sizes))
    # In a shuffled table a class's runs are hypergeometric, and the sum of its places is Wilcoxon's.
    together = hypergeom.cdf(runs, n, n - sizes + 1, sizes)
    leaning = 2 * ndtr(-np.abs(places) / np.sqrt(sizes * (n - sizes) * ((n + 1) / 12)))
    return bool((np.minimum(together, leaning) * 2 * len(sizes) < FALSE_ALARM).any())


def _sort_keys(table: Table, heading: str) -> tuple[np.ndarray, bool]:
    """Return numbers in a column's order, with NaN for an empty cell, and whether they stand for dates."""
    if (numbers := plain_numbers(table, heading)) is not None:
        return numbers, False
    codes, cells = pd.factorize(pd.Series(table.names(heading)).replace("", None))
    dates = [_dates(cells, dayfirst)[codes] for dayfirst in (False, True)]
    # 01/02/2024 is two dates. The reading that gives the shorter steps is the one that may keep order.
    if readings := [days for days in dates if np.mean(np.isnan(days[codes >= 0])) < _STRAY_CELLS]:
        days = min(readings, key=lambda days: np.nansum(np.abs(np.diff(days))))
        return np.where(codes < 0, np.nan, days), True
    # Padded digits put 9 before 10.
    padded = pd.Series([re.sub(r"[0-9]+", lambda found: found[0].zfill(20), cell) for cell in cells])
    return np.append(padded.rank().to_numpy(float), np.nan)[codes], False


def _dates(cells: pd.Index, dayfirst: bool) -> np.ndarray:
    """Read cells as days, in the format of the first date. Any other is NaN, as is one more at the end."""
    with warnings.catch_warnings(action="ignore"):
        formats = (guess_datetime_format(cell, dayfirst=dayfirst) for cell in cells[:_CELLS_TRIED])
        found = next(filter(None, formats), None)
    if found is None:
        return np.full(len(cells) + 1, np.nan)
    dates = pd.to_datetime(cells, format=found, errors="coerce", utc=True)
    return np.append((dates - dates.min()) / pd.Timedelta(days=1), np.nan)


def _sorting(table: Table, heading: str) -> np.ndarray:
    """Return the rows in a column's order. Ties are mixed, or the table's order would show through."""
    return np.lexsort((np.random.default_rng(0).random(len(table)), _sort_keys(table, heading)[0]))


def _follows_order(table: Table, heading: str, y: np.ndarray) -> bool:
    """Tell whether a column rises or falls with the rows' places.

    In a table sorted by class, so does a measurement that merely differs between the classes. It does not do
    so within them.
    """
    keys, are_dates = _sort_keys(table, heading)
    filled = ~np.isnan(keys)
    if filled.sum() < MANY_ROWS and len(np.unique(keys[filled])) < len(y):
        return False
    both = pd.DataFrame({"rank": rankdata(keys[filled]), "place": np.arange(filled.sum())})
    if not abs(both.corr().iat[0, 1]) > _FOLLOWS_OVERALL:
        return False
    within = both - both.groupby(y[filled]).transform("mean")
    return are_dates or bool(abs(within.corr().iat[0, 1]) > _FOLLOWS_WITHIN)


def _stands_in_runs(column: pd.Series) -> bool:
    """Tell whether a column's equal values stand together, as those of a batch or a day do."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    runs = 1 + int(np.count_nonzero(np.diff(codes)))
    return 2 < len(values) <= len(codes) / 2 and runs <= (1 + _STRAY_CELLS) * len(values)


def _numbers_sensitive_rows(numbers: np.ndarray, is_sensitive: np.ndarray) -> bool:
    """Tell whether whole numbers that never repeat give the sensitive rows a range of their own."""
    if is_sensitive.sum() < _FEWEST_APART or (numbers % 1 != 0).any() or pd.Index(numbers).has_duplicates:
        return False
    theirs, others = numbers[is_sensitive], numbers[~is_sensitive]
    return not ((others > theirs.min()) & (others < theirs.max())).any()


def _copies_label(column: pd.Series, y: np.ndarray, K: int) -> bool:
    """Tell whether a column is the label under other names, or a flag for the sensitive class."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    if len(y) < 2 * len(values):
        return False
    return any(
        len(values) == size and np.array_equal(codes, pd.factorize(target)[0])
        for size, target in ((K + 1, y), (2, y == K))
    )


def _warn_of_paths(table: Table, heading: str, y: np.ndarray, K: int, shuffles: bool) -> None:
    """The paths of pictures are the features, so they stay whatever they give away."""
    paths = table.text(heading).tolist()
    rows = [row for row, path in enumerate(paths) if path.lower().endswith(PICTURE_SUFFIXES)]
    sensitive = pd.Series(y[rows] == K)
    # Each depth of folders, and the file's name less its numbers.
    parts = pd.DataFrame([re.split(r"[/\\]", re.sub(r"[0-9]+(?=[^/\\]*$)", "", paths[row])) for row in rows])
    # Names that hardly repeat set any rows apart.
    repeating = (part for _, part in parts.fillna("").items() if 2 * part.nunique() <= len(part))
    if sensitive.nunique() == 2 and any(sensitive.groupby(part).nunique().max() == 1 for part in repeating):
        warn(f"the paths in column {heading!r} give the sensitive class away: move or rename the files")
    elif _depends_on_class(y[_sorting(table, heading)]) or (shuffles and _follows_order(table, heading, y)):
        warn(
            f"the paths in column {heading!r} keep an order that may give the classes away: rename the files"
        )
