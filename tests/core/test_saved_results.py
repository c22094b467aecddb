import inspect
import json
import zipfile

import pytest

import maskedncm_fast as mf
from maskedncm_fast import _native
from maskedncm_fast._core import schema
from saved_samples import FOLDER, MAKERS, make, observe

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")

STORED = sorted(FOLDER.glob("*.mncm"))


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
    assert set(stored.fields) <= set(parameters)
    needed = {name for name, each in parameters.items() if each.default is each.empty}
    assert needed <= set(stored.fields)


def test_every_type_has_a_stored_sample():
    manifests = [json.loads(zipfile.ZipFile(path).read("manifest.json")) for path in STORED]
    sampled = {entry["type"] for each in manifests for entry in each["objects"]}
    assert sampled == set(schema.TYPES), "add a sample to tests/saved_samples.py, and run it"
