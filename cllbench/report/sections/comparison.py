"""Which cells belong together, and their means over seeds.

A *setting* is a data set, model, recipe and kind of design. A *point* is a setting at one (K, L, n).
A *series* is a method with one φ, version and search, and one value of whatever `--vary` varies.
Only cells of one point and one series, which differ in the seed alone, are averaged.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from cllbench.messages import one_line
from cllbench.report.text import HASH_LENGTH, differs, name_parts
from cllbench.report.view import (
    METRICS,
    Metric,
    View,
    assignments,
    changes,
    row_names,
    varied_numbers,
    varied_settings,
)
from cllbench.study.columns import DESIGN, IDEAL_DESIGN, LEAKS, RECIPE, SEARCHED, VARIABLE
from cllbench.study.store import MISSING

SETTING = [
    *("data", "encoder", "respondent_label", "data_hash", "sensitive", "prior", "model", "model_version"),
    *RECIPE,
    *DESIGN,
]
SIZES = ["K", "L", "n"]
_SERIES = ["method", "phi", "method_version", "declaration"]
_VARIED = "varied"
_SCORES = [
    *METRICS,
    "error_lower",
    "error_upper",
    "oracle",
    "bayes_accuracy",
    "sensitive_share",
    "worst_posterior",
    "n_validation",
    "trials",
    "epsilon",
    *LEAKS,
]
# Seeds whose scores differ by less than this agree.
_ROUNDING = 1e-12
# Seeds that all give the same difference have no interval. So many agree by chance under 5% of the time.
_SEEDS_FOR_A_SIGN_TEST = 6
_HASHES = {
    "data_hash": "content",
    "model_version": "model version",
    "method_version": "version",
    "declaration": "declaration",
}


@dataclass(frozen=True)
class Comparison:
    # Each is indexed by the number that the others refer to it by.
    settings: pd.DataFrame  # SETTING, epsilon (where that names it), name
    series: pd.DataFrame  # method, changes, row (its name for flags), name, is_renamed, variant, ceiling
    points: pd.DataFrame  # setting, K, L, n, scored (how many series have a mean), best (a series, or -1)
    # point, series, seed, key, status, the scores, selection_bias and covered. Then the chosen metric as
    # `score`; its `difference` from the reference's or else the best's; and its `gap` to the best, where
    # worse is negative.
    cells: pd.DataFrame
    # Indexed by (point, series): planned, failed, shows_sd, and for each score its mean, SCORE_count,
    # SCORE_half (of its 95% interval) and SCORE_bar (that, or the standard deviation if `shows_sd`).
    means: pd.DataFrame
    # By series, with a column for each number that `--vary` varied. It is NaN where a series has none.
    varied: pd.DataFrame
    view: View

    @property
    def metric(self) -> Metric:
        return self.view.metric

    @property
    def reference(self) -> int | None:
        """The first series of the reference method."""
        return _reference(self.series, self.view)

    def at(self, point: int) -> pd.DataFrame:
        """Return the means at one point, by series."""
        return self.means.loc[point]

    def winners(self, point: int) -> pd.Series:
        """Return which series share the best mean at a point, where there are two or more to choose from."""
        scores = self.at(point)["score"]
        rivals = self.metric.sign * scores.mask(self.series["ceiling"].reindex(scores.index))
        return (rivals.max() - rivals < _ROUNDING) & (rivals.count() > 1)

    def done_at(self, point: int) -> pd.DataFrame:
        """Return the cells of one point that have a result."""
        return self.cells[(self.cells["point"] == point) & (self.cells["status"] == "ok")]

    def without_ceilings(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Leave out the rows whose `series` sees true labels."""
        return rows[~rows["series"].map(self.series["ceiling"]).astype(bool)]

    def name(
        self, point: int, axes: Sequence[str] = SIZES, *, setting: bool = True, without: Sequence[str] = ()
    ) -> str:
        """Name a point by its setting, less the axes `without`, and by its values on `axes`."""
        names = setting_names(self.settings, self.view, without) if without else self.settings["name"]
        parts = [names[self.points.at[point, "setting"]]] if setting else []
        return ", ".join(parts + [f"{axis} = {self.points.at[point, axis]}" for axis in axes])

    def row_name(self, series: int) -> str:
        name, ceiling = self.series.loc[series, ["name", "ceiling"]]
        return f"{name} (ceiling)" if ceiling else name

    def foremost(self, points: pd.DataFrame, most: int) -> pd.DataFrame:
        """Keep at most `most` of `points`, in their order, taking the foremost of each setting in turn."""
        turn = foremost_first(points).groupby("setting").cumcount().sort_index()
        return points.loc[turn.sort_values(kind="stable").index[:most].sort_values()]

    def references(self, most: int) -> pd.DataFrame:
        """Return the foremost point of each of the first `most` settings that have a result."""
        scored = self.scored()
        return self.foremost(scored, min(most, scored["setting"].nunique()))

    def scored(self) -> pd.DataFrame:
        return self.points[self.points["scored"] > 0]

    def described(self) -> pd.DataFrame:
        """Return the scored points, with their settings' columns and their worst posterior."""
        posterior = self.means["worst_posterior"].groupby("point").mean()
        return self.scored().join(self.settings[SETTING], on="setting").join(posterior)


