import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, chisquare
from survey_samples import LABELS, NAMES, SENSITIVE, filled_sheet, people, read

from cllbench import ConcealedLabelClassifier, conceal, load_model
from cllbench.models.registry import MODELS
from cllbench.training.fitting import held_out

FIT = f"fit sheet.csv --sensitive {SENSITIVE} --epochs 40 --lr 0.03 --width 16"
CLASSES = f"--classes '{','.join(LABELS)}'"


def printed_interval(text):
    return [
        float(number) / 100 for number in re.findall(r"([\d.]+)%", text.splitlines()[0].replace("95%", ""))
    ]


@pytest.mark.parametrize("recorded", [True, False])
def test_from_an_empty_sheet_to_a_certificate(command, recorded):
    frame, y = people(1200)
    frame.to_csv("people.csv", index=False)
    command.ok(f"assign people.csv {CLASSES} --L 2 --seed 0")
    sheet = read("sheet.csv")
    assert list(sheet) == ["id", "sleep", "pain", "region", "shown_1", "shown_2", "answer"]
    assert set(sheet.answer) == {""}
    sheet["answer"] = np.where((sheet.shown_1 == NAMES[y]) | (sheet.shown_2 == NAMES[y]), NAMES[y], "none")
    sheet.drop(columns=[] if recorded else ["shown_1", "shown_2"]).to_csv("sheet.csv", index=False)
    fitted = command.ok(f"{FIT} {CLASSES} --L 2")
    assert "read as numbers: 'sleep', 'pain'\n  read as categories: 'region'" in fitted.err
    assert "warning" not in fitted.err

    new, truth = people(1000, seed=1)
    new[["region", "pain", "sleep"]].rename(columns=str.upper).assign(extra=1).to_csv("new.csv", index=False)
    command.ok("predict model.npz new.csv")
    predictions = pd.read_csv("predictions.csv")
    assert list(predictions) == ["prediction", *(f"p_{name}" for name in NAMES)]
    probabilities = predictions.iloc[:, 1:].to_numpy()
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    assert (NAMES[probabilities.argmax(1)] == predictions.prediction).all()
    error = np.mean(predictions.prediction != NAMES[truth])
    _, lower, upper = printed_interval(fitted.out.partition("Misclassification")[2])
    assert lower <= error <= min(upper, 0.1)


def test_the_certificates_rows_reach_neither_training_nor_selection(command):
    sheet, _ = filled_sheet()
    _, unseen = held_out(len(sheet), 0.2, 0, "certificate")
    changed = sheet.copy()
    changed.loc[unseen, ["sleep", "region", "answer"]] = [100.0, "east", "none"]
    results = []
    for frame in (sheet, changed):
        frame.to_csv("sheet.csv", index=False)
        trained, certificate = re.findall(
            "(?:Trained|Misclassification) .*", command.ok(f"{FIT} --epochs 10").out
        )
        with np.load("model.npz") as model:
            results.append(
                (trained, [model[name].tolist() for name in model if name != "header"], certificate)
            )
    assert results[0][:2] == results[1][:2]
    assert results[0][2] != results[1][2]


def test_fit_prints_what_certify_gives_on_the_held_out_rows(command):
    sheet, _ = filled_sheet()
    sheet.to_csv("sheet.csv", index=False)
    sheet.iloc[held_out(len(sheet), 0.2, 0, "certificate")[1]].to_csv("held.csv", index=False)
    fitted = command.ok(f"{FIT} --epochs 2").out
    command.ok("predict model.npz sheet.csv")
    assert command.ok("certify held.csv predictions.csv").out.splitlines()[0] in fitted


