import pytest

from byzgame.study.planning.plan import make_plans
from byzgame.study.planning.study_file import parse_study


@pytest.fixture
def planned(tmp_path):
    """The plan of a study with these keys in [data], or with data from Python. Paths start in `tmp_path`."""

    def plan(given=None, tables=None, **keys):
        study = {"rules": ["mean"], "attacks": ["none"], "data": keys, "federation": {"byzantine": 0}}
        return make_plans(parse_study(study | (tables or {})), tmp_path, data=given)[0]

    return plan
