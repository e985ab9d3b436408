import pytest
import torch

# Torch does not say that this changes no shape, so the tests on a fake device could not take a step.
torch.library.register_fake("aten::_fused_adamw_.tensor_lr", lambda *_, **__: None, allow_override=True)


@pytest.fixture(params=["fused", "plain"])
def each_form(request, monkeypatch):
    """Runs a test on the CPU's kernel, and again on the tensor forms that a GPU would run."""
    if request.param == "plain":
        monkeypatch.setattr("cllbench.losses.kernel.runs_fused", lambda outputs: False)
