import pytest

from deepxplore_py.errors import RunError
from deepxplore_py.outputs import new_folder, whole


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_an_output_that_is_cut_off_leaves_nothing(error, tmp_path):
    with pytest.raises((RunError, KeyboardInterrupt)), whole(tmp_path / "more.npz") as draft:
        draft.write_text("half")
        raise error
    assert not any(tmp_path.iterdir())


def test_what_appears_meanwhile_is_not_overwritten(tmp_path):
    with pytest.raises(RunError, match="never overwritten"), whole(tmp_path / "a") as draft:
        draft.write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_a_folder_has_one_writer(tmp_path):
    with new_folder(tmp_path / "new"), pytest.raises(RunError, match="Another process"):
        new_folder(tmp_path / "new").__enter__()
    assert not any(tmp_path.iterdir())