def test_certify_counts_the_caught_rows_and_matches_by_id(command):
    sheet, y = filled_sheet()
    predicted = NAMES[np.where(np.arange(300) % 4, y, (y + 1) % 4)]
    shown = (sheet.shown_1 == predicted) | (sheet.shown_2 == predicted)
    caught = (
        (shown & (sheet.answer != predicted)) | ((predicted == SENSITIVE) & (sheet.answer != "none"))
    ).sum()
    exact = binomtest(int(caught), 300).proportion_ci()
    sheet.to_csv("sheet.csv", index=False)
    sheet.assign(guess=predicted).to_csv("both.csv", index=False)
    pd.DataFrame({"ID": sheet.id, "prediction": predicted})[::-1].to_csv("reversed.csv", index=False)
    pd.DataFrame({"prediction": predicted}).to_csv("ordered.csv", index=False)
    for arguments in ("sheet.csv reversed.csv", "sheet.csv ordered.csv", "both.csv --column guess"):
        printed = printed_interval(command.ok(f"certify {arguments}").out)
        assert printed == pytest.approx([1.5 * caught / 300, 1.5 * exact.low, 1.5 * exact.high], abs=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame[1:], "no prediction for id '1'"),
        (lambda frame: frame[1:].drop(columns="id"), "share no id column"),
        (lambda frame: frame.assign(id=1), "line 3 repeats an id"),
        (lambda frame: frame.replace("asthma", "astma"), "unknown predicted class"),
        (lambda frame: frame.replace(SENSITIVE, "none"), "unknown predicted class 'none'"),
        (lambda frame: frame.replace("asthma", ""), "line"),
    ],
)
def test_predictions_that_do_not_fit_the_sheet(command, change, message):
    sheet, y = filled_sheet()
    sheet.to_csv("sheet.csv", index=False)
    change(pd.DataFrame({"id": sheet.id, "prediction": NAMES[y]})).to_csv("predictions.csv", index=False)
    assert message in command.error("certify sheet.csv predictions.csv")


def test_assign_draws_every_set_equally_often_and_never_the_sensitive_class(command):
    command.ok("assign --n 3000 --classes a,b,secret,c,d --sensitive Secret --L 2 --seed 0")
    counts = read("sheet.csv").value_counts(["shown_1", "shown_2"])
    assert sorted(map("".join, counts.index)) == ["ab", "ac", "ad", "bc", "bd", "cd"]
    assert chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("line", ["assign --n 100 --K 9 --force", "conceal digits"])
def test_a_draw_is_fresh_unless_it_is_seeded(command, line):
    def drawn(flags):
        command.ok(f"{line} {flags} --out out.csv")
        return Path("out.csv").read_bytes()

    assert drawn("") != drawn("")
    assert drawn("--seed 1") == drawn("--seed 1")


def test_assign_numbers_respondents_whose_every_column_is_ignored(command):
    Path("people.csv").write_text("name\nAda\nBo\n")
    command.ok("assign people.csv --K 1 --ignore name")
    assert read("sheet.csv").to_dict("list") == {"id": ["1", "2"], "shown_1": ["0", "0"], "answer": ["", ""]}


@pytest.mark.parametrize("sheet_encoding", ["utf-8", "cp1252"])
def test_predictions_have_an_encoding_of_their_own(command, sheet_encoding):
    sheet, y = filled_sheet(60)
    sheet.to_csv("sheet.csv", index=False, encoding=sheet_encoding)
    pd.DataFrame({"id": sheet.id, "prediction": NAMES[y]}).to_csv("p.csv", index=False, encoding="cp1252")
    line = f"certify sheet.csv p.csv --sensitive {SENSITIVE} --encoding {sheet_encoding}"
    assert "as in --predictions-encoding cp1252" in command.error(line)
    assert "--predictions-encoding: 'x'" in command.error(f"{line} --predictions-encoding x")
    assert "Misclassification rate: 0.0%" in command.ok(f"{line} --predictions-encoding cp1252").out


@pytest.mark.parametrize("flag", ["--shown", "--no-shown"])
def test_any_name_stays_text_from_conceal_to_certify(command, flag):
    names = np.array(["=1+1", "@a, b", "<b>;猫", "-x\x1b[2J"])
    frame, y = people(300)
    frame.rename(columns={"pain": "=pain"}).assign(region="+cmd", label=names[y]).to_csv(
        "true.csv", index=False
    )
    said = command.ok(f"conceal true.csv --sensitive '=1+1' --L 2 --seed 0 {flag}").err
    labels = "--sensitive '=1+1' --L 2 --classes '\"@a, b\",<b>;猫,-x\x1b[2J'"
    fitted = command.ok(f"fit concealed.csv --epochs 40 --lr 0.03 {labels}")
    command.ok("predict model.npz concealed.csv")
    command.ok(f"certify concealed.csv predictions.csv {labels}")
    assert "\x1b[2J" not in said + fitted.out + fitted.err
    for path in ("concealed.csv", "predictions.csv"):
        cells = [*read(path), *read(path).to_numpy().ravel()]
        assert not [cell for cell in cells if re.match(r"[=+@]|-\D", cell)]
    assert set(read("predictions.csv").prediction) == {"'=1+1", "'@a, b", "<b>;猫", "'-x\x1b[2J"}


