import shutil

import numpy as np
import pytest
from helpers import tone, write_audio, write_image

import cpc
from cpc.data.config import DataConfig
from cpc.modalities.image import corpus as corpus_module
from cpc.modalities.image.corpus import image_corpus, open_images
from cpc.modalities.image.readers import ImageCache, ImageDecoder
from cpc.modalities.image.sampler import ImageSampler
from cpc.modalities.image.survey import suitable_size
from encoders import InputError
from encoders.spec import ImageSpec

X = np.random.default_rng(0).integers(256, size=(12, 8, 8, 3), dtype=np.uint8)
Y = np.arange(12) % 3


def corpus_of(*paths, side=8, **options):
    config = DataConfig(paths, **options)
    return image_corpus(open_images(config), config, ImageSpec(side))


def test_the_kind_is_detected_or_asked_for(pictures, tones, tmp_path):
    np.save(tmp_path / "x.npy", X)
    (tmp_path / "m.csv").write_text("path,sound\na.PNG,a.wav\n")
    shutil.copytree(tones, tmp_path / "album")
    write_image(tmp_path / "album" / "cover.jpg", X[0])
    kinds = [
        cpc.make_config(data=path).model.kind
        for path in (pictures, tmp_path / "x.npy", tmp_path / "m.csv", tmp_path / "album")
    ]
    assert kinds == ["image", "image", "image", "audio"]
    with pytest.raises(InputError, match=r"30 audio files and 40 images\. Choose with `kind`"):
        cpc.make_config(data=[pictures, tones])
    assert cpc.make_config(data=[pictures, tones], kind="image") == cpc.make_config(
        "image-conv", data=[pictures, tones]
    )


def test_flat_folders_and_manifests(tmp_path):
    for name in ("a.PNG", "b.JpEg", "._a.PNG"):
        write_image(tmp_path / name, X[0], format="PNG")
    write_audio(tmp_path / "c.wav", tone(440))
    assert [r.item.path.name for r in corpus_of(tmp_path).recordings] == ["a.PNG", "b.JpEg"]
    write_image(tmp_path / "no suffix", X[1], format="PNG")
    (tmp_path / "m.tsv").write_text("path\tend\nno suffix\tfront\n")
    corpus = corpus_of(tmp_path / "m.tsv")
    assert corpus.recordings[0].item.columns == {"end": "front"}
    assert np.array_equal(corpus.read(corpus.recordings)[0], X[1])


@pytest.mark.parametrize("layout", ["keras", "medmnist", "files", "folders", "one-hot"])
@pytest.mark.parametrize(
    "images", [X, X.transpose(0, 3, 1, 2) / 255, X.astype(np.float32)], ids=["bytes", "first", "255"]
)
def test_arrays_in_their_usual_layouts(tmp_path, layout, images):
    parts = {"train": slice(8), "test": slice(8, 12)}
    if layout in ("keras", "one-hot"):
        y = Y if layout == "keras" else np.eye(Y.max() + 1)[Y]
        np.savez(
            tmp_path / "d.npz",
            **{f"{k}_{s}": v[p] for s, p in parts.items() for k, v in (("x", images), ("y", y))},
        )
    if layout == "medmnist":
        named = (("images", images), ("labels", Y[:, None] * 1.0), ("masks", images * 0))
        np.savez_compressed(
            tmp_path / "d.npz", **{f"{s}_{k}": v[p] for s, p in parts.items() for k, v in named}
        )
    for split, part in parts.items() if layout in ("files", "folders") else ():
        for key, values in (("X", images), ("y", Y.astype(str))):
            path = tmp_path / (f"{key}_{split}.npy" if layout == "files" else f"{split}/{key}.npy")
            path.parent.mkdir(exist_ok=True)
            np.save(path, values[part])
    corpus = corpus_of(tmp_path)
    ordered = sorted(corpus.recordings, key=lambda r: (r.item.split == "test", r.item.row))
    assert np.array_equal(corpus.read(ordered), X)
    assert [r.item.columns["label"] for r in ordered] == list(Y.astype(str))
    assert [r.split == "test" for r in ordered] == [False] * 8 + [True] * 4


