from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from deepxplore_py.cli import main, options
from deepxplore_py.models import ModelSpec


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "project").mkdir()
    return tmp_path / "project" / "settings.toml"


@click.command("probe")
@options.models(required=False)
@options.data("--seeds", "Seeds", required=False)
@click.option("-c", "--constraint", multiple=True)
@options.reading
@options.seed
@options.as_json
@options.config
def probe(**settings):
    return settings


def settings(file, text, *arguments):
    file.write_text(text, encoding="utf-8")
    return probe.main([*arguments, "--config", str(file)], "probe", standalone_mode=False)


def test_the_command_line_beats_a_section_which_beats_the_top(file):
    text = "\ufeffseed = 1\nsize = 28\njson = true\n[probe]\nseed = 2\nlabel_column = 'kind'"
    found = settings(file, text)
    assert (found["seed"], found["size"], found["label_column"]) == (2, "28", "kind")
    assert found["as_json"] is True
    assert settings(file, text, "--seed", "3")["seed"] == 3


def test_paths_are_relative_to_the_file(file):
    found = settings(file, "seeds = 'a.npz'\nclasses = 'c.txt'\nconstraint = ['linf', 'r.toml']")
    assert Path(found["seeds"]) == file.parent / "a.npz"
    assert Path(found["classes"]) == file.parent / "c.txt"
    assert found["constraint"] == ("linf", str(file.parent / "r.toml"))


def test_names_are_not_taken_for_paths(file):
    found = settings(file, "seeds = 'deepxplore_py.demo:digits'\nclasses = ['a, b', 'c']")
    assert (found["seeds"], found["classes"]) == ("deepxplore_py.demo:digits", ["a, b", "c"])


def test_a_model_table_equals_a_model_string(file):
    table = "[[model]]\nsource = 'net.py:build'\nweights = 'best.pt'\nmean = [0.4, 0.5, 0.6]"
    text = "net.py:build,weights=best.pt,mean=0.4/0.5/0.6"
    expected = (ModelSpec.parse(text).resolved(file.parent),)
    assert settings(file, table)["models"] == expected
    assert settings(file, f"model = ['{text}']")["models"] == expected
    assert settings(file, table, "-m", "other.h5")["models"] == ("other.h5",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("treshold = 0.5", "unknown key, treshold. Did you mean threshold?"),
        ("[coverage]\nout = 'a'", "[coverage] in"),
        ("[covrage]\ntop-k = 1", "Did you mean coverage?"),
        ("top-k = 2.5", "'2.5' is not a valid integer"),
        ("threshold = [0.5]", "single value"),
        ("inputs = a.npz", "not valid TOML"),
        ("[[model]]\nrange = 255", "needs a source"),
        ("[[model]]\nsource = 'a.h5'\nrnge = 255", "Did you mean range?"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(file, text, message):
    file.write_text(text)
    result = CliRunner().invoke(main, ["coverage", "--config", str(file)])
    assert result.exit_code == 2
    assert message in result.stderr
    assert file.name in result.stderr


def test_a_file_in_the_working_directory_is_read_only_when_asked_for(file):
    Path("net.py").write_text("open('ran', 'w').close()\nfrom deepxplore_py.demo import lenet1")
    Path("deepxplore.toml").write_text(
        "inputs = 'deepxplore_py.demo:digits'\nmodel = 'net.py:lenet1'"
    )
    unasked = CliRunner().invoke(main, ["coverage"])
    assert "add --config" in unasked.stderr
    assert not Path("ran").exists()
    assert "500 inputs" in CliRunner().invoke(main, ["coverage", "--config"]).stdout
    assert Path("ran").exists()