@pytest.mark.parametrize("flag", ["--shown", "--no-shown"])
def test_the_command_that_conceal_suggests_works(command, flag):
    frame, y = people(100)
    frame.assign(label=np.array(["=a", "b, c", "it's", "z"])[y]).to_csv("true.csv", index=False)
    suggested = command.ok(f"conceal true.csv --L 2 {flag}").err.split("Next: cllbench ")[1]
    assert "z (never shown)" in command.ok(f"{suggested} --epochs 1").out


@pytest.mark.parametrize(
    "line",
    [
        "assign true.csv --K 3 --force --out true.csv",
        "conceal true.csv --out new/../true.csv",
        "conceal letter --out letter.csv",
        "conceal true.csv --key true.csv",
        "certify sheet.csv true.csv --confusion true.csv",
        "conceal parts --out parts/train.csv",
        "fit sheet.csv --out link.csv",
        "predict model.npz sheet.csv --out ./sheet.csv",
        "predict model.npz sheet.csv --out model.npz",
        "assign --n 5 --K 3",
    ],
)
def test_no_command_overwrites_its_input_or_a_filled_sheet(command, tmp_path, monkeypatch, line):
    monkeypatch.setenv("CLLBENCH_DATA", str(tmp_path))
    Path("parts").mkdir()
    paths = [*map(Path, ("true.csv", "letter.csv", "sheet.csv", "model.npz", "parts/train.csv"))]
    for path in paths:
        path.write_text("mine")
    Path("link.csv").symlink_to("sheet.csv")
    assert re.search("would overwrite the input|may hold answers", command.error(line))
    assert {path.read_text() for path in paths} == {"mine"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plan --K 4 --L 5", "L must be a whole number in 1..K = 1..4"),
        ("plan --share 10", "--share: it must lie strictly between 0 and 1"),
        ("plan --shares 0.5,0.3", "sum to 0.8"),
        ("plan --K 3 --shares 0.5,0.3,0.2", "means --K 2"),
        ("conceal digits --key concealed.csv", "--out and --key both name"),
        ("conceal digits --ignore x1", "for a table's file"),
        ("fit sheet.csv --features shown_1", "--features cannot take"),
        ("fit sheet.csv --careless 1", "--careless: each must be a rate"),
        ("plan --precision nan", "--precision: input should be a finite number"),
        ("plan --precision 1e-9", "past the limit"),
        ("plan --L 1,x", "--L: 'x' is not a whole number"),
        ("assign --n 5 --out new.csv", "--classes"),
        ("assign --K 3 --out new.csv", "a table of respondents or their number"),
        ("assign --K 3 --n 1000000000 --out new.csv", "past the limit"),
        ("assign --n 5 --classes a,None --out new.csv", "the class 'None' cannot be told from the answer"),
        ("assign --n 5 --classes a,A --out new.csv", "'a' and 'A' cannot be told apart"),
        ("assign sheet.csv --K 3 --out new.csv", "already has a column 'shown_1'"),
        ("assign --n 5 --K 3 --out new.xlsx", "name a .csv file"),
        ("conceal digits --sensitive 10", "unknown sensitive class '10'"),
        ("conceal digits --L 10", "L must be"),
        ("fit absent.csv", "file not found: absent.csv"),
        ("fit sheet.csv --answer reply", "unknown column 'reply'"),
        ("fit sheet.csv --ignore slep", "Did you mean 'sleep'?"),
        ("fit sheet.csv --method likelyhood", "Did you mean 'likelihood'?"),
        ("fit sheet.csv --method supervised", "needs true labels"),
        ("fit sheet.csv --epochs 0", "--epochs: must be"),
        ("fit sheet.csv --holdout 1", "--holdout: it must lie"),
        ("fit sheet.csv --lr 1e30 --epochs 5", "diverged"),
        ("fit sheet.csv --L 1", "most were shown 2"),
        ("fit sheet.csv --sensitive asthma", "is the sensitive class, which is never shown"),
        ("predict sheet.csv sheet.csv", "is not a model"),
        ("certify sheet.csv", "has no column 'prediction'"),
    ],
)
def test_bad_flags_exit_2_and_write_nothing(command, tmp_path, line, message):
    filled_sheet(60)[0].to_csv("sheet.csv", index=False)
    assert message in command.error(line)
    assert [path.name for path in tmp_path.iterdir()] == ["sheet.csv"]


