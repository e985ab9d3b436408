"""Keeping a labelled table's order, ids and other columns from giving its labels away.

The tests find plain give-aways. Passing them proves nothing, so the messages say what was kept.
"""

import hashlib
import re

import numpy as np
import pandas as pd
from scipy.special import ndtr
from scipy.stats import hypergeom

from cllbench.data.features.columns import ANY_DATE
from cllbench.data.features.pictures import PICTURE_SUFFIXES
from cllbench.data.tables.table import as_text
from cllbench.data.tables.values import MANY_ROWS, missing_cells
from cllbench.mechanism.intervals import FALSE_ALARM
from cllbench.messages import say, some, warn

# The rank correlations with the rows' places, over the table and within classes, that follow its order.
_FOLLOWS_OVERALL, _FOLLOWS_WITHIN = 0.9, 0.5


def disguised(
    frame: pd.DataFrame, ids: list[str], y: np.ndarray, K: int, *, shuffle: bool, seed: int | None
) -> tuple[pd.DataFrame, list[str], np.ndarray]:
    """Return the table, its id columns and its classes, without what was found to give the classes away.

    The rows are shuffled if their order depends on the class. `shuffle` always does so, and gives new ids.
    """
    shuffles = shuffle or _depends_on_class(y)
    causes = {}
    for heading, column in frame.items():
        if _copies_label(column, y, K):
            causes[heading] = "it gives the label away"
        elif _is_picture_column(column):
            _warn_of_paths(heading, column, y, K, shuffles)
        elif heading in ids and _depends_on_class(y[_sorting(column)]):
            causes[heading] = "the order of its ids gives the classes away"
        elif heading in ids and shuffle:
            causes[heading] = "--shuffle replaces the ids"
        elif shuffles and _follows_order(column, y):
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
        kept.append(f"the ids in {some(ids)}")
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


def _ranks(column: pd.Series) -> pd.Series:
    """Rank a column as numbers, dates or text, in which 9 comes before 10. An empty cell has no rank."""
    if column.dtype.kind in "iufM":
        return column.rank()
    cells = as_text(column).astype(object)
    cells = cells.mask(cells.isin(missing_cells(cells.unique())))
    numbers = pd.to_numeric(cells, errors="coerce")
    if numbers.count() == cells.count():
        return numbers.rank()
    if all(map(ANY_DATE.fullmatch, cells.dropna().unique())):
        # 01/02/2024 is two dates. The reading that gives the shorter steps is the one that may keep order.
        readings = (
            pd.to_datetime(cells, errors="coerce", format="mixed", dayfirst=d, utc=True)
            for d in (False, True)
        )
        return min((dates.rank() for dates in readings), key=lambda ranks: ranks.diff().abs().sum())
    return cells.map(
        lambda cell: re.sub(r"[0-9]+", lambda m: m[0].zfill(20), cell), na_action="ignore"
    ).rank()


def _sorting(column: pd.Series) -> np.ndarray:
    """Return the rows in a column's order. Ties are mixed, or the table's order would show through."""
    return np.lexsort((np.random.default_rng(0).random(len(column)), _ranks(column).to_numpy(float)))


def _follows_order(column: pd.Series, y: np.ndarray) -> bool:
    """Tell whether a column rises or falls with the rows' places.

    In a table sorted by class, so does a feature that merely differs between the classes. It does not do so
    within them.
    """
    ranks = _ranks(column).to_numpy(float, na_value=np.nan)
    both = pd.DataFrame({"rank": ranks, "place": np.arange(len(y))})[~np.isnan(ranks)].rank()
    if len(both) < MANY_ROWS and both["rank"].nunique() < len(y):
        return False
    if not abs(both.corr().iat[0, 1]) > _FOLLOWS_OVERALL:
        return False
    within = both - both.groupby(y[~np.isnan(ranks)]).transform("mean")
    return bool(abs(within.corr().iat[0, 1]) > _FOLLOWS_WITHIN)


def _copies_label(column: pd.Series, y: np.ndarray, K: int) -> bool:
    """Tell whether a column is the label under other names, or a flag for the sensitive class."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    if len(y) < 2 * len(values):
        return False
    return any(
        len(values) == size and np.array_equal(codes, pd.factorize(target)[0])
        for size, target in ((K + 1, y), (2, y == K))
    )


def _is_picture_column(column: pd.Series) -> bool:
    if column.dtype.kind in "iufbM":
        return False
    cells = list(filter(None, as_text(column).tolist()))
    return 2 * sum(cell.lower().endswith(PICTURE_SUFFIXES) for cell in cells) > len(cells)


def _warn_of_paths(heading: str, column: pd.Series, y: np.ndarray, K: int, shuffles: bool) -> None:
    """The paths of pictures are the features, so they stay whatever they give away."""
    paths = as_text(column).tolist()
    rows = [row for row, path in enumerate(paths) if path.lower().endswith(PICTURE_SUFFIXES)]
    sensitive = pd.Series(y[rows] == K)
    # Each depth of folders, and the file's name less its numbers.
    parts = pd.DataFrame([re.split(r"[/\\]", re.sub(r"[0-9]+(?=[^/\\]*$)", "", paths[row])) for row in rows])
    # Names that hardly repeat set any rows apart.
    repeating = (part for _, part in parts.fillna("").items() if 2 * part.nunique() <= len(part))
    if sensitive.nunique() == 2 and any(sensitive.groupby(part).nunique().max() == 1 for part in repeating):
        warn(f"the paths in column {heading!r} give the sensitive class away: move or rename the files")
    elif _depends_on_class(y[_sorting(column)]) or (shuffles and _follows_order(column, y)):
        warn(
            f"the paths in column {heading!r} keep an order that may give the classes away: rename the files"
        )