def compare(results: pd.DataFrame, view: View | None = None) -> Comparison:
    view = view or View()
    cells = (
        results[[*SIZES, "seed"]]
        .astype("int64")
        .assign(
            **{name: results[name] for name in ("key", "status", "params", "param_grid", *SEARCHED.values())}
        )
    )
    done = cells["status"] == "ok"
    cells[_SCORES] = results[_SCORES].astype(float).where(done, axis=0)
    # With no error there is nothing to be told, so such cells belong together whatever they say.
    told = results["told"].where((results["evasive"] > 0) | (results["careless"] > 0), "yes")
    cells["setting"], settings = _distinct(_unvaried_settings(results).assign(told=told))
    # A careless rate that was made from an ε has many digits, and is better known by that ε.
    has_long_rate = settings["careless"] != settings["careless"].round(6)
    epsilons = results["epsilon"].astype(float).groupby(cells["setting"])
    settings["epsilon"] = epsilons.first().where(has_long_rate & (epsilons.nunique(dropna=False) == 1))
    # A method that sees true labels is listed last, and competes with none.
    ceiling = results["method"].isin(results.loc[results["needs"] == "true labels", "method"])
    kinds = results[_SERIES].assign(changes=changes(results), ceiling=ceiling)
    cells["series"], series = _distinct(kinds.sort_values("ceiling", kind="stable"))
    series = named_series(series, view)
    cells["point"], points = _distinct(cells[["setting", *SIZES]].sort_values(["setting", *SIZES]))

    # Merged folders may hold one seed twice, under keys that differ in something that is not a column.
    cells = cells.loc[(~done).sort_values(kind="stable").index]
    cells = cells.drop_duplicates(["point", "series", "seed"]).sort_index()
    cells["selection_bias"] = cells["oracle"] - cells["accuracy"]
    is_certified = cells[["accuracy", "error_lower"]].notna().all(axis=1)
    cells["covered"] = is_covered(cells).astype(float).where(is_certified)

    accuracy = cells.groupby(["point", "series"])["accuracy"].mean().dropna()
    points["scored"] = accuracy.groupby("point").size().reindex(points.index, fill_value=0)
    cells["score"] = cells[view.metric.column] * view.metric.factor
    scores = cells.groupby(["point", "series"])["score"].mean().dropna()
    points["best"] = _best(view.metric.sign * scores, series).reindex(points.index, fill_value=-1)
    best, reference = cells["point"].map(points["best"]), _reference(series, view)
    cells["gap"] = view.metric.sign * _paired_differences(cells, best)
    cells["difference"] = _paired_differences(cells, best if reference is None else reference)

    settings["name"] = setting_names(settings, view)
    series["variant"] = series.groupby("method").cumcount()
    varied = varied_numbers(results).groupby(cells["series"]).first()
    return Comparison(settings, series, points, cells, _means(cells, view.shows_sd), varied, view)