def test_the_flags_for_reading_work_in_each_command_that_reads_a_table(command):
    frame, y = people(120)
    frame = frame.assign(region=frame.region + "é", sleep=frame.sleep.mask(y == 0, 99), secret=1)
    frame.assign(label=NAMES[y]).to_csv("true.csv", index=False, encoding="cp1252")
    flags = "--encoding cp1252 --missing 99 --ignore secret --categorical region"
    for line in (
        "assign true.csv --K 3 --out made.csv",
        f"conceal true.csv --sensitive {SENSITIVE} --out made.csv",
    ):
        command.ok(f"{line} {flags}")
        made = read("made.csv")
        assert (
            "secret" not in made and "northé" in set(made.region) and ((made.sleep == "") == (y == 0)).all()
        )
    made.assign(sleep=frame.sleep, secret=1).to_csv("sheet.csv", index=False, encoding="cp1252")
    assert "4 features" in command.ok(f"{FIT} --epochs 1 {flags}").err
    command.ok(f"predict model.npz sheet.csv {flags}")
    assert "120 rows" in command.ok(f"certify sheet.csv predictions.csv --sensitive {SENSITIVE} {flags}").out
    assert "which the model needs" in command.error("predict model.npz made.csv --ignore pain")


PLUGIN = """
import torch

import cllbench


@cllbench.register_model("tanh-net")
def tanh_net(input_shape, outputs):
    return torch.nn.Sequential(torch.nn.Linear(*input_shape, 8), torch.nn.Tanh(), torch.nn.Linear(8, outputs))
"""


def test_a_registered_model_works_in_fit_predict_and_the_classifier(command, monkeypatch):
    monkeypatch.setitem(MODELS, "tanh-net", None)  # so that it is gone afterwards
    del MODELS["tanh-net"]
    Path("tanh_net.py").write_text(PLUGIN)
    sheet, y = filled_sheet()
    sheet.to_csv("sheet.csv", index=False)
    command.ok(
        f"fit sheet.csv --sensitive {SENSITIVE} --plugin tanh_net.py --model tanh-net --epochs 30 --lr 0.1"
    )
    command.ok("predict model.npz sheet.csv --plugin tanh_net.py")
    assert "0.weight" in load_model("model.npz").weights
    assert np.mean(read("predictions.csv").prediction == NAMES[y]) > 0.9
    X, classifier = (
        sheet[["sleep", "pain"]],
        ConcealedLabelClassifier(3, 2, model="tanh-net", epochs=30, lr=0.1),
    )
    assert np.mean(classifier.fit(X, conceal(y, K=3, L=2, seed=0)).predict(X) == y) > 0.9
    del MODELS["tanh-net"]
    assert "load its plug-in" in command.error("predict model.npz sheet.csv")


def test_a_shared_column_in_another_order_is_not_passed_over(command):
    sheet, y = filled_sheet()
    sheet = sheet.assign(subject="s" + sheet.id.astype(str)).drop(columns="id")
    sheet.to_csv("sheet.csv", index=False)
    pd.DataFrame({"subject": sheet.subject, "prediction": NAMES[y]})[::-1].to_csv("p.csv", index=False)
    assert "give --id subject" in command.error("certify sheet.csv p.csv")
    assert "rate: 0.0%" in command.ok("certify sheet.csv p.csv --id subject").out


@pytest.mark.parametrize("line", ["plan", "conceal true.csv", "shares sheet.csv --no-pilot --by region"])
def test_a_command_that_trains_nothing_does_not_import_torch(command, line):
    frame, y = people(60)
    frame.assign(label=y).to_csv("true.csv", index=False)
    filled_sheet(60)[0].to_csv("sheet.csv", index=False)
    program = (
        f"import sys, cllbench.cli; sys.exit(cllbench.cli.main({line.split()}) or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0
