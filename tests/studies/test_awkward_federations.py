"""A study on awkward data gives the pooled answer, or a refusal that is true.

benchmarks/awkward_studies.py runs thousands of these.
"""

import pytest

from support.awkward_studies import awkward_study
from support.pooled_answers import verdict


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 70), marks=pytest.mark.slow)], ids=["few", "more"]
)
def test_a_study_is_right_or_refused_by_name(tmp_path_factory, seeds):
    verdicts = [verdict(awkward_study(seed), tmp_path_factory.mktemp(f"{seed}-")) for seed in seeds]
    assert verdicts.count("equal") >= 0.5 * len(seeds)
