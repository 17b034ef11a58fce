import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

HEAD = "import pytest\nfrom tests.gate.toys import *\n"


@pytest.fixture
def check(pytester):
    """Runs one test, whose body is given. In this process, as torch is slow to import."""
    # Pytester forgets the modules that a run imports, and torch's cannot be imported twice.
    import deepxplore_py.pytest_plugin.checks  # noqa: F401

    def run(body, *arguments, decorator=""):
        source = f"{HEAD}{decorator}\ndef test_net(deepxplore):\n    {body}\n"
        pytester.makepyfile(test_net=source)
        return pytester.runpytest_inprocess("-p", "no:cacheprovider", "--assert=plain", *arguments)

    return run


def agree(levels, options="", new=110, constraint="LIGHT"):
    return (
        f"deepxplore.assert_agree([above(100), above({new})], greys({levels}), "
        f"constraint={constraint}, {options})"
    )


def passes(result, *lines):
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(list(lines))


def fails(result, *lines):
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(list(lines))


def stored(pytester):
    return sorted(pytester.path.glob(".deepxplore/corpus/*/*.json"))


def test_agreement_passes_with_a_summary_and_stores_nothing(check, pytester):
    result = check(agree("90, 120", new=100))
    passes(
        result, "*= deepxplore =*", "test_net.py::test_net: The models disagree on 0 of 2 seeds*"
    )
    assert not stored(pytester)
    assert (pytester.path / ".deepxplore/runs/.gitignore").read_text() == "*\n"


def test_a_failure_is_told_in_plain_words_with_its_report(check, pytester):
    result = check(agree("20, 95"))
    (report,) = pytester.path.glob(".deepxplore/runs/*/report.html")
    fails(
        result,
        "E * AssertionError: The models disagree on 1 of 2 seeds (50.0%; 0% is allowed).",
        "E * seed 1, brighter by * grey levels: * says 1 (*%), * says 0 (*%)",
        f"E * Report: {report}",
    )
    assert "checks.py" not in result.stdout.str()


def test_a_stored_failure_outlives_its_seed_until_the_model_is_fixed(check, pytester):
    fails(check(agree("20, 95")))
    fails(check(agree("20")), "*Stored failures that still fail: 1 of 1.*", "*Replayed from*")
    (report,) = pytester.path.glob(".deepxplore/runs/*/report.html")
    assert "stored failures that still fail" in report.read_text()
    passes(check(agree("20", new=100)), "*still fail: 0 of 1.")
    fails(check(agree("20")))
    assert len(stored(pytester)) == 1


def test_a_failure_that_is_stored_and_found_again_is_told_once(check):
    fails(check(agree("95")), "*The worst of this search*")
    again = check(agree("95"))
    fails(again, "*Replayed from*")
    again.stdout.no_fnmatch_line("*The worst of this search*")


def test_a_stored_failure_counts_only_within_todays_budget(check):
    fails(check(agree("85")))
    passes(check(agree("85", constraint="'lighting:max=5/255'")), "*no longer apply: 1.")
    passes(check(agree("85", constraint="'occlusion:size=1x1'")), "*no longer apply: 1.")
    fails(check(agree("20", constraint="'lighting:max=30/255'")), "*still fail: 1 of 1.*")


def test_a_rate_cannot_be_met_by_a_weaker_search(check, pytester):
    levels = "*range(81, 101), *range(20)"
    passes(check(agree(levels, "max_rate=0.5")), "*20 of 40 seeds*")
    assert not stored(pytester)
    weak = agree(levels, "max_rate=0.4, strategy='random', max_iterations=1")
    passes(check(weak))
    fails(check(agree(levels, "max_rate=0.4")))
    fails(check(weak), "*20 of 40 seeds*")
    passes(check(agree("*range(20)", "max_rate=0.4")), "*no longer apply: 20.")


def test_the_corpus_does_not_grow_while_a_test_goes_on_failing(check, pytester):
    fails(check(agree("*range(81, 101)")))
    first = {path: path.read_bytes() for path in stored(pytester)}
    fails(check(agree("*range(111, 131)")))
    assert len(first) == 10
    assert {path: path.read_bytes() for path in stored(pytester)} == first
    assert all(str(pytester.path).encode() not in content for content in first.values())


def test_a_damaged_stored_failure_is_named(check, pytester):
    fails(check(agree("95")))
    (record,) = stored(pytester)
    record.with_suffix(".png").write_bytes(record.with_name(f"{record.stem}-seed.png").read_bytes())
    fails(check(agree("95", new=100)), f"*{record} is damaged*")


def test_natural_disagreements_fail_unless_allowed(check):
    fails(check(agree("20, 105")), "*seed 1, unchanged: *", "*allow_natural=True*")
    passes(check(agree("20, 105", "allow_natural=True")), "*0 of 1 seed *")


def test_a_tie_on_a_seed_is_no_failure(check):
    models = "[line([0, 1], [0, -100 / 255 + e]) for e in (-1e-4, 1e-4)]"
    body = f"run = deepxplore.assert_agree({models}, greys(20, 100), constraint=LIGHT)"
    passes(check(f"{body}; assert run.summary.natural == 1"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (agree("105", "allow_natural=True"), "*agree on no seed*"),
        (agree("90").replace("greys(90)", "greys(90)[:0]"), "*DataError*"),
        (agree("0", constraint="'blackout:size=1x1'"), "*nothing to search*"),
        (agree("90", "max_rate=5"), "*max_rate is 5*"),
        ("deepxplore.assert_agree([above(1)], greys(90))", "*two models or more*"),
    ],
)
def test_a_test_that_could_not_fail_fails(check, body, message):
    fails(check(body), message)


