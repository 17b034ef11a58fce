import numpy as np
import pandas

from deepxplore_py.workflows.assertion import check


def sound(rows):
    return np.eye(2)[(rows.loc[:, "n"] > 1).to_numpy(int)]


def faulty(rows):
    return np.where((rows["town"] == "Oslo").to_numpy()[:, None], 1 - sound(rows), sound(rows))


def test_stored_failures_keep_their_meaning_when_the_table_changes(tmp_path):
    def checked(name, **columns):
        options = {"constraints": "features", "device": "cpu", "check": False}
        places = {"out": tmp_path / name, "stored_in": tmp_path / "corpus"}
        rows = pandas.DataFrame(columns)
        return check(
            [sound, faulty], rows, max_rate=0, allow_natural=True, options=options, **places
        )

    first = checked("first", town=["Bern", "Bern", "Oslo"], n=[1, 2, 1])
    assert len(first.fresh) == 2
    shifted = checked("shifted", n=[1, 2, 1, 2], town=["Bern", "Bern", "Oslo", "Aarau"])
    assert (shifted.replayed, len(shifted.stored)) == (2, 2)
    without = checked("without", town=["Bern", "Rome"], n=[1, 2])
    assert (without.replayed, without.passed) == (0, True)
