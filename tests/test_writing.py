import stat

import numpy as np
import pandas as pd

from jaxlogit.writing import replacing, strict_json


def test_a_replaced_file_keeps_its_permissions_and_its_links(tmp_path):
    (target := tmp_path / "file").write_text("old")
    target.chmod(0o440)
    (link := tmp_path / "link").symlink_to(target)
    with replacing(link) as draft:
        draft.write_text("new")
        assert target.read_text() == "old"
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o440)
    assert link.is_symlink()


def test_numbers_that_json_lacks_are_spelt_at_any_depth():
    value = {1: (np.array([np.nan, -np.inf]), pd.DataFrame({"a": [np.inf]}))}
    assert strict_json(value) == {"1": [[None, "-Inf"], [{"a": "Inf"}]]}
    assert strict_json(value, str) == {"1": [["nan", "-inf"], [{"a": "inf"}]]}
