"""What a grid draws its rows from, and how a data set's rows are split."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cllbench.data.datasets.catalogue import load_dataset, warn_of_table_flags
from cllbench.data.datasets.dataset import Dataset, RawMatrix
from cllbench.data.datasets.gaussian import Gaussian
from cllbench.data.datasets.splits import Split, Task, scaled_split
from cllbench.data.features.columns import constant_warnings, row_number_warnings
from cllbench.data.features.encoding import Encoder
from cllbench.data.features.media import models_for
from cllbench.data.features.scaling import ScalingRule
from cllbench.data.features.tfidf import TFIDF_WIDTH, Tfidf
from cllbench.data.tables.options import AS_WRITTEN, Reading
from cllbench.data.tables.values import MANY_ROWS, Names
from cllbench.errors import InputError, unknown
from cllbench.identity import content_key, derived_seed
from cllbench.messages import counted, quoted, say, warn

_TEST_SHARE = _VALIDATION_SHARE = 0.2  # each of what is left: 64/16/20
_TOLERATED_REPEATS = 0.02
FEWEST_SENSITIVE_ROWS = 20


class DatasetSource:
    """A data set in an order set by its raw rows, so no split depends on a file's order or an encoder."""

    def __init__(self, dataset: Dataset, *, fine_tune: bool = False) -> None:
        self.name, self.classes, self.image_shape = dataset.name, dataset.classes, dataset.image_shape
        self.all_K = self.most_K = len(dataset.classes) - 1
        self._encoder = dataset.encoder
        encoder = dataset.encoder or Encoder()
        self._items = dataset.items[encoder.tuned_medium(self.name)] if fine_tune else None
        self.encoder_label, self.blocks = encoder.label, encoder.blocks
        self.category_spans = encoder.category_spans
        self._features, self._term_counts = np.ascontiguousarray(dataset.features), dataset.term_counts
        self._labels, self._notes, self._class_codes = dataset.labels, dataset.notes, dataset.class_codes
        self._respondent_labels = dataset.respondent_labels
        raw = dataset.raw or RawMatrix(self._features, image_shape=self.image_shape)
        order = raw.order()
        in_memory = raw if isinstance(raw, RawMatrix) else RawMatrix(self._features)
        self._distinct_rows = in_memory.distinct_rows()
        is_test = dataset.is_test
        self._pools = [order] if is_test is None else [order[~is_test[order]], order[is_test[order]]]
        self._counts = [np.bincount(self._labels[pool], minlength=len(self.classes)) for pool in self._pools]

        order, digest = np.concatenate(self._pools), hashlib.sha256()
        for chunk in raw.chunks(order):
            digest.update(chunk)
        # Splits are seeded without the labels, so that test labels cannot reach training even through a seed.
        self._features_digest = digest.hexdigest()
        digest.update(self._labels[order].astype(np.int64).data)
        self.raw_digest = content_key(digest.hexdigest(), self.classes, raw.image_shape, len(self._pools[0]))
        media = [medium.identity for medium in encoder.media if medium.label]
        self.population_digest = content_key(self.raw_digest, media) if media else self.raw_digest

        # A column's kind, like its being numbers or categories, is settled for all splits at once.
        plain = self._plain() if is_test is None else self._plain()[~is_test]
        self.scaling = ScalingRule.of(plain, self.blocks, shared=True if self.image_shape else None)
        # A table's splits depend on that rule. A population is not scaled, so its hash ignores it.
        self.digest = self.population_digest
        if self.scaling.shared and not self.image_shape:
            self.digest = content_key(self.population_digest, "shared")
        elif len(self.scaling.sparse):
            self.digest = content_key(self.population_digest, "sparse")
        if self._respondent_labels is not None:
            answered_by = hashlib.sha256(self._respondent_labels[order].astype(np.int64).data).hexdigest()
            self.digest = content_key(self.digest, answered_by)

    def _plain(self) -> np.ndarray:
        """Return the columns that are neither pixels nor an encoder's."""
        return self._features[:, : 0 if self.image_shape else self.feature_count(0) - sum(self.blocks)]

    def describe(self, sensitive: Sequence[str]) -> None:
        """Say what was read, and warn of what could not be learned from."""
        rows = dict(zip(self.classes, np.sum(self._counts, axis=0).tolist(), strict=True))
        say(_summary_line(self.name, rows, self.feature_count(0), sensitive))
        for note in self._notes or (self._encoder.descriptions() if self._encoder else ()):
            say(f"  {note}")
        names = self._encoder.column_names if self._encoder else None
        warnings = row_number_warnings(self._plain(), names)
        warnings += _rare_class_warnings({name: rows[name] for name in sensitive})
        if self._term_counts is None or not (self._term_counts.max(0) - self._term_counts.min(0)).nnz:
            warnings += constant_warnings(self._features)
        warnings += self._repeat_warnings()
        for warning in warnings:
            warn(f"{self.name}: {warning}")

    def _repeat_warnings(self) -> list[str]:
        """Point out copies of rows, which a random split puts on both of its sides."""
        n, distinct = len(self._labels), self._distinct_rows
        if n - distinct <= _TOLERATED_REPEATS * n:
            return []
        # Rows of coarse columns coincide by chance, but pictures, texts and two measurements do not.
        fine = sum(2 * len(np.unique(column)) > distinct >= MANY_ROWS for column in self._plain().T)
        if fine < 2 and not (self.image_shape or self.blocks):
            return []
        return [
            f"{n - distinct:,} of {n:,} rows repeat another's features. A test row may also be a training "
            "row, which flatters the scores: remove the copies"
        ]

    def sensitive_named(self, name: str | None) -> str:
        return sensitive_class(name, self.classes, self._class_codes, f"class of {self.name}")

    def feature_count(self, K: int) -> int:
        return int(self._features.shape[1]) + (0 if self._term_counts is None else TFIDF_WIDTH)

    def all_rows(self, task: Task) -> int:
        """Count the training rows, which are 0 if some part would be empty or the prior is out of reach."""
        sizes = self._part_sizes(task)
        return sizes[0] if min(sizes) > 0 else 0

    most_rows = all_rows

    def held_out_rows(self, task: Task, n: int) -> int:
        return sum(self._part_sizes(task, n)[1:])

    def class_names(self, task: Task) -> tuple[str, ...]:
        return (*[name for name in self.classes if name != task.sensitive][: task.K], task.sensitive)

    def class_shares(self, task: Task) -> np.ndarray:
        """Return the (K+1,) shares, over all of the task's rows."""
        codes = self._codes(task.K, task.sensitive)
        counts = np.bincount(codes[codes >= 0], np.sum(self._counts, axis=0)[codes >= 0])
        share = counts[-1] / counts.sum() if task.prior is None else task.prior
        return np.append(counts[:-1] / counts[:-1].sum() * (1 - share), share)

    def split(
        self, task: Task, n: int, seed: int, *, by_channel: bool = False, as_read: bool = False
    ) -> Split:
        """With `by_channel`, images are scaled as suits convolutions: alike at every position.

        With `as_read`, nothing is scaled.
        """
        codes = self._codes(task.K, task.sensitive)
        stream = derived_seed(self._features_digest, task.K, int(codes.argmax()), task.prior, seed)
        y = codes[self._labels]
        pools = [pool[y[pool] >= 0] for pool in self._pools]
        if task.thin == "train" and len(pools) == 1:
            pools = _with_test_pool(pools[0], y == task.K, np.random.default_rng([stream, 2]))
        rows = _shuffled(pools[0], y, task, np.random.default_rng([stream, 0]))
        if len(pools) > 1:
            rows = np.append(rows, _shuffled(pools[1], y, task.as_tested, np.random.default_rng([stream, 1])))
        training, validation, test = np.split(rows, np.cumsum(self._part_sizes(task, n))[:2])
        chosen = training[:n], validation, test
        features, encoder = self.unscaled(chosen)
        parts = [(x, y[part], part) for x, part in zip(features, chosen, strict=True)]
        rule = ScalingRule(channels=self.image_shape[0]) if by_channel and self.image_shape else self.scaling
        split = scaled_split(
            parts,
            ScalingRule(as_read=True) if as_read else rule,
            K=task.K,
            seed=stream,
            encoder=encoder,
            image_shape=self.image_shape,
        )
        if self._items is not None and encoder:
            tunable = encoder.tunable(self._items, split.training.scaling)
            split = split._replace(training=replace(split.training, tunable=tunable))
        if self._respondent_labels is None:
            return split
        # Whoever takes themselves for a class that is left out finds no label, as a sensitive row does.
        respondent_y = np.where(codes < 0, task.K, codes)[self._respondent_labels]
        answering = [replace(part, respondent_y=respondent_y[part.rows]) for part in split[:2]]
        return split._replace(training=answering[0], validation=answering[1])

    def population(self, K: int, sensitive: str) -> tuple[np.ndarray, np.ndarray]:
        """Return every row of the kept classes, unscaled, and its class in 0..K."""
        y, order = self._codes(K, sensitive)[self._labels], np.concatenate(self._pools)
        rows = order[y[order] >= 0]
        return self.unscaled([rows])[0][0], y[rows]

    def unscaled(self, parts: Sequence[np.ndarray]) -> tuple[list[np.ndarray], Encoder | None]:
        """Return each part's features, and what gave them. Only the first part's rows fit TF-IDF."""
        if self._encoder is None or self._term_counts is None:
            return [self._features[rows] for rows in parts], self._encoder
        reduction = Tfidf.fit(self._term_counts[parts[0]])
        features = [
            np.hstack([self._features[rows], reduction.apply(self._term_counts[rows])]) for rows in parts
        ]
        return features, self._encoder.with_tfidf(reduction)

    def bayes_accuracy(self, task: Task) -> float | None:
        return None

    def _codes(self, K: int, sensitive: str) -> np.ndarray:
        """Return each class's index in 0..K, or -1 if it is left out."""
        index = self.classes.index(sensitive)
        codes = np.full(len(self.classes), -1)
        codes[np.delete(np.arange(len(codes)), index)[:K]] = np.arange(K)
        codes[index] = K
        return codes

    def _part_sizes(self, task: Task, n: int | None = None) -> tuple[int, int, int]:
        """Count the rows left for training, those for validation beside n of them, and those for testing."""
        codes = self._codes(task.K, task.sensitive)
        is_sensitive, is_other = codes == task.K, (codes >= 0) & (codes < task.K)
        pools = [(int(counts[is_sensitive].sum()), int(counts[is_other].sum())) for counts in self._counts]
        if task.thin == "train" and len(pools) == 1:
            (sensitive, others), tested = pools[0], [round(count * _TEST_SHARE) for count in pools[0]]
            pools = [(sensitive - tested[0], others - tested[1]), (tested[0], tested[1])]
        priors = task.prior, task.as_tested.prior
        rest, *official = (sum(_thinned(*pool, prior)) for pool, prior in zip(pools, priors, strict=False))
        test = official[0] if official else round(rest * _TEST_SHARE)
        rest -= 0 if official else test
        validation = task.validation_rows(n or 0, usual=round(rest * _VALIDATION_SHARE))
        if task.validation and task.validation < 1:
            most = max(1, round(rest * task.validation))
            validation = min(validation, most) if n and n < rest - most else most
        return rest - validation, validation, test


