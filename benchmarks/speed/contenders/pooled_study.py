"""A study as one who holds all the files would do it: `pooled_study LIBRARY OUT FILE...`.

It only reads and fits. It checks no cell, and makes no cohort table, curve or report.
"""

import sys

import pandas as pd

library, out, *files = sys.argv[1:]
parts = [pd.read_csv(file).assign(site=at) for at, file in enumerate(files)]
rows = pd.get_dummies(pd.concat(parts, ignore_index=True).dropna(), prefix_sep="=", drop_first=True)
del parts

if library.startswith("statsmodels"):
    # `Logit` takes a fraction of the time of `GLM`, and `statsmodels.api` is slow to import.
    from statsmodels.discrete.discrete_model import Logit

    design = rows.drop(columns=["site", "days", "died"]).astype(float).assign(intercept=1.0)
    fit = Logit(rows.died, design, check_rank="no rank" not in library).fit(disp=False)
    estimates, errors = fit.params, fit.bse
else:
    from lifelines import CoxPHFitter

    fit = CoxPHFitter().fit(rows, "days", "died", strata="site")
    estimates, errors = fit.params_, fit.standard_errors_
pd.DataFrame({"estimate": estimates, "std_error": errors}).to_csv(out)
