"""Makes the reference results: python -m bench.reference DATA [NAME ...]

DATA is the folder of files that docs/findings.md lists. Each command's whole report goes to
results/local/reference/NAME/PART, where it can resume. What is worth keeping is copied to results/NAME.
"""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

RESULTS = Path(__file__).parents[1] / "results"

_GRID = "--method cl,cl-relu,cl-released,forward,likelihood,proden,cllbench,supervised"
_ERRORS = "0,0.05,0.1 --told yes,no --method cl,cl-relu,nrpr,likelihood,proden,cllbench,supervised --seeds 10"
# Every method that can do without the shown sets, but for `likelihood`, which is then `forward`.
_WITHOUT_SETS = (
    "cl,cl-relu,cl-abs,cl-released,cl-released-abs,naive,answered-only,nnpu,nrpr,area,forward,proden,"
    "cllbench,supervised"
)
# These three take longer than all the others together, so they run only on the tables.
_SLOW = dict.fromkeys(("small", "tables", "nhanes"), ",mpu,compu,esa")
# `pico` and `fixmatch` are made for convolutional nets, and are compared in `cnn`. So is the `crdpll` that
# augments pictures, whose mirroring ruins digits. Its parameter is the same on every set, to rank it as one.
_ON_THE_PANEL = (
    "cl,cl-relu,cl-abs,cl-released,cl-released-abs,naive,answered-only,nnpu,nrpr,area,forward,likelihood,"
    "proden,cllbench,supervised,mpu,compu,esa,scarce,cl-guided,sll,pop,lws,cavl,exp,scl-nl,crdpll"
)
_OURS = "--method likelihood,cllbench --seeds 10"
# Larger sets have fewer seeds and epochs, so that all the results take a few hours on two cores.
_PANEL = {
    "small": "--data digits,{data}/segment.csv,{data}/vowel.csv --seeds 10",
    "tables": "--data letter,{data}/penbased.csv --seeds 5",
    "nhanes": "--data {data}/nhanes.csv --sensitive depressed --seeds 5",
    "banking77": "--data {data}/banking77 --label category --text text --L 8 --epochs 40 --seeds 3 "
    "--encoder sentence-transformers/all-MiniLM-L6-v2",
    "cifar-10": "--data {data}/cifar-10-jpeg --epochs 40 --seeds 3 "
    "--encoder microsoft/resnet-18 --image-size 128",
    "fashion-mnist": "--data fashion-mnist --epochs 15 --seeds 3",
}
_ABLATED = {
    "tables": "--plugin bench/datasets.py --data digits,friedman,skewed-digits,duplicates --seeds 10",
    "letter": "--data letter --seeds 5",
}
_ABLATED_WITHOUT_SETS = {
    "small": "--plugin bench/datasets.py --data digits,{data}/vowel.csv,skewed-digits --seeds 10",
    "friedman": "--plugin bench/datasets.py --data friedman --seeds 5",
}
# Each part of the method `cllbench`, and the parameter that takes it out.
REMOVED = {
    "warm-up": "warm_up=0",
    "metric": "metric_rounds=0",
    "outputs": "output_weight=0",
    "diffusion": "steps=0",
    "balance": "balance=0",
    "second round": "rounds=1",
    "noise": "noise=0",
}
# The same for answers alone, which has three more parts.
REMOVED_WITHOUT_SETS = REMOVED | {
    "sensitive share": "sharpen=0",
    "faster pace": "pace=1",
    "handicap": "handicap=0",
}
_AUDITED = {
    "nhanes": "--data {data}/nhanes.csv --sensitive depressed --L 1,2 --epochs 40",
    "gaussian": "--data gaussian --n 2000 --L 1,3,6,8 --epochs 40",
    "digits": "--data digits --L 1,3,6,8",
}
_IN_THE_README = {
    "tables": "--data digits,letter,{data}/segment.csv,{data}/penbased.csv,fashion-mnist",
    "banking77": "--data {data}/banking77 --label category --text text --L 8 "
    "--encoder sentence-transformers/all-MiniLM-L6-v2",
}
# Shares that spread n·π·L/K from below 1 to some hundreds.
_SCARCE = {
    "small": "--data digits,{data}/segment.csv,{data}/vowel.csv --prior 0.01,0.03,0.09 --L 1,3",
    "tables": "--data letter,{data}/penbased.csv --prior 0.004,0.012,0.035 --L 1,3 --epochs 40",
    "nhanes": "--data {data}/nhanes.csv --sensitive depressed --prior 0.003,0.015,0.075 --L 1,2 --epochs 40",
    "banking77": "--data {data}/banking77 --label category --text text --prior 0.003,0.01 --L 8,24 "
    "--epochs 20 --encoder sentence-transformers/all-MiniLM-L6-v2",
    "fashion-mnist": "--data fashion-mnist --n 12000 --prior 0.002,0.008,0.03 --L 1,3 --epochs 15",
}
_CNN = "run --data fashion-mnist --model cnn --augment --n 12000 --validation 3000 --epochs 20 --no-oracle"
_CIFAR_10H = (
    "run --data {data}/cifar10h.csv --encoder microsoft/resnet-18 --image-size 128 --sensitive cat,ship "
    "--recorded yes,no --method cl,cl-relu,cl-released,likelihood,proden,cllbench,supervised "
    "--epochs 40 --seeds 5"
)


