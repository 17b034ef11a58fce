"""One once-for-all model against models trained apart, on Fashion-MNIST at Linf 0.1."""

from functools import partial
from itertools import pairwise

import foolbox
import torch
from matplotlib.figure import Figure
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import scorecard, studies
from benchmarks.datasets import fashion_mnist
from deepxplore_py.models.training import Recipe, fit
from deepxplore_py.robust import AdversarialLoss, OnceForAll

EPS = 0.1
RECIPE = Recipe(epochs=3, batch_size=128, learning_rate=1e-2)
JUDGED = 4000
WIDTHS = (0.5, 0.75, 1.0)
APART = (0.0, 0.2, 1.0)
CONVERSIONS = {"OATS": {"widths": WIDTHS}, "OAT": {}, "OAT, single norm": {"dual_norm": False}}


def train_and_judge(run, options):
    """Rows of (curve, lam, accuracy, robust accuracy). A run is a conversion's name, or a lam."""
    torch.manual_seed(0)
    network, loss = studies.convnet(), AdversarialLoss(eps=EPS)
    if run in CONVERSIONS:
        network = OnceForAll(network, **CONVERSIONS[run]).to(memory_format=torch.channels_last)
    else:
        loss = AdversarialLoss(eps=EPS, lam=run)
    x, y = studies.tensors(fashion_mnist(), round(60_000 * options.scale))
    fit(network, x, y, RECIPE, loss=studies.in_bfloat16(loss), device=options.device)
    test = studies.tensors(fashion_mnist("test"), round(JUDGED * options.scale), options.device)
    if run not in CONVERSIONS:
        return [("apart", run, *judge(network, *test))]
    return [
        (
            f"OATS, width {width:g}" if run == "OATS" else run,
            lam,
            *judge(network.at(lam, width), *test),
        )
        for width in network.widths
        for lam in network.lambdas
    ]


def judge(network, x, y):
    """The percent of inputs that are right as they are, and also after Foolbox's PGD."""
    network.to(memory_format=torch.channels_last).requires_grad_(False)
    model = foolbox.PyTorchModel(network, (0, 1), device=x.device)
    right, robust = 0, 0
    size = len(x) if x.is_cuda else 250
    for inputs, labels in zip((x / 255).split(size), y.split(size), strict=True):
        correct = model(inputs).argmax(1) == labels
        *_, fooled = foolbox.attacks.LinfPGD(steps=40)(model, inputs, labels, epsilons=EPS)
        right, robust = right + int(correct.sum()), robust + int((correct & ~fooled).sum())
    return 100 * right / len(x), 100 * robust / len(x)


def curves(card):
    runs = studies.run_each(train_and_judge, [*CONVERSIONS, *APART], card.options)
    rows = [row for run in runs.values() for row in run]
    studies.save("once_for_all", rows, plot(by_curve(rows)))
    report(card, by_curve(rows))


def by_curve(rows):
    points = {}
    for curve, lam, *point in rows:
        points.setdefault(curve, {})[lam] = point
    return points


def report(card, points):
    lams = list(points["OAT"])
    cells = [
        [name, *("{:.1f} / {:.1f}".format(*curve[lam]) if lam in curve else "" for lam in lams)]
        for name, curve in points.items()
    ]
    studies.show(["accuracy / robust", *(f"lam={lam:g}" for lam in lams)], cells)
    leads = {name: lead(points[name], points["apart"]) for name in ("OAT", "OAT, single norm")}
    for name, each in leads.items():
        card.note(f"{name}, less the models trained apart: {min(each):+.1f} to {max(each):+.1f}")
    robust = [point[1] for point in points["OAT"].values()]
    card.check("OAT's least lead over the models trained apart", min(leads["OAT"]), ">=", -2)
    rises = [b - a for a, b in pairwise(robust)]
    card.check("its least rise in robust accuracy from one lam to the next", min(rises), ">", 0)


def lead(curve, apart):
    """In accuracy and in robust accuracy, at each lam that was trained apart."""
    return [a - b for lam in apart for a, b in zip(curve[lam], apart[lam], strict=True)]


def plot(points):
    figure = Figure((9, 3.6), layout="constrained")
    full, slim = figure.subplots(1, 2, sharex=True, sharey=True)
    for name, curve in points.items():
        accuracy, robust = zip(*curve.values(), strict=True)
        if name == "apart":
            for axes in (full, slim):
                axes.plot(accuracy, robust, "k*", markersize=9, label="trained apart")
                for lam, point in curve.items():
                    axes.annotate(f"λ={lam:g}", point, (5, 4), textcoords="offset points")
        else:
            (slim if "OATS" in name else full).plot(accuracy, robust, ".-", label=name)
    for axes in (full, slim):
        axes.set(xlabel="accuracy (%)", ylabel="robust accuracy (%)")
        axes.margins(0.1)
        axes.label_outer()
        axes.legend(loc="lower left")
    return figure


@torch.no_grad()
def cost(card):
    """What a folded form costs on one core, beside the network that it was made from."""
    torch.set_num_threads(1)
    original = studies.convnet().eval()
    network = OnceForAll(original, widths=WIDTHS)
    forms = {"original": original} | {f"width {w:g}": network.at(0.3, w) for w in WIDTHS[::-1]}
    x = torch.rand(256, 1, 28, 28)
    calls = [partial(form.to(memory_format=torch.channels_last), x) for form in forms.values()]
    times = torch.tensor([[studies.seconds(call) for call in calls] for _ in range(100)])
    ratios = (times / times[:, :1]).median(0).values.tolist()
    rows = []
    for (name, form), ratio, time in zip(
        forms.items(), ratios, times.median(0).values, strict=True
    ):
        with FlopCounterMode(display=False) as counter:
            form(x[:1])
        counts = sum(map(torch.numel, form.parameters())), counter.get_total_flops()
        rows.append(
            [name, *map("{:,}".format, counts), f"{1e6 * time / len(x):.1f}", f"{ratio:.2f}"]
        )
    studies.show(["", "parameters", "FLOPs", "µs per image", "time ratio"], rows)
    card.check("time ratio at full width", ratios[1], "<=", 1.05)
    for name, (wider, ratio) in zip(list(forms)[2:], pairwise(ratios[1:]), strict=True):
        card.check(f"time ratio at {name}", ratio, "<", wider)


if __name__ == "__main__":
    scorecard.main(curves, cost, **studies.OPTIONS)
