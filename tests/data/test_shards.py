"""Tar shards, Parquet and Datasets give what the same files give in a folder."""

import io
import itertools
import json
import tarfile

import numpy as np
import pyarrow.parquet
import pytest
import torch
from helpers import TINY, TINY_IMAGES, crash_in_update, last_checkpoint, read_index, tone
from hypothesis import given, settings
from hypothesis import strategies as st

import cpc
from cpc.data.config import DataConfig
from cpc.data.listing import list_items
from cpc.data.shards import members, parquet, pools, tar
from cpc.modalities.image.corpus import IMAGE_FILES
from cpc.training.setup import set_up
from encoders import InputError

FORMS = ("tar", "tar.gz", "parquet")


def write_tar(path, files):
    with tarfile.open(path, "w:gz" if path.name.endswith("gz") else "w") as archive:
        for name, content in files.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def write_shard(path, samples, rows=4):
    """Each sample is a file's name, its bytes and its label."""
    if path.suffix == ".parquet":
        files = [{"bytes": content, "path": name} for name, content, _ in samples]
        table = pyarrow.table({"file": files, "label": [label for *_, label in samples]})
        pyarrow.parquet.write_table(table, path, row_group_size=rows)
        return path
    pairs = (
        ((name, content), (name.split(".")[0] + ".cls", label.encode())) for name, content, label in samples
    )
    return write_tar(path, dict(itertools.chain(*pairs)))


def as_shards(data, folder, form, each=8):
    paths = sorted(data.glob("*/*"))
    samples = [(f"{n:03}{path.suffix}", path.read_bytes(), path.parent.name) for n, path in enumerate(paths)]
    folder.mkdir()
    for first in range(0, len(samples), each):
        write_shard(folder / f"part-{first:03}.{form}", samples[first : first + each])
    return folder


def listing(*paths):
    return list_items(DataConfig(paths), IMAGE_FILES)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("run", "data", "kind"), [("tiny_run", "tones", "audio"), ("image_run", "pictures", "image")]
)
def test_shards_are_embedded_as_their_files_are(run, data, kind, form, request, tmp_path, cli):
    run, data = request.getfixturevalue(run), request.getfixturevalue(data)
    shards, found = as_shards(data, tmp_path / "shards", form), []
    assert cpc.make_config(data=shards).model.kind == kind
    for source, column in ((data, "folder"), (shards, "label")):
        assert cli("embed", run, "--data", source, "--out", tmp_path / column, "--pool", "mean")[0] == 0
        found.append(
            [
                (row[column], np.load(tmp_path / column / row["features"]))
                for row in read_index(tmp_path / column)
            ]
        )
    assert [label for label, _ in found[0]] == [label for label, _ in found[1]]
    np.testing.assert_allclose(*([x for _, x in each] for each in found), atol=1e-4)


@settings(max_examples=25)
@given(
    st.sampled_from(FORMS),
    st.lists(st.binary(min_size=1, max_size=90), min_size=1, max_size=12),
    st.randoms(),
)
def test_members_are_read_rightly_in_any_order(tmp_path_factory, form, contents, random):
    samples = [(f"{number}.png", content, str(number)) for number, content in enumerate(contents)]
    path = write_shard(tmp_path_factory.mktemp("shard") / f"a.{form}", samples, random.randint(1, 12))
    with pytest.MonkeyPatch.context() as patch:
        for module in (tar, parquet):
            patch.setattr(module, "BLOCK_BYTES", 150)
        patch.setattr(members.READER, "room", 200)
        items = listing(path)
        assert [(item.path.name, item.columns["label"]) for item in items] == [(a, c) for a, _, c in samples]
        for number in random.choices(range(len(items)), k=30):
            assert items[number].file.read_bytes() == contents[number]