def _ablation(sets: dict[str, str], removed: dict[str, str], flags: str = "") -> dict[str, str]:
    whole = {
        name: f"run {rows}{flags} --method likelihood,cllbench,supervised" for name, rows in sets.items()
    }
    return whole | {
        f"{name}-{flag}": f"run {rows}{flags} --method cllbench --param {flag}"
        for name, rows in sets.items()
        for flag in removed.values()
    }


# By name, the commands whose results make one report.
COMMANDS = {
    "panel": {
        part: f"run {rows} --method {_ON_THE_PANEL} --param crdpll.pixels=false"
        for part, rows in _PANEL.items()
    },
    "unrecorded": {
        part: f"run {rows} --recorded no --method {_WITHOUT_SETS}{_SLOW.get(part, '')}"
        for part, rows in _PANEL.items()
    },
    "ablation": _ablation(_ABLATED, REMOVED),
    "unrecorded/ablation": _ablation(_ABLATED_WITHOUT_SETS, REMOVED_WITHOUT_SETS, " --recorded no")
    | {
        f"letter-{flag}": f"run --data letter --seeds 5 --recorded no --method cllbench --param {flag}"
        for flag in ("pace=1", "noise=0")
    },
    "leaks": {name: f"run {rows} --recorded yes,no --audit {_OURS}" for name, rows in _AUDITED.items()},
    # Only the audit counts here, so the method is the quickest.
    "audit": {
        name: f"run {rows} --recorded yes,no --audit --epsilon none --method naive --epochs 1 --seeds 5"
        for name, rows in _IN_THE_README.items()
    },
    "cifar-10h": {"true": f"{_CIFAR_10H} --ignore human", "human": f"{_CIFAR_10H} --respondent-label human"},
    "trees": {
        part: f"run {_PANEL[part]} --model trees --recorded yes,no --method likelihood,supervised --no-oracle"
        for part in ("small", "nhanes")
    },
    "rare": {"": f"run --data digits,{{data}}/segment.csv --prior 0.03 {_OURS}"},
    "scarce": {
        part: f"run {rows} --thin train --recorded yes,no --method cllbench,supervised --seeds 3 --no-oracle"
        for part, rows in _SCARCE.items()
    },
    "caught": {part: f"run {rows} --select caught {_GRID}" for part, rows in _PANEL.items()},
    "digits": {"": f"run reference-digits {_GRID}"},
    "letter": {"": f"run reference-letter --seeds 3 {_GRID}"},
    "cnn": {
        "main": f"{_CNN} --method likelihood,cllbench,supervised --seeds 3",
        "rivals": f"{_CNN} --method cl-released,crdpll,fixmatch,pico --param noise=0.3 --lr 0.01 --seeds 1",
    },
    "unrecorded/cnn": {"": f"{_CNN} --recorded no --method cl-relu,cl-released,cllbench --seeds 3"},
    "fine-tuning": {
        "": "run --data {data}/banking77 --label category --text text --L 8 --vary fine_tune=false,true "
        "--encoder sentence-transformers/all-MiniLM-L6-v2 --method likelihood,cllbench,supervised "
        "--epochs 3 --batch-size 64 --lr 5e-3 --seeds 1 --no-oracle"
    },
    "evasive": {"": f"run --evasive {_ERRORS}"},
    "careless": {"": f"run --careless {_ERRORS}"},
    "randomised": {"": f"run --L 1,3,6,8,9 --careless 0,0.547,0.829,0.951,0.987 {_OURS}"},
    "randomised-merged": {
        "": f"run --plugin bench/datasets.py --data merged-digits --L 1,2 --careless 0,0.266,0.5 {_OURS}"
    },
    "paper-linear": {"": "run paper-linear --select caught"},
    "theory": {"": "theory claims"},
    "theory/estimators": {
        "": "theory --method cl,cl-released,cl-relu,cl-guided,supervised,forward,likelihood "
        "--n 1e2,1e3,1e4,1e5,1e6,1e7 --repeats 40"
    },
    "theory/floor": {
        "": "theory --plugin bench/datasets.py --data exact-softmax --B 1000 --n 1e6 --repeats 200 "
        "--method cl,cl-guided,forward,likelihood,supervised"
    },
    "theory/norms": {"": "theory --B 1,50,500 --phi square,logistic --L 1 --n 1e2,1e3,1e6 --repeats 40"},
    "bounds": {"": "bounds --data fashion-mnist --L 1,3 --n 3000,12000,all --seeds 3"},
}

