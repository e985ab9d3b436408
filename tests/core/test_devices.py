import pytest
import torch

from cllbench import devices
from cllbench.errors import InputError

SWITCHES = {
    "matmul precision": lambda: torch.set_float32_matmul_precision("medium"),
    "allow_tf32": lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
    "every backend": lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    "convolutions": lambda: setattr(torch.backends.cudnn.conv, "fp32_precision", "tf32"),
}


def precisions():
    backends = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.mkldnn.matmul
    return [backend.fp32_precision for backend in backends]


@pytest.mark.parametrize("switch", SWITCHES)
def test_fp32_rules_out_tf32_however_it_was_switched_on(switch, monkeypatch):
    monkeypatch.setattr(torch.backends, "fp32_precision", torch.backends.fp32_precision)
    with devices.full_float32():
        for backend in (torch.backends.cuda.matmul, torch.backends.cudnn.conv):
            backend.fp32_precision = "none"
        SWITCHES[switch]()
        before = precisions()
        assert "tf32" in before
        with devices.full_float32():
            assert precisions() == ["ieee"] * 3
        assert precisions() == before


def test_a_caller_who_only_wants_warnings_of_nondeterminism_keeps_them(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with devices.computing_on(torch.device("cpu"), deterministic=True):
            assert not torch.is_deterministic_algorithms_warn_only_enabled()
        assert torch.is_deterministic_algorithms_warn_only_enabled()
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    ("capability", "reason"), [(None, "finds no CUDA device"), ((6, 1), "has no code for the Card")]
)
def test_auto_says_why_it_passes_over_a_card(capability, reason, monkeypatch, capsys):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    devices._say_once.cache_clear()
    answers = {"is_available": bool(capability), "current_device": 0, "device_count": 1}
    answers |= {"get_arch_list": ["sm_75", "compute_90"], "get_device_capability": capability}
    for name, answer in (answers | {"get_device_name": "Card"}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert devices.resolve_device("auto").type == "cpu"
    assert reason in capsys.readouterr().err
    with pytest.raises(InputError, match=reason):
        devices.resolve_device("cuda")


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/hidden",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_free_memory_keeps_within_a_container_s_limit(line, folder, names, tmp_path, monkeypatch):
    (tmp_path / folder / "step").mkdir(parents=True)
    (tmp_path / folder / "step" / names[0]).write_text("max\n")
    for name, text in {names[0]: "9000\n", names[1]: "5000\n", "memory.stat": f"{names[2]} 300\n"}.items():
        (tmp_path / folder / name).write_text(text)
    (tmp_path / "own").write_text(f"7:cpu,cpuacct:/\n{line}\n")
    monkeypatch.setattr(devices, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(devices, "_GROUPS", tmp_path)
    assert devices.free_memory(torch.device("cpu")) == 4300


def test_cublas_is_set_up_as_soon_as_a_device_is_chosen(monkeypatch):
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    devices.resolve_device("auto")
    assert devices.os.environ["CUBLAS_WORKSPACE_CONFIG"] == ":4096:8"
