"""The reading options of `discover` and `effect`, and their reports."""

import json

import numpy as np
import pandas as pd
import pytest

import maskedncm_fast as mf
from maskedncm_fast.cli import main

QUICK = mf.EffectConfig(tuning_steps=2, landmarks=16)
MATRIX = [[0, 1, 1], [0, 0, 1], [0, 0, 0]]


@pytest.fixture(scope="module")
def rows():
    z, u, v = np.random.default_rng(0).normal(size=(3, 150))
    t = 1 * (z + 2 * u > 0)
    return pd.DataFrame({"z": z, "t": t, "y": z + t + v / 3})


def test_effect_takes_weights_and_a_numbered_matrix(rows):
    counts = np.arange(150) % 3
    repeated = mf.effect(rows.loc[rows.index.repeat(counts)], "t", "y", config=QUICK)
    options = {"graph": MATRIX, "convention": "row_to_column", "weights": "n", "config": QUICK}
    weighted = mf.effect(rows.assign(n=counts), "t", "y", names=list(rows), na_values=2, **options)
    assert (weighted.ate, weighted.adjusted_for) == (pytest.approx(repeated.ate), ("z",))
    assert "stand for 150" in weighted.to_dict()["notes"][-1]
    with pytest.raises(mf.InputError, match="--names"):
        mf.effect(rows.assign(n=counts), "t", "y", **options)


def test_effect_never_adjusts_for_a_latent_node(rows):
    with pytest.raises(mf.InputError, match="adjustment set"):
        mf.effect(rows, "t", "y", graph="dag { z [latent] t <- z -> y <- t }")


@pytest.mark.parametrize(
    ("command", "pictures"),
    [
        ("discover", {"graph", "matrices", "training"}),
        (
            "effect --treatment t --outcome y --config tuning_steps=2",
            {"effects", "balance", "sensitivity"},
        ),
    ],
)
def test_the_commands_read_a_spreadsheets_export_and_report(
    rows, tmp_path, capsys, command, pictures
):
    pytest.importorskip("matplotlib")
    messy = rows.assign(z=rows["z"].mask(rows.index < 4, -99))
    (tmp_path / "t").write_text("Export\n\n" + messy.to_csv(sep=";", decimal=","), "utf-16")
    job, *flags = command.split()
    flags += ["--missing", "drop", "--na-values", "-99", "--json", "--out", str(tmp_path)]
    assert main([job, str(tmp_path / "t"), *flags]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["rows"], result["dropped_rows"]) == (146, 4)
    assert "4 in 'z'" in result["notes"][0]
    assert {path.stem for path in tmp_path.glob("*.png")} == pictures
