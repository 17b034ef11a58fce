"""With real worker processes, all on loopback."""

import importlib
import os
import socket
import subprocess
import sys

import pytest
import torch

from deepxplore_py import DeepXploreError, ModelSpec, compare, demo, generate, load_models, open_run
from tests.gate.toys import LIGHT, greys
from tests.generate.test_resume import MODELS, contents, run_in

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")

FACTORY = """
import os
from pathlib import Path
import torch
import neighbour
from deepxplore_py import ModelSpec, demo

LOG = Path({log!r})

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lenet = demo.untrained(neighbour.NAME)
        self.calls = 0
        with LOG.open("a") as log:
            print(os.getpid(), file=log)

    def forward(self, x):
        self.calls += 1
        if os.getpid() != {client} and self.calls > 30 and (fuse := LOG.with_name("fuse")).exists():
            fuse.unlink()
            os._exit(9)
        return self.lenet(x)
"""


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """As on a worker. The thread count moves the last digit of a confidence."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return contents(run_in(tmp_path_factory.mktemp("alone")))[:2]


@pytest.fixture(scope="module")
def cluster():
    before = dict(os.environ)
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def factory(tmp_path):
    """LeNet-1 as a factory with weights, in a folder of its own. It logs who builds it."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "net.py").write_text(FACTORY.format(log=str(tmp_path / "log"), client=os.getpid()))
    (folder / "neighbour.py").write_text("NAME = 'lenet1'")
    weights = {f"lenet.{key}": value for key, value in demo.lenet1().state_dict().items()}
    torch.save(weights, folder / "weights.pt")
    yield f"{folder}/net.py:Net,weights={folder}/weights.pt"
    sys.modules.pop("neighbour", None)


def test_a_killed_worker_loses_and_repeats_nothing(tmp_path, factory, expected, monkeypatch):
    from deepxplore_py.pipeline.totals import RunTotals

    listening, add = set(), RunTotals.add

    def spy(*arguments, **options):
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
            try:
                listening.update(c.laddr.ip for c in process.net_connections() if not c.raddr)
            except psutil.NoSuchProcess:
                continue
        add(*arguments, **options)

    monkeypatch.setattr(RunTotals, "add", spy)
    (tmp_path / "fuse").touch()
    environment = dict(os.environ)
    run = run_in(tmp_path / "run", [factory, MODELS[1]], workers=2)
    assert not (tmp_path / "fuse").exists()
    assert contents(run)[:2] == expected
    builders = (tmp_path / "log").read_text().split()
    assert len(builders) == len(set(builders)) >= 3
    assert listening == {"127.0.0.1"}
    assert dict(os.environ) == environment


def test_workers_need_no_shared_disk(tmp_path, factory, cluster, expected, monkeypatch):
    from deepxplore_py.pipeline.cluster import Job

    like = Job.like

    def pack_then_hide(*arguments, **options):
        job = like(*arguments, **options)
        (tmp_path / "project").rename(tmp_path / "hidden")
        return job

    monkeypatch.setattr(Job, "like", pack_then_hide)
    run = run_in(tmp_path / "run", [factory, demo.lenet4()], scheduler=cluster.scheduler_address)
    assert contents(run)[:2] == expected
    assert not [name for name in cluster.scheduler.worker_plugins if "deepxplore" in name]


def test_two_checkouts_each_send_their_own_modules(tmp_path):
    from deepxplore_py.pipeline.cluster.bundle import ModelBundle

    folders = [tmp_path / "old", tmp_path / "new"]
    for folder in folders:
        folder.mkdir()
        (folder / "net.py").write_text("from blocks import build")
        (folder / "blocks.py").write_text("from deepxplore_py.demo import lenet1 as build")
    models = load_models([f"{folder}/net.py:build" for folder in folders], demo.digits())
    for folder, model in zip(folders, models, strict=True):
        assert {*ModelBundle.of(model.spec, with_files=True).files} == {*folder.glob("*.py")}


