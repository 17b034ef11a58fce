from deepxplore_py.cli.commands.generate import Allowance


def test_a_share_that_is_exactly_the_percentage_is_allowed():
    for findings in range(1001):
        assert Allowance().convert(f"{findings / 10}%", None, None)[1] == findings / 1000