def _unvaried_settings(results: pd.DataFrame) -> pd.DataFrame:
    """Return each cell's setting. What `--vary` varies sets series apart, and not settings."""
    settings = results[SETTING]
    varied = [VARIABLE[name] for name in varied_settings(results)]
    followers = {column for columns in varied for column in columns[1:]} - {columns[0] for columns in varied}
    others = [column for column in SETTING if column not in followers]
    # A column that only follows from a varied one says nothing more. If a flag has set it, it does.
    idle = [column for column in followers if not differs(settings, column, others).any()]
    return settings.assign(**dict.fromkeys([*(columns[0] for columns in varied), *idle], _VARIED))


def is_covered(cells: pd.DataFrame) -> pd.Series:
    """Return whether each cell's certificate holds its test error."""
    return (1 - cells["accuracy"]).between(cells["error_lower"] - 1e-9, cells["error_upper"] + 1e-9)


def foremost_first(points: pd.DataFrame) -> pd.DataFrame:
    """Sort by the most methods, and then by the largest K, the smallest L and the largest n."""
    return points.sort_values(["scored", *SIZES], ascending=[False, False, True, False], kind="stable")


def _half_widths(deviation: pd.Series, count: pd.Series) -> pd.Series:
    """Return half the 95% t interval of each mean, or NaN where the values agree and so show no spread."""
    quantiles = {size: stdtrit(size - 1, 0.975) if size > 1 else np.nan for size in count.unique()}
    return count.map(quantiles) * deviation.where(deviation > _ROUNDING) / np.sqrt(count)


def is_clear(means: pd.DataFrame, difference: str) -> pd.Series:
    """Return whether each mean of paired differences is clearly not zero."""
    size, half = means[difference].abs(), means[f"{difference}_half"]
    is_unanimous = half.isna() & (means[f"{difference}_count"] >= _SEEDS_FOR_A_SIGN_TEST)
    return (size > half) | (is_unanimous & (size > _ROUNDING))


def t_half_width(values: pd.Series) -> float:
    """Return half the 95% t interval of the values' mean, as the report gives it."""
    return _half_widths(pd.Series(values.std()), pd.Series(values.count())).item()


def summary(values: pd.Series, name: str, view: View) -> dict[str, float]:
    """Summarise one value a seed, as `Comparison.means` would under `name`."""
    bar = values.std() if view.shows_sd else t_half_width(values)
    return {name: values.mean(), f"{name}_bar": bar, f"{name}_count": values.count()}


def _distinct(rows: pd.DataFrame) -> tuple[pd.Series, pd.DataFrame]:
    """Number the distinct rows in order of appearance, and return each row's number and those rows."""
    codes = pd.DataFrame({name: pd.factorize(column)[0] for name, column in rows.items()}, index=rows.index)
    numbers = codes.groupby(list(codes), sort=False).ngroup()
    return numbers, rows[~numbers.duplicated()].reset_index(drop=True)


def _reference(series: pd.DataFrame, view: View) -> int | None:
    if view.reference is None:
        return None
    is_row = series["row"].str.casefold() == view.reference
    return int((is_row if is_row.any() else series["method"] == view.reference).idxmax())


def _best(merits: pd.Series, series: pd.DataFrame) -> pd.Series:
    rivals = merits.reset_index()
    rivals = rivals[~rivals["series"].map(series["ceiling"]).astype(bool)]
    ordered = rivals.sort_values("score", ascending=False, kind="stable")
    return ordered.drop_duplicates("point").set_index("point")["series"]


def _paired_differences(cells: pd.DataFrame, series: pd.Series | int) -> pd.Series:
    """Return each cell's score, less that of `series` at the same point and seed."""
    theirs = cells["score"].where(cells["series"] == series)
    return cells["score"] - theirs.groupby([cells["point"], cells["seed"]]).transform("max")