def _thinned(sensitive: int, others: int, prior: float | None) -> tuple[int, int]:
    """Count the most sensitive and other rows that can be kept with a sensitive share of `prior`."""
    if prior is None:
        return sensitive, others
    odds = prior / (1 - prior)
    kept = round(min(sensitive, others * odds)), round(min(others, sensitive / odds))
    return kept if min(kept) > 0 else (0, 0)


def _with_test_pool(
    rows: np.ndarray, is_sensitive: np.ndarray, generator: np.random.Generator
) -> list[np.ndarray]:
    """Set aside the same share of the sensitive rows and of the others, so that every seed leaves as many."""
    groups = [generator.permutation(rows[is_sensitive[rows] == kind]) for kind in (True, False)]
    tested, rest = zip(*(np.split(group, [round(len(group) * _TEST_SHARE)]) for group in groups), strict=True)
    return [np.concatenate(rest), np.concatenate(tested)]


def _shuffled(rows: np.ndarray, y: np.ndarray, task: Task, generator: np.random.Generator) -> np.ndarray:
    if task.prior is not None:
        groups = rows[y[rows] == task.K], rows[y[rows] < task.K]
        kept = _thinned(len(groups[0]), len(groups[1]), task.prior)
        rows = np.concatenate([generator.permutation(g)[:size] for g, size in zip(groups, kept, strict=True)])
    return generator.permutation(rows)


