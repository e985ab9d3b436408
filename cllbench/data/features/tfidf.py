"""Features of text that need no download: TF-IDF of pieces of words, reduced by a truncated SVD."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

# Raise this when a change alters the features.
VERSION = 1
TFIDF_WIDTH = 256
BUCKETS = 1 << 18
_MOST_TERMS = 10_000


class Tfidf(NamedTuple):
    """Pieces are known by their hashes alone, so that a model's file holds no text."""

    terms: np.ndarray  # the buckets in use
    idf: np.ndarray
    components: np.ndarray  # (terms, TFIDF_WIDTH), ending in zeros if there were few texts

    @classmethod
    def fit(cls, counts: Any) -> "Tfidf":
        """Fit it to the `term_counts` of the training rows."""
        from sklearn.utils.extmath import randomized_svd
        from threadpoolctl import threadpool_limits

        rows = counts.shape[0]
        document_counts = np.bincount(counts.indices, minlength=BUCKETS)
        # A piece of one text alone says nothing about another, and could identify its writer.
        kept = min(_MOST_TERMS, np.sum(document_counts > 1))
        terms = np.sort(np.argsort(-document_counts, kind="stable")[:kept])
        idf = (np.log((1 + rows) / (1 + document_counts[terms])) + 1).astype(np.float32)
        fitted = cls(terms, idf, np.zeros((len(terms), TFIDF_WIDTH), np.float32))
        if rank := min(TFIDF_WIDTH, rows, len(terms)):
            with threadpool_limits(1):  # the number of threads affects rounding
                _, _, directions = randomized_svd(fitted._weighted(counts), rank, n_iter=2, random_state=0)
            fitted.components[:, :rank] = directions.T
        return fitted

    def apply(self, counts: Any) -> np.ndarray:
        return np.asarray(self._weighted(counts) @ self.components)

    def _weighted(self, counts: Any) -> Any:
        from sklearn.preprocessing import normalize

        weights = counts[:, self.terms]
        weights.data = (1 + np.log(weights.data)) * self.idf[weights.indices]
        return normalize(weights, copy=False) if len(self.terms) else weights


def term_counts(texts: Iterable[str]) -> Any:
    """Count terms in a sparse (rows, BUCKETS) matrix. Runs of 2 to 4 characters serve any script."""
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer(
        analyzer="char_wb",
        ngram_range=(2, 4),
        n_features=BUCKETS,
        alternate_sign=False,
        norm=None,
        dtype=np.float32,
    ).transform(texts)
