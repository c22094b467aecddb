import inspect
import json
import zipfile

import pytest
import torch

import maskedncm_fast as mf
from maskedncm_fast import _native
from maskedncm_fast._core import schema
from maskedncm_fast._core.upgrades import UPGRADES
from saved_samples import FOLDER, MAKERS, NEW_ROWS, make, observe

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")

STORED = sorted(FOLDER.glob("*.mncm"))


def objects_in(path):
    return json.loads(zipfile.ZipFile(path).read("manifest.json"))["objects"]


def assert_holds(now, then):
    """Everything that was true then is true now. Later releases may have added keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then, 1e-4, 1e-5) if isinstance(then, float) else then)


@pytest.mark.parametrize("name", MAKERS)
def test_what_this_release_saves_comes_back_the_same(name, tmp_path):
    made = make(name)
    mf.save(made, tmp_path / "saved")
    loaded = mf.load(tmp_path / "saved")
    assert (type(loaded), repr(loaded)) == (type(made), repr(made))
    assert observe(loaded) == observe(made)
    for entry in objects_in(tmp_path / "saved"):
        stored = schema.TYPES[entry["type"]]
        assert set(entry["fields"]) == {*stored.fields, *stored.added} - set(stored.retired)


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_what_an_earlier_release_saved_still_opens_and_works(path):
    assert_holds(observe(mf.load(path)), json.loads(path.with_suffix(".json").read_text()))


def test_a_result_from_the_kernels_works_without_them(monkeypatch):
    monkeypatch.setattr(_native, "obstacle", lambda: "there is no compiler")
    monkeypatch.setattr(_native, "call", None)
    for name in "exact_bounds", "attention_bounds", "feedforward_bounds", "effect":
        test_what_an_earlier_release_saved_still_opens_and_works(FOLDER / f"{name}.v1.mncm")


@pytest.mark.parametrize("tag", schema.TYPES)
def test_no_field_is_lost_and_each_later_one_has_a_default(tag):
    stored = schema.TYPES[tag]
    kind = schema.locate(stored.location)
    parameters = inspect.signature(kind).parameters
    assert schema.find(kind) is stored
    assert set(stored.fields) - set(stored.retired) <= set(parameters)
    needed = {name for name, each in parameters.items() if each.default is each.empty}
    assert tag in UPGRADES or (needed <= set(stored.fields) and not stored.retired)


def test_every_type_has_a_stored_sample():
    sampled = {entry["type"] for path in STORED for entry in objects_in(path)}
    assert sampled == set(schema.TYPES), "add a sample to tests/saved_samples.py, and run it"


def test_no_stored_field_has_left_the_list():
    for entry in (entry for path in STORED for entry in objects_in(path)):
        stored = schema.TYPES[entry["type"]]
        assert set(entry["fields"]) <= {*stored.fields, *stored.added}


def test_an_effects_missing_codes_outlast_the_release_that_saved_them():
    effect = mf.load(FOLDER / "effect_with_missing_codes.v1.mncm")
    with pytest.raises(mf.DataError, match="missing"):
        effect.predict(NEW_ROWS.assign(z=[-9, 0.5]))


def test_an_upgrade_step_sees_the_fields_and_the_weights(monkeypatch):
    def upgrade(fields, state):
        fields["activation"] = "tanh"
        state.update({name: torch.ones_like(weights) for name, weights in state.items()})

    monkeypatch.setitem(UPGRADES, "feedforward_ncm", upgrade)
    network = mf.load(FOLDER / "feedforward_ncm.v1.mncm")
    assert network.arguments()["activation"] == "tanh"
    assert all((weights == 1).all() for weights in network.parameters())