def test_one_model_is_held_to_its_own_answer(check):
    body = "deepxplore.assert_robust(above(100), greys({}), constraint=LIGHT)"
    passes(check(body.format("80, 121")))
    fails(check(body.format("81")), "*brighter by 20 grey levels: * says 1 (*), and 0 on the seed")


def test_rows_of_features_are_stored_and_replayed(check, pytester):
    body = (
        "x = np.random.default_rng(0).random((8, 16), np.float32); deepxplore.assert_agree("
        "[line([10], [0]), line([{}], [{}])], x, tolerance=2, max_rate=0.1, check=False)"
    )
    fails(check(body.format(0, 5)), "* -> *")
    count = len(stored(pytester))
    fails(check(body.format(0, 5)), f"*still fail: {count} of {count}.*")
    passes(check(body.format(10, 1)), f"*still fail: 0 of {count}.")


def test_coverage(check):
    body = "deepxplore.assert_coverage(above(100), greys({}), 1.0)"
    passes(check(body.format("20, 200")), "*100.0%; 100% is required.")
    fails(check(body.format("20")), "*covers 1 of 2. Not covered: *")


def test_certified_share(check):
    # The boundary is 4 * |level - 100.5| / 255 away: 0.086 from 95, and 1.26 from 20.
    body = "deepxplore.assert_certified(above(100), greys(20, 95), radius={}, share={})"
    passes(check(body.format(0.08, 1)))
    passes(check(body.format(1.2, 0.5)))
    fails(check(body.format(0.09, 1)), "*50.0%; 100% is required.", "*input 1 (0.08*")


def test_options_go_ini_then_marker_then_command_line_then_call(check, pytester):
    pytester.makeini("[pytest]\ndeepxplore_seed = 1\ndeepxplore_out = elsewhere")
    marker = "@pytest.mark.deepxplore(seed=2)"

    def expect(name, value, options=""):
        return f"assert {agree('20', options)}.manifest.settings[{name!r}] == {value!r}"

    passes(check(expect("seed", 1)))
    passes(check(expect("seed", 2), "--strict-markers", decorator=marker))
    passes(check(expect("seed", 3), "--deepxplore-seed=3", decorator=marker))
    passes(check(expect("seed", 4, "seed=4"), "--deepxplore-seed=3"))
    passes(check(expect("effort", "thorough"), "--deepxplore-effort=thorough"))
    assert len([*pytester.path.glob("elsewhere/*/run.json")]) == 1
    fails(check(agree("95"), "--deepxplore-out=a", "--deepxplore-corpus=b"))
    assert [*pytester.path.glob("a/*/run.json")] and [*pytester.path.glob("b/*/*.json")]


def test_the_marker_selects_tests_that_use_the_fixture(check):
    check(agree("95"), "-m", "not deepxplore").assert_outcomes(deselected=1)


def test_a_marker_can_give_the_constraint(check):
    body = "deepxplore.assert_robust(above(100), greys(80))"
    passes(check(body, decorator="@pytest.mark.deepxplore(constraint=LIGHT)"))
    fails(check(body))


def test_each_call_of_a_test_has_its_own_run_and_properties(check, pytester):
    fails(check(f"{agree('20')}; {agree('20, 95')}", "--junitxml=out.xml"))
    found = ElementTree.parse(pytester.path / "out.xml").iter("property")
    properties = {entry.get("name"): entry.get("value") for entry in found}
    assert (properties["deepxplore.found"], properties["deepxplore.2.found"]) == ("0", "1")
    assert properties["deepxplore.report"] != properties["deepxplore.2.report"]


def test_parametrised_tests_under_xdist(pytester, request, monkeypatch):
    pytest.importorskip("xdist")
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    pytester.makepyfile(
        test_net=f"""{HEAD}
@pytest.mark.parametrize("level", [95, 20, 115], ids=["../a", "..:a", "../A"])
def test_net(deepxplore, level):
    {agree("level")}
"""
    )
    result = pytester.runpytest_subprocess("-n", "2")
    result.assert_outcomes(passed=1, failed=2)
    assert result.stdout.str().count("]: The models disagree on") == 3
    assert len({path.parent.name.lower() for path in stored(pytester)}) == 2
    assert len([*pytester.path.glob(".deepxplore/runs/*/report.html")]) == 3


def test_the_example_passes(check, pytester, request):
    example = request.config.rootpath / "examples" / "model_tests"
    shutil.copytree(example, pytester.path, dirs_exist_ok=True)
    pytester.runpytest_inprocess("--assert=plain").assert_outcomes(passed=5, xfailed=1)


def test_an_unrelated_test_run_imports_nothing_heavy_and_writes_nothing(pytester):
    pytester.makepyfile(
        """
        import sys
        def test_light(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("deepxplore")
            ours = {name for name in sys.modules if name.startswith("deepxplore_py")}
            assert ours == {"deepxplore_py", "deepxplore_py.pytest_plugin"}
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
    assert not (pytester.path / ".deepxplore").exists()
    code = "import sys, deepxplore_py.pytest_plugin; print({'torch', 'numpy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
