import random
import shutil

import numpy as np
import pytest

import robfed
from robfed.report.writing import write_report
from robfed_common.settings.plugins import load_function


def test_files_may_share_a_name_with_each_other_or_with_a_library(tmp_path):
    for answer in "ab":
        (tmp_path / answer).mkdir()
        (tmp_path / answer / "random.py").write_text(f"def seed(): return {answer!r}")
    assert [load_function(f"{tmp_path}/{each}/random.py:seed")() for each in "ab"] == ["a", "b"]
    assert load_function("random:seed") == random.seed


def test_a_stored_model_cannot_choose_what_code_runs(run_example, examples, table, tmp_path):
    result = run_example("hinge", f"data.source={table}", "rounds=3")
    folder = shutil.copytree(result.folder, tmp_path / "sent")
    trap, sprung = folder / "trap.py", tmp_path / "sprung"
    trap.write_text(f"open({str(sprung)!r}, 'w').close()")
    saved = dict(np.load(folder / "model.npz"))
    saved["recipe"] = str(saved["recipe"]).replace(str(examples / "hinge.py"), str(trap))
    np.savez(folder / "model.npz", **saved)

    write_report([folder])
    with pytest.raises(robfed.InputError, match=r"trap\.py:SquaredHinge.*--factory"):
        robfed.load_model(folder).predict(table)
    named = robfed.load_model(folder, factory=f"{examples}/hinge.py:SquaredHinge")
    assert named.predict([[3, -3], [-3, 3]]).tolist() == ["up", "down"]
    assert not sprung.exists()
