import dataclasses
import datetime
import decimal
import json
import zipfile

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

import maskedncm_fast as mf
from maskedncm_fast._core import container, stored_values
from maskedncm_fast._core.container import SavedFileError

GRAPH = mf.as_graph('a -> "b c"\n"b c" -- d\na <-> d\nu [latent]')


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved"


def again(value, path):
    mf.save(value, path)
    return mf.load(path)


def edit_manifest(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    change(manifest)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {**members, "manifest.json": json.dumps(manifest)}.items():
            archive.writestr(name, content)


def test_plain_values_keep_their_types(path):
    values = [
        (None, True, 2**70, 0.1, float("inf"), "é\ud800", b"\0", frozenset({1, "1"})),
        {("a", ("b",)): [1.0], 2: {"object": 0}},
        [datetime.date(2020, 1, 2), datetime.time(3), decimal.Decimal("1.10"), pd.NA],
        [pd.Timestamp("2020-01-02 03:04"), pd.Timedelta(days=1), pd.Interval(0, 1.5)],
    ]
    assert repr(again(values[1:], path)) == repr(values[1:])
    assert again(values[0], path) == values[0]


@pytest.mark.parametrize(
    "column",
    [
        np.array([1, 2], np.uint8),
        np.array([0.5, np.nan], np.float32),
        ["x", None],
        pd.Series([1, "1"], dtype=object),
        pd.Series([(1, 2), (3, 4)]),
        pd.array([1, None], "Int64"),
        pd.array([True, None], "boolean"),
        pd.array(["x", None], "string"),
        pd.array([1, None], "int32[pyarrow]"),
        pd.Categorical(["low", "high"], ["low", "mid", "high"], ordered=True),
        pd.cut([1, 5], [0, 2, 9]),
        pd.to_datetime(["2020-01-01", None]),
        pd.to_datetime(["2020-01-01", "2020-07-01"]).tz_localize("Europe/Paris"),
        pd.period_range("2020-01", periods=2, freq="M"),
    ],
    ids=lambda column: str(pd.Series(column).dtype)[:12],
)
def test_tables_keep_their_types(path, column):
    frame = pd.DataFrame({"a": column, 2: column}).set_axis(["r", "r"])
    pd.testing.assert_frame_equal(again(frame, path), frame)
    index = pd.Index(frame["a"], tupleize_cols=False)
    pd.testing.assert_index_equal(again(index, path), index)


def test_graphs(path):
    GRAPH.save(path)
    assert (mf.load(path), mf.load(path).nodes, mf.read_graph(path)) == (GRAPH, GRAPH.nodes, GRAPH)
    assert nx.utils.graphs_equal(again(nx.DiGraph([(1, "b")]), path), nx.DiGraph([(1, "b")]))
    first, second = again([GRAPH, GRAPH], path)
    assert first is second


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("name", "first"), [("AttentionNCM", [2, 3]), ("FeedForwardNCM", [2, 3]), ("DualLatentVAE", 3)]
)
def test_models_come_back_exactly_and_draw_no_random_numbers(path, name, first, dtype):
    model = getattr(mf.models, name)(first).to(dtype).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.div_(3)
    model.save(path)
    before = torch.get_rng_state()
    loaded = mf.load(path)
    assert torch.equal(torch.get_rng_state(), before)
    assert (type(loaded), loaded.arguments()) == (type(model), model.arguments())
    assert not loaded.training
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    GRAPH.save(path)
    with pytest.raises(mf.InputError, match="function cannot be saved"):
        mf.save([GRAPH, again], path)

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        mf.save(np.zeros(3), path)
    assert mf.load(path) == GRAPH
    assert list(path.parent.iterdir()) == [path]


def test_damage_anywhere_is_an_error_or_harmless(path):
    mf.save([GRAPH, np.arange(9.0)], path)
    whole = path.read_bytes()
    for place in range(0, len(whole), 3):
        flipped = whole[:place] + bytes([whole[place] ^ 0x11]) + whole[place + 1 :]
        for content in whole[:place], flipped:
            path.write_bytes(content)
            try:
                graph, numbers = mf.load(path)
            except SavedFileError:
                continue
            assert (graph, numbers.tolist()) == (GRAPH, list(range(9)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(version=container.VERSION + 1, written_by="9.0"), "version 2.*9.0: up"),
        (lambda m: m["objects"][0].update(type="os.system"), "'os.system'.*upgrade"),
        (lambda m: m["objects"][0]["fields"].update(colour=1), "'colour'.*upgrade"),
        (lambda m: m.update(root={"pickle": ""}), "'pickle'.*upgrade"),
        (lambda m: m["objects"][0]["fields"].pop("nodes"), "damaged.*nodes"),
        (lambda m: m.update(root={"array": 7}), "damaged"),
        (lambda m: m.pop("format"), "not one that"),
    ],
)
def test_a_newer_or_altered_file_says_so(path, change, message):
    GRAPH.save(path)
    edit_manifest(path, change)
    with pytest.raises(SavedFileError, match=message):
        mf.load(path)


def test_a_pickled_array_is_never_opened(path):
    mf.save(None, path)
    edit_manifest(path, lambda manifest: manifest.update(root={"array": 0}))
    with zipfile.ZipFile(path, "a") as archive, archive.open("arrays/0.npy", "w") as member:
        np.save(member, np.array([{}]), allow_pickle=True)
    with pytest.raises(SavedFileError, match="allow_pickle"):
        mf.load(path)


def test_a_field_added_later_gets_its_default(path, monkeypatch):
    truth = mf.simulate("chain", rows=10).truth
    mf.save(truth, path)
    later = dataclasses.make_dataclass(
        "Later", [("new", int, 7)], bases=(type(truth),), frozen=True
    )
    locate = stored_values.schema.locate
    monkeypatch.setattr(
        stored_values.schema, "locate", lambda place: later if "Truth" in place else locate(place)
    )
    assert (mf.load(path).new, mf.load(path).lower) == (7, truth.lower)