def test_a_dark_image_keeps_the_scale_of_its_array(tmp_path):
    np.save(tmp_path / "grey.npy", np.stack([np.ones((8, 8)), np.full((8, 8), 200.0)]))
    corpus = corpus_of(tmp_path / "grey.npy")
    assert [image.max() for image in corpus.read(corpus.recordings)] == [1, 200]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (X.reshape(12, -1), r"Found no images.*\(12, 192\)"),
        (X[0], "Found no images"),
        (X - 99.0, "run from -99"),
        (np.array([{}, None]), "Python objects"),
    ],
)
def test_arrays_that_are_no_images_are_refused(tmp_path, values, message):
    np.save(tmp_path / "x.npy", values)
    with pytest.raises(InputError, match=message):
        corpus_of(tmp_path / "x.npy")


def test_a_cut_off_array_file_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=X)
    np.save(tmp_path / "b.npy", X)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:900])
        with pytest.raises(InputError, match=f"Cannot read .*{path.name}"):
            corpus_of(path)


def test_small_sets_are_cached_once_and_large_ones_are_not(pictures, tmp_path, monkeypatch):
    data = shutil.copytree(pictures, tmp_path / "data")
    assert isinstance(corpus_of(data).reader, ImageCache)
    with monkeypatch.context() as patch:
        patch.setattr(ImageDecoder, "decode", None)
        assert len(corpus_of(data).recordings) == 40
    write_image(data / "lying" / "00.png", X[0])
    corpus = corpus_of(data)
    assert np.array_equal(corpus.read(corpus.recordings[:1])[0], X[0])
    monkeypatch.setattr(corpus_module, "MAX_AUTO_CACHE_BYTES", 1000)
    assert isinstance(corpus_of(data).reader, ImageDecoder)


def test_batches_are_the_same_with_and_without_the_cache(pictures):
    samplers = [ImageSampler(corpus_of(pictures, cache=mode, group="folder"), 49) for mode in ("on", "off")]
    cached, decoded = (sampler.draw(np.random.default_rng(0), 12, per_group=3) for sampler in samplers)
    np.testing.assert_equal(tuple(cached), tuple(decoded))
    runs = cached.groups.reshape(4, 3)
    assert (runs == runs[:, :1]).all() and (cached.groups == cached.sources // 20).all()


@pytest.mark.parametrize("cache", ["on", "off"])
def test_bad_images_are_skipped_and_named_until_they_are_a_tenth(
    pictures, tmp_path, caplog, monkeypatch, cache
):
    monkeypatch.setattr(corpus_module, "SURVEYED_IMAGES", 1)
    data = shutil.copytree(pictures, tmp_path / "data")
    files = sorted(data.glob("*/*"))
    files[3].write_bytes(files[3].read_bytes()[:300])
    files[4].write_bytes(b"")
    sampler = ImageSampler(corpus_of(data, cache=cache), 49)
    for _ in range(2):
        assert sampler.draw(np.random.default_rng(0), 40).x.std((1, 2, 3)).min() > 1
    assert (
        caplog.text.count("03.png: the file is truncated")
        == caplog.text.count("04.png: the file is empty")
        == 1
    )
    for path in files[5:8]:
        path.write_text("<html>Not found</html>")
    with pytest.raises(InputError, match="More than a tenth"):
        ImageSampler(corpus_of(data, cache=cache), 49).draw(np.random.default_rng(0), 40)


@pytest.mark.parametrize(("side", "size"), [(28, 32), (32, 32), (96, 48), (900, 48)])
def test_the_size_adapts_to_tiny_images(tmp_path, side, size):
    path = write_image(tmp_path / "a.jpg", np.zeros((side, side + 5), np.uint8))
    assert suitable_size(open_images(DataConfig((path,))), of_cells=False) == size
