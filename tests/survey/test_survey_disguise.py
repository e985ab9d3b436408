"""`conceal` gives no label away through a table's order, ids or other columns."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from survey_samples import NAMES, SENSITIVE, people, read

from cllbench.survey import disguise

ROWS = 1000
RANDOM = np.random.default_rng(0)
RARE_LAST = np.append(RANDOM.integers(3, size=ROWS - 10), [3] * 10)
MIXED = RANDOM.permutation(RARE_LAST)
NOISE = RANDOM.normal(size=ROWS).round(3)


def concealed(command, y, flags="", **columns):
    """The sheet, its true labels, and what the command said."""
    pd.DataFrame({"x": NOISE, **columns, "label": NAMES[y]}).to_csv("true.csv", index=False)
    said = command.ok(f"conceal true.csv --sensitive {SENSITIVE} --L 2 --key key.csv {flags}").err
    return read("concealed.csv"), read("key.csv").label.to_numpy(), said


def test_a_rare_class_at_the_end_is_shuffled_in(command):
    _, truth, said = concealed(command, RARE_LAST)
    assert np.sum(truth[-10:] == SENSITIVE) < 5 and "shuffled" in said


def test_a_rare_class_that_only_leans_to_one_end_is_shuffled_too(command):
    y = RARE_LAST % 3
    y[-200::8] = 3
    assert "are shuffled" in concealed(command, y)[2]


@pytest.mark.parametrize("pattern", ["{}", "P{}"])
def test_ids_that_set_a_rare_class_apart_are_replaced(command, pattern):
    ids = [pattern.format(n) for n in RANDOM.permutation(ROWS) + 5000 * (MIXED == 3)]
    sheet, _, said = concealed(command, MIXED, user_id=ids)
    assert "user_id" not in sheet and "left out column 'user_id'" in said


def test_codes_under_any_heading_are_tested_and_shuffle_drops_them(command):
    by_class = np.argsort(np.argsort(MIXED, kind="stable"))
    columns = {"code": [f"P{n:04}" for n in by_class], "record": 7 * by_class}
    columns["mail"] = [f"m{n}@example.org" for n in RANDOM.permutation(ROWS)]
    assert list(concealed(command, MIXED, **columns)[0])[:3] == ["id", "x", "mail"]
    assert list(concealed(command, MIXED, "--shuffle", **columns)[0])[:3] == ["id", "x", "shown_1"]


def test_an_exports_metadata_is_not_copied(command):
    metadata = {"ResponseId": RANDOM.permutation(ROWS), "IPAddress": "192.0.2.1", "LocationLatitude": NOISE}
    assert list(concealed(command, MIXED, **metadata)[0])[:3] == ["x", "ResponseId", "shown_1"]


def test_what_is_kept_is_said_and_shuffle_keeps_neither(command):
    ids = RANDOM.permutation(ROWS) + 5000
    sheet, truth, said = concealed(command, MIXED, user_id=ids)
    assert sheet.user_id.astype(int).tolist() == ids.tolist() and truth.tolist() == NAMES[MIXED].tolist()
    assert "kept the order of the rows and the ids in 'user_id'" in said
    sheet, truth, said = concealed(command, MIXED, "--shuffle", user_id=ids)
    assert "user_id" not in sheet and truth.tolist() != NAMES[MIXED].tolist() and "kept" not in said


def test_a_shuffle_drops_what_follows_the_old_order_but_not_what_follows_the_class(command):
    y, place = np.sort(np.arange(ROWS) % 4), np.arange(ROWS)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(place // 2, "D")
    orders = {
        "serial": 2.5 * place,
        "countdown": -place + NOISE,
        "batch": place // 50,
        "code": [f"c{row}" for row in place],
        "day": days,
        "european": days.strftime("%d/%m/%Y"),
        "american": days.strftime("%m/%d/%Y").where(place != 7, "unknown"),
        "stata": days.strftime("%d%b%Y"),
        "by_class": days[y * 250 + RANDOM.integers(3, size=ROWS)],
        "site": np.array([*"qwertzuiop"])[place // 100],
    }
    sheet, _, _ = concealed(command, y, **orders, score=10 * y + NOISE)
    assert list(sheet) == ["id", "x", "score", "shown_1", "shown_2", "answer"]


def test_a_seed_and_the_sheet_do_not_give_the_old_order(command):
    y = np.sort(np.arange(ROWS) % 4)
    first, second, again = (concealed(command, y, "--seed 1", z=z) for z in (NOISE, -NOISE, NOISE))
    assert first[0].equals(again[0])
    assert np.mean(first[1] == second[1]) < 0.35
    # The shown sets belong to the new places, so they say nothing of the old ones.
    assert first[0].shown_1.tolist() == second[0].shown_1.tolist()


def test_the_test_of_order_keeps_to_its_level(monkeypatch):
    monkeypatch.setattr(disguise, "FALSE_ALARM", 0.3)
    orders = set(permutations([0, 0, 0, 0, 1, 1, 1, 2]))
    assert 0 < np.mean([disguise._depends_on_class(np.array(order)) for order in orders]) <= 0.3


@pytest.mark.parametrize(
    ("line", "warns"),
    [
        ("conceal digits --L 9", True),
        ("assign --n 5 --K 2 --L 2", True),
        ("conceal digits --L 8", False),
        ("conceal digits --L 9 --evasive 0.2", False),
    ],
)
def test_showing_every_label_to_truthful_people_is_warned_of(command, line, warns):
    assert ("nothing is concealed" in command.ok(line).err) == warns


def test_a_concealed_table_holds_no_true_label(command):
    frame, y = people(200)
    y = np.sort(y)
    marks = np.random.default_rng(0).permutation(200) + 0.5
    frame.assign(
        mark=marks, row=range(200), patient_id=range(200), code=y, flag=y == 3, kind=NAMES[y]
    ).to_csv("true.csv", index=False)
    said = command.ok(
        f"conceal true.csv --label kind --sensitive {SENSITIVE} --L 2 --seed 0 --key key.csv"
    ).err
    sheet = read("concealed.csv")
    assert list(sheet) == ["id", "sleep", "pain", "region", "mark", "shown_1", "shown_2", "answer"]
    assert SENSITIVE not in Path("concealed.csv").read_text(encoding="utf-8")
    assert "shuffled" in said
    truth = NAMES[y[np.argsort(marks)[sheet.mark.astype(float).astype(int)]]]
    assert truth.tolist() != NAMES[y].tolist()
    assert read("key.csv").to_dict("list") == {"id": sheet.id.tolist(), "label": truth.tolist()}
    assert (
        sheet.answer == np.where((sheet.shown_1 == truth) | (sheet.shown_2 == truth), truth, "none")
    ).all()


@pytest.mark.parametrize(
    ("pattern", "reveals"),
    [
        ("pictures/{name}/{row}.png", True),
        ("{split}/{y}/{row}.JPG", True),
        ("{is_sensitive}\\person{row}\\face.png", True),
        ("pictures/{name}.{row}.png", True),
        ("{split}/{row}.png", False),
        ("person{row}/face.png", False),
    ],
)
def test_conceal_warns_of_paths_that_give_the_class_away(command, pattern, reveals):
    _, y = people(60)
    paths = [
        pattern.format(row=row, y=code, name=NAMES[code], is_sensitive=code == 3, split="ab"[row % 2])
        for row, code in enumerate(y)
    ]
    paths[0] = ""
    pd.DataFrame({"photo": paths, "label": NAMES[y]}).to_csv("true.csv", index=False)
    said = command.ok(f"conceal true.csv --sensitive {SENSITIVE} --seed 0").err
    assert ("the paths in column 'photo' give the sensitive class away" in said) == reveals
    assert read("concealed.csv").photo.tolist() == paths