_KEPT = ("results.csv", "theory.csv", "verdicts.csv", "bounds.csv", "provenance.json", "tables/data_sets.md")
_KEPT_FIGURES = {
    "panel": ("critical_difference",),
    "leaks": ("leak", "leak_2", "leak_3"),
    "digits": ("winners", "price", "accuracy_vs_privacy"),
    "letter": ("winners",),
    "evasive": ("evasive",),
    "careless": ("careless",),
    "randomised": ("randomised_response",),
    "randomised-merged": ("randomised_response",),
    "theory": ("bound_vs_gap", "bound_vs_gap_long_range", "lemma4", "proof_steps", "rademacher", "slack"),
    "theory/estimators": ("estimators",),
    "bounds": ("net_bounds",),
}


def cllbench(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "cllbench", *map(str, arguments)], check=True)


def folder_of(name: str, part: str = "") -> Path:
    return RESULTS / "local" / "reference" / name / part


def run(name: str, part: str, data: str) -> None:
    words = [word.format(data=data) for word in shlex.split(COMMANDS[name][part])]
    cllbench(*words, "--out", folder_of(name, part))


def keep(name: str) -> None:
    if len(COMMANDS[name]) > 1:
        cllbench("report", *(folder_of(name, part) for part in COMMANDS[name]), "--out", folder_of(name))
    tables = [file for file in _KEPT if (folder_of(name) / file).exists()]
    for file in (*tables, *(f"figures/{figure}.png" for figure in _KEPT_FIGURES.get(name, ()))):
        (RESULTS / name / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder_of(name) / file, RESULTS / name / file)


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(COMMANDS):
        sys.exit(f"{__doc__}\nThe names are {', '.join(COMMANDS)}.")
    for name in sys.argv[2:] or COMMANDS:
        for part in COMMANDS[name]:
            run(name, part, sys.argv[1])
        keep(name)
