"""The tables that follow from combinations of terms: joint tests, splines' curves and subgroups."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from robfed_common.arrays import Matrix
from robfed_common.data.schema import CategoryColumn, SchemaColumn
from robfed_common.studies.regression import Regression
from robfed_server.studies.inference import Inference
from robfed_server.studies.summary import JointTest, SplinePoint, SubgroupEffect

CURVE_POINTS = 41

# The two rows of the table of subgroups that are about all rows.
UNADJUSTED, ADJUSTED = "unadjusted", "adjusted"


def joint_tests(inference: Inference) -> Iterator[JointTest]:
    """Yields a test of each covariate that has several terms, and of each spline's nonlinearity."""
    problem = inference.problem
    for place, columns in enumerate(problem.cases.covariates):
        is_own = np.array([term.covariate == place for term in problem.design.terms])
        is_nonlinear = is_own & [term.is_nonlinear for term in problem.design.terms]
        name = ":".join(column.name for column in columns)
        for terms, chosen in ("all", is_own), ("nonlinear", is_nonlinear):
            if is_own.sum() > 1 and chosen.any():
                test = inference.test(np.eye(problem.size)[chosen])
                yield JointTest(covariate=name, terms=terms, **test._asdict())


def spline_curves(inference: Inference) -> Iterator[SplinePoint]:
    """Yields each spline's effect between its outer knots, against its middle knot."""
    problem = inference.problem
    for name, column in problem.design.columns.items():
        if column.kind != "number" or not column.knots:
            continue
        reference = column.knots[(len(column.knots) - 1) // 2]
        values = np.linspace(column.knots[0], column.knots[-1], CURVE_POINTS)
        values = values[np.abs(values - reference) > 1e-6 * np.ptp(values)]
        rows = [problem.design.rows_with({name: each}) for each in (values, np.array([reference]))]
        effects = inference.contrasts([name] * len(values), problem.scale * (rows[0] - rows[1]))
        for value, effect in zip(values, effects, strict=True):
            yield SplinePoint(value=value, reference=reference, **effect.written())


def subgroup_effects(variants: Sequence[Inference]) -> Iterator[SubgroupEffect]:
    """Yields the exposure's effect alone, adjusted, and in each level of each subgroup.

    `variants` are the fits of the regression's own variants.
    """
    main, crude, *others = variants
    for level, inference in (UNADJUSTED, crude), (ADJUSTED, main):
        for effect in inference.contrasts(*_exposure_terms(inference.problem)):
            yield SubgroupEffect(variable="", level=level, p_interaction=None, **effect.written())
    for inference in others:
        problem = inference.problem
        subgroup = cast(CategoryColumn, problem.subgroup)
        names, main_effects = _exposure_terms(problem)
        products = problem.to_units[problem.places(cast(SchemaColumn, problem.exposure), subgroup)]
        test = inference.test(products)
        # The interaction has a term for each of the exposure's, in each level but the reference.
        added = products.reshape(len(names), len(subgroup.categories) - 1, -1)
        added = np.insert(added, problem.design.references[subgroup.name], 0, axis=1)
        for place, level in enumerate(subgroup.categories):
            for effect in inference.contrasts(names, main_effects + added[:, place]):
                where = {"variable": subgroup.name, "level": level, "p_interaction": test.p_value}
                yield SubgroupEffect(**where, **effect.written())


def _exposure_terms(problem: Regression) -> tuple[list[str], Matrix]:
    """Returns the names of the exposure's terms, and the combinations that give them in units."""
    places = problem.places(cast(SchemaColumn, problem.exposure))
    return [problem.design.terms[place].name for place in places], problem.to_units[places]
