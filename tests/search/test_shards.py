import numpy as np

from deepxplore_py import Settings, demo, generate, load_models
from deepxplore_py.constraints import load_constraints
from deepxplore_py.pipeline import runner
from deepxplore_py.search import shards


def test_a_sweep_finds_what_generate_finds(tmp_path, monkeypatch):
    for module in (shards, runner):
        monkeypatch.setattr(module, "shard_size", lambda shape, device: 8)
    sources, data = [demo.lenet1, demo.lenet4], demo.digits().take(slice(20))
    run = generate(sources, data, constraints="occlusion", certify="none", out=tmp_path)

    sweep = shards.Sweep(load_constraints("occlusion", data), Settings(), "cpu")
    sizes, found = [], {}
    for shard, survey, (hits,) in sweep.search(load_models(sources, data), data, 0):
        sizes.append(len(shard))
        seeds = shard.index[survey.agreed[hits.rows].numpy()]
        found |= dict(zip(seeds, hits.edits.x.movedim(1, -1).numpy(), strict=True))
    assert sizes == [8, 8, 4]
    assert max(found) >= 16
    np.testing.assert_equal(found, {each.seed_index: run.input(each) for each in run.findings})