@pytest.mark.parametrize("shared_disk", [True, False])
def test_a_second_run_on_a_cluster_gets_the_edited_code(
    tmp_path, cluster, monkeypatch, shared_disk
):
    from deepxplore_py.pipeline.cluster import Job

    source, like = tmp_path / "edited.py", Job.like
    monkeypatch.chdir(tmp_path)

    def pack_then_hide(*arguments, **options):
        job = like(*arguments, **options)
        source.unlink()
        return job

    if not shared_disk:
        monkeypatch.setattr(Job, "like", pack_then_hide)
    for level, seed in ((90, 0), (190, 1)):
        source.write_text(
            "import numpy as np\n"
            f"def scores(x): return np.outer(x.mean((1, 2, 3)) * 255 - {level}.5, [0, 1])"
        )
        importlib.invalidate_caches()
        options = {"constraints": LIGHT, "check": False, "scheduler": cluster.scheduler_address}
        run = generate(["edited:scores"], greys(85, 185), out=tmp_path / str(level), **options)
        assert [finding.seed_index for finding in run.findings] == [seed]


def test_a_killed_client_resumes(tmp_path, cluster, expected, pytestconfig):
    program = f"""
import os
from tests.generate.test_resume import run_in, writer
append = writer.RunWriter.append
writer.RunWriter.append = lambda *arguments: (append(*arguments), os._exit(9))
run_in({str(tmp_path)!r}, scheduler={cluster.scheduler_address!r})
"""
    assert (
        subprocess.run([sys.executable, "-c", program], cwd=pytestconfig.rootpath).returncode == 9
    )
    assert open_run(tmp_path).summary.seeds == 8
    run = run_in(tmp_path, scheduler=cluster.scheduler_address, resume=True)
    assert contents(run)[:2] == expected


def test_a_factory_with_random_weights_is_refused(tmp_path, factory, cluster):
    untrained = factory.partition(",")[0]
    with pytest.raises(DeepXploreError, match="other weights on a worker"):
        run_in(tmp_path / "run", [untrained], scheduler=cluster.scheduler_address, check=False)


def test_an_unreachable_scheduler_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr("deepxplore_py.pipeline.cluster.dispatch.CONNECT_SECONDS", 0.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(DeepXploreError, match="No Dask scheduler answers"):
            run_in(tmp_path / "run", scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")
    assert not (tmp_path / "run").exists()


def test_a_package_without_init_is_imported_afresh(tmp_path):
    from deepxplore_py.models.loading.factories import imported
    from deepxplore_py.pipeline.cluster.bundle import ModelBundle, forget_earlier_bundles

    (tmp_path / "bare").mkdir()
    (tmp_path / "net.py").write_text("from bare import layers\nwidth = layers.WIDTH")
    for width in (1, 22):
        (tmp_path / "bare" / "layers.py").write_text(f"WIDTH = {width}")
        files = {path: path.read_bytes() for path in tmp_path.rglob("*.py")}
        forget_earlier_bundles()
        spec = ModelBundle(ModelSpec(f"{tmp_path}/net.py:width"), files, tmp_path).unpack(tmp_path)
        with imported(*spec.factory) as found:
            assert found == width


def test_only_the_owner_can_connect_to_local_workers():
    from deepxplore_py.pipeline.cluster import dispatch

    with dispatch._local_cluster(0) as cluster:
        plain = cluster.scheduler_address.replace("tls://", "tcp://")
        stranger = {"security": distributed.Security.temporary()}
        for address, options in ((plain, {}), (cluster.scheduler_address, stranger)):
            with pytest.raises(OSError, match=r"(?i)tls|ssl|closed|timed out"):
                distributed.Client(address, timeout=1, set_as_default=False, **options)
        dispatch._client(cluster).close()


def test_workers_compare_as_one_process_does(tmp_path):
    options = {"constraints": "lighting", "num_seeds": 40, "relation": "version"}
    alone, shared = (
        compare(
            *MODELS[:2], "deepxplore_py.demo:digits", out=tmp_path / str(n), workers=n, **options
        )
        for n in (None, 1)
    )
    assert shared.record == alone.record