@pytest.mark.parametrize(
    ("data", "tiny", "form"), [("tones", TINY, "tar.gz"), ("pictures", TINY_IMAGES, "parquet")]
)
def test_streams_are_drawn_from_pools_evenly_and_resume_exactly(
    data, tiny, form, request, tmp_path, monkeypatch
):
    shards = as_shards(request.getfixturevalue(data), tmp_path / "shards", form, each=5)
    monkeypatch.setattr(pools, "POOL_BYTES", sum(path.stat().st_size for path in shards.iterdir()) // 5)
    options = tiny | {"data": shards, "cache": "off", "cache_dir": tmp_path / "cache", "checkpoint_every": 2}
    setup = set_up(cpc.make_config(**options))
    drawn = [setup.batch(step).sources for step in range(300)]
    counts = np.unique(drawn, return_counts=True)[1]
    assert max(len(set(each // 5)) for each in drawn) <= 4 and len(counts) == len(setup.seen)
    assert counts.max() < 2.5 * counts.min()
    cpc.train(cpc.make_config(**options, out=tmp_path / "whole"))
    with crash_in_update(4):
        cpc.train(cpc.make_config(**options, out=tmp_path / "cut"))
    cpc.train(cpc.make_config(**options, out=tmp_path / "cut", resume=True, workers=2))
    torch.testing.assert_close(*(last_checkpoint(tmp_path / run) for run in ("whole", "cut")), atol=0, rtol=0)
    assert sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*")) < 40_000


def test_validation_reads_only_a_few_of_the_streams_that_it_is_scattered_over(
    pictures, tmp_path, monkeypatch
):
    content = next(pictures.glob("*/*")).read_bytes()
    for shard in range(12):
        splits = [*["train"] * 18, "val", "test"]
        files = {f"{split}/{shard}-{n}.png": content for n, split in enumerate(splits)}
        write_tar(tmp_path / f"part-{shard}.tar.gz", files)
    monkeypatch.setattr(pools, "POOL_BYTES", 90 * len(content))
    setup = set_up(cpc.make_config(**TINY_IMAGES, data=tmp_path, cache="off"))
    assert len(setup.val.spread(np.random.default_rng(0), 128).x) == 3


def test_names_and_folders_of_shards_give_splits_and_columns(tmp_path):
    files = {f"{n}.{end}": b"x" for n in range(5) for end in ("mask.png", "jpg")}
    write_tar(
        tmp_path / "train-0.tar", files | {"0.json": json.dumps({"Species": "owl", "tags": ["a"]}).encode()}
    )
    write_tar(tmp_path / "validation-0.tar", {"9.png": b"x", "9.txt": b"a caption\n", "._9.png": b"x"})
    found = [(item.path.name, item.split, item.columns) for item in listing(tmp_path)]
    assert found[0] == ("0.jpg", "train", {"species": "owl", "tags": '["a"]'})
    assert found[5:] == [("9.png", "val", {"text": "a caption"})]
    plain = write_tar(tmp_path / "a.tgz", {"./set/train/cat/cat.1.jpg": b"x", "set/test/cat/cat.2.jpg": b"x"})
    assert [(item.split, item.columns["folder"]) for item in listing(plain)] == [
        ("train", "cat"),
        ("test", "cat"),
    ]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("damage", ["cut", "zeroed", "text"])
def test_a_damaged_shard_is_named(tmp_path, form, damage):
    rng = np.random.default_rng(0)
    path = write_shard(tmp_path / f"a.{form}", [(f"{n}.png", rng.bytes(3000), "x") for n in range(12)])
    content, middle = path.read_bytes(), 4608 * 4
    zeroed = (
        content[:-3000] + bytes(3000)
        if form != "tar"
        else content[:middle] + bytes(512) + content[middle + 512 :]
    )
    path.write_bytes({"cut": content[:middle], "zeroed": zeroed, "text": b"Not found"}[damage])
    with pytest.raises(InputError, match=rf"a\.{form} is (damaged|not a readable)"):
        listing(tmp_path)


@pytest.mark.parametrize("streams", [False, True])
def test_datasets_of_hugging_face_train_and_probe(pictures, image_run, tmp_path, streams):
    datasets, paths = pytest.importorskip("datasets"), sorted(pictures.glob("*/*"))
    names = sorted({path.parent.name for path in paths})
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=names)})
    rows = {"image": list(map(str, paths)), "label": [names.index(path.parent.name) for path in paths]}
    dataset = datasets.Dataset.from_dict(rows, features)
    dataset = dataset.to_iterable_dataset() if streams else dataset
    config = cpc.make_config(data=dataset)
    assert config.model.kind == "image" and config.source.data == cpc.make_config(data=dataset).source.data
    items = listing(*config.source.data)
    assert [(i.file.read_bytes(), i.columns["label"]) for i in items] == [
        (p.read_bytes(), p.parent.name) for p in paths
    ]
    cpc.train(cpc.make_config("image-small", **TINY_IMAGES, out=tmp_path), dataset=dataset)
    cpc.adapt(image_run, data=dataset, out=tmp_path / "predictor")
    assert set(cpc.predict(tmp_path / "predictor", data=dataset)["prediction"]) == set(names)


def test_an_endless_iterable_dataset_trains_and_resumes_exactly(tmp_path, monkeypatch):
    class Endless(torch.utils.data.IterableDataset):
        def __iter__(self):
            return ((tone(200 + n) + 0.01 * torch.randn(16_000).numpy(), n) for n in itertools.count())

    monkeypatch.setattr("cpc.training.setup.LEAST_STREAMED_ITEMS", 8)
    options = TINY | {"sample_rate": 16_000, "checkpoint_every": 2}
    cpc.train(cpc.make_config(**options, out=tmp_path / "whole"), Endless())
    with crash_in_update(4):
        cpc.train(cpc.make_config(**options, out=tmp_path / "cut"), Endless())
    cpc.train(cpc.make_config(**options, out=tmp_path / "cut", resume=True), Endless())
    torch.testing.assert_close(*(last_checkpoint(tmp_path / run) for run in ("whole", "cut")), atol=0, rtol=0)