Source = DatasetSource | Gaussian


def open_source(
    spec: str,
    label: str | None = None,
    reading: Reading = AS_WRITTEN,
    device: str = "auto",
    *,
    fine_tune: bool = False,
) -> Source:
    """Open the source that `--data` names. An encoder runs on `device`, and may be trained if `fine_tune`."""
    dataset = None if spec.strip().casefold() == Gaussian.name else load_dataset(spec, label, reading, device)
    if reading.respondent_label and (dataset is None or dataset.respondent_labels is None):
        raise InputError(f"--respondent-label needs a table that is given by its path, which {spec} is not")
    if dataset:
        return DatasetSource(dataset, fine_tune=fine_tune)
    # The mixture has no texts or pictures, so these raise the usual errors for --encoder and --fine-tune.
    models_for([], reading, Gaussian.name)
    if fine_tune:
        Encoder().tuned_medium(Gaussian.name)
    warn_of_table_flags(Gaussian.name, reading)
    return Gaussian()


def sensitive_class(name: str | None, classes: Sequence[str], codes: Mapping[str, str], kind: str) -> str:
    """Return the class that --sensitive gives by its name or else by its code. The default is the last."""
    if name is None:
        return classes[-1]
    if (place := Names(classes).find(name)) is not None:
        return classes[place]
    place = Names(codes).find(name)
    if place is None or (found := list(codes.values())[place]) not in classes:
        raise unknown(kind, name, classes)
    return found


def _summary_line(name: str, rows: Mapping[str, int], features: int, sensitive: Sequence[str]) -> str:
    """`rows` is by class."""
    which = quoted(sensitive, 4) + (f" ({counted(rows[sensitive[0]], 'row')})" if len(sensitive) == 1 else "")
    sizes = f"{sum(rows.values()):,} rows, {len(rows):,} classes, {counted(features, 'feature')}"
    return f"{name}: {sizes}; sensitive: {which}"


def _rare_class_warnings(rows: Mapping[str, int]) -> list[str]:
    """`rows` is by sensitive class."""
    rare = [
        f"{name!r} ({counted(count, 'row')})" for name, count in rows.items() if count < FEWEST_SENSITIVE_ROWS
    ]
    return [f"the sensitive class has too few rows to learn: {', '.join(rare[:4])}"] if rare else []
