"""What a competent PyTorch user would write, for the suite to be timed against."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from cllbench import Design

PHI = {
    "square": lambda z: (1 - z).square(),
    "logistic": lambda z: F.softplus(-z),
    "hinge": lambda z: F.relu(1 - z),
    "sigmoid": lambda z: torch.sigmoid(-z),
}
CORRECTIONS = {None: lambda N: N, "relu": torch.relu, "abs": torch.abs}


def plain_risk(
    f: Tensor, answers: Tensor, L: int, phi: str = "square", correction: str | None = None
) -> Tensor:
    """The vectorised one-hot formula, under autograd."""
    K = f.shape[1] - 1
    weight = (answers < K) * (K / L)
    signs = 2 * F.one_hot(answers, K + 1).to(f.dtype) - 1
    sensitive = f.new_full((K + 1,), -1.0)
    sensitive[K] = 1
    P = (weight * PHI[phi](signs * f).mean(1)).mean()
    N = ((1 - weight) * PHI[phi](sensitive * f).mean(1)).mean()
    return P + CORRECTIONS[correction](N)


def candidates(answers: Tensor, shown: Tensor) -> Tensor:
    K = shown.shape[1]
    return torch.where(
        (answers < K)[:, None], F.one_hot(answers, K + 1).bool(), F.pad(~shown, (0, 1), value=True)
    )


def plain_likelihood(f: Tensor, possible: Tensor) -> Tensor:
    return (f.logsumexp(1) - f.masked_fill(~possible, -torch.inf).logsumexp(1)).mean()


def train_one(
    split,
    method: str,
    L: int,
    lr: float,
    width: int | None,
    epochs: int,
    device,
    loader=False,
    model=None,
    on_epoch=None,
) -> float:
    """Train one model on tensors in memory, keep its best epoch by the caught rate, and return that rate."""
    K, d = split.training.K, split.training.features.shape[1]
    x, answers, shown, valid_x, valid_answers, valid_shown = (
        torch.from_numpy(array).to(device)
        for part in split[:2]
        for labels in [part.concealed(Design(K, L))]
        for array in (part.features, labels.answers, labels.shown)
    )
    targets = candidates(answers, shown) if method == "likelihood" else answers
    caught = ~candidates(valid_answers, valid_shown) & F.pad(valid_shown, (0, 1), value=True)
    correction = method.partition("-")[2] or None

    layers = [nn.Linear(d, width), nn.ReLU(), nn.Linear(width, K + 1)] if width else [nn.Linear(d, K + 1)]
    model = (model or nn.Sequential(*layers)).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), lr=lr, weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs * -(-len(x) // 256))
    best_rate, best_weights = 1.0, {}
    for _ in range(epochs):
        if loader:
            batches = DataLoader(TensorDataset(x, targets), batch_size=256, shuffle=True)
        else:
            batches = ((x[rows], targets[rows]) for rows in torch.randperm(len(x), device=device).split(256))
        for inputs, target in batches:
            f = model(inputs)
            loss = (
                plain_likelihood(f, target)
                if method == "likelihood"
                else plain_risk(f, target, L, correction=correction)
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        with torch.no_grad():
            rate = caught.gather(1, model.eval()(valid_x).argmax(1, keepdim=True)).float().mean().item()
            if on_epoch:
                on_epoch(model)
        model.train()
        if rate <= best_rate:
            best_rate, best_weights = rate, {name: w.clone() for name, w in model.state_dict().items()}
    model.load_state_dict(best_weights)
    return best_rate
