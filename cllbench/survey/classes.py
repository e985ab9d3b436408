"""A survey's classes, and the spellings that name each."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from cllbench import limits
from cllbench.data.tables.values import Names, typed_key
from cllbench.errors import InputError

NONE = "none"
DEFAULT_SENSITIVE = "sensitive"
_NONE_WORDS = re.compile(r"none( of (these|them|those|the above))?")


def answer_key(name: object) -> str:
    """Return the key of a typed answer. All the ways to say "none" have one."""
    text = typed_key(name)
    return NONE if _NONE_WORDS.fullmatch(text) else text


@dataclass(frozen=True)
class Classes:
    """The K labels that can be shown, and the sensitive class, which never is."""

    labels: tuple[str, ...]
    sensitive: str

    def __post_init__(self) -> None:
        if not self.labels:
            raise InputError("a survey needs at least one class besides the sensitive one")
        limits.require_at_most("classes", self.K + 1, limits.CLASSES)
        seen: dict[str, str] = {}
        for name in self.names:
            if not answer_key(name):
                raise InputError("a class has an empty name")
            if answer_key(name) == NONE:
                raise InputError(f"the class {name!r} cannot be told from the answer 'none': rename it")
            if answer_key(name) in seen:
                raise InputError(
                    f"the classes {seen[answer_key(name)]!r} and {name!r} cannot be told apart in answers"
                )
            seen[answer_key(name)] = name

    @classmethod
    def numbered(cls, K: int, sensitive: str | None = None) -> "Classes":
        limits.require_at_most("classes", K + 1, limits.CLASSES)
        return cls(tuple(map(str, range(K))), str(K) if sensitive is None else sensitive)

    @classmethod
    def named(cls, names: Iterable[str], sensitive: str | None) -> "Classes":
        """Build the classes from `names`, which may include the sensitive class or leave it out."""
        sensitive = DEFAULT_SENSITIVE if sensitive is None else sensitive.strip()
        return cls(
            tuple(name.strip() for name in names if answer_key(name) != answer_key(sensitive)), sensitive
        )

    @property
    def K(self) -> int:
        return len(self.labels)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.labels, self.sensitive)

    @cached_property
    def _known(self) -> Names:
        return Names(self.names)

    def code(self, name: object) -> int | None:
        """Return the class in 0..K, where K is the sensitive one, or None if there is no such class."""
        return self._known.find(name)


def stated_classes(names: Sequence[str] | None, K: int | None, sensitive: str | None) -> Classes | None:
    if names is None:
        return None if K is None else Classes.numbered(K, sensitive)
    classes = Classes.named(names, sensitive)
    if K not in (None, classes.K):
        raise InputError(f"--K is {K}, but --classes names {classes.K} classes besides the sensitive one")
    return classes
