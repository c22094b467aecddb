"""LaLonde's treated men with the CPS controls, for whom the experiment found 1,794 dollars.

python benchmarks/effect_lalonde.py
"""

import causaldata
import pandas as pd

import maskedncm_fast as mf

if __name__ == "__main__":
    trial = causaldata.nsw_mixtape.load_pandas().data
    survey = causaldata.cps_mixtape.load_pandas().data
    data = pd.concat([trial[trial["treat"] == 1], survey]).drop(columns="data_id")
    for seed in range(5):
        found = mf.effect(data, "treat", "re78", target="treated", seed=seed)
        low, high = found.interval
        print(f"| {seed} | {found.estimate:,.0f} | {low:,.0f} to {high:,.0f} |")