def _means(cells: pd.DataFrame, shows_sd: bool) -> pd.DataFrame:
    groups = cells.assign(failed=~cells["status"].isin(["ok", MISSING])).groupby(["point", "series"])
    columns = {"planned": groups.size(), "failed": groups["failed"].sum(), "shows_sd": shows_sd}
    for score in (*_SCORES, "selection_bias", "covered", "score", "gap", "difference"):
        count, deviation = groups[score].count(), groups[score].std()
        half = _half_widths(deviation, count)
        columns[f"{score}_bar"] = deviation.where(half.notna()) if shows_sd else half
        columns |= {score: groups[score].mean(), f"{score}_half": half, f"{score}_count": count}
    return pd.DataFrame(columns)


def setting_names(settings: pd.DataFrame, view: View, without: Sequence[str] = ()) -> list[str]:
    """Name each setting by its data, its model, and whatever else sets it apart."""
    shown = {
        "data": pd.Series(True, index=settings.index),
        "encoder": settings["encoder"].notna(),
        "respondent_label": settings["respondent_label"].notna(),
        "data_hash": differs(settings, "data_hash", ["data", "encoder", "respondent_label"]),
        "sensitive": differs(settings, "sensitive", ["data"]),
        "prior": settings["prior"].notna(),
        **{axis: settings[axis] != ideal for axis, ideal in IDEAL_DESIGN.items()},
        "epsilon": settings["epsilon"].notna() & ("careless" not in without),
        "model": pd.Series(True, index=settings.index),
        **{name: differs(settings, name, ["data", "model"]) for name in RECIPE},
        "fine_tune": settings["fine_tune"].eq(True),
        "thin": settings["thin"].notna(),
        "encoder_lr_factor": differs(settings, "encoder_lr_factor", ["data", "model", "fine_tune"]),
        "model_version": differs(settings, "model_version", ["data", "model", "widths", "depth"]),
    }
    shown["careless"] &= ~shown["epsilon"]
    named = settings.assign(**{column: settings[column].map(view.shown_name) for column in ("data", "model")})
    shown = {column: where for column, where in shown.items() if column not in without}
    return [", ".join(parts) for parts in name_parts(named, shown, described)]


def named_series(series: pd.DataFrame, view: View) -> pd.DataFrame:
    """Name each series by its method, its changes, and its φ and version where it has several."""
    rows = row_names(series["method"], series["changes"])
    renamed = rows.str.casefold().map(view.names).astype(object)
    shown = {
        "method": pd.Series(True, index=series.index),
        "phi": differs(series, "phi", ["method"]),
        "method_version": differs(series, "method_version", ["method", "phi"]),
        "declaration": differs(series, "declaration", ["method", "phi", "method_version", "changes"]),
        "changes": series["changes"].astype(bool) & renamed.isna(),
    }
    methods = renamed.fillna(series["method"].map(view.shown_name))
    named = series.assign(method=methods, changes=series["changes"].map(assignments))
    parts = name_parts(named, shown, described)
    names = [f"{name} ({', '.join(rest)})" if rest else name for name, *rest in parts]
    return series.assign(row=rows, name=names, is_renamed=renamed.notna() | series["method"].isin(view.names))


def described(column: str, value: object) -> str:
    """Put one column's value into words."""
    text = one_line("none" if value is None else str(value))
    if column in _HASHES:
        return f"{_HASHES[column]} {text[:HASH_LENGTH]}"
    if column == "fine_tune":
        return "fine-tuned"
    if column == "thin":
        return "test rows not thinned"
    if column == "told":
        return "told" if value == "yes" else "not told"
    if column == "recorded":
        return "shown sets" if value == "yes" else "answers alone"
    if column == "epsilon":
        return f"ε = {value:.6g}"
    if column in IDEAL_DESIGN:
        return f"{column} {value:.6g}"
    if column in SIZES:
        return f"{column} = {text}"
    if column in ("data", "encoder", "model", "method", "phi", "changes"):
        return text
    return f"{column_words(column)} {text}"


def column_words(column: str) -> str:
    return (column if column == "rates" else SEARCHED.get(column, column)).replace("_", " ")
