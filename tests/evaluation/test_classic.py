"""The classic features, against slow and obvious references."""

import itertools

import numpy as np
import pytest
import scipy.fft
import scipy.signal
import torch
from helpers import small_model
from sklearn.feature_extraction.text import TfidfVectorizer

import encoders
from cpc.data.config import DataConfig
from cpc.modalities.image.classic import SIDE
from cpc.modalities.source import open_source
from cpc.modalities.table import modality_of
from encoders.networks.logmel import LogMel


def prepared(model, data, by_frame=False, look_ahead=None):
    source = open_source(model, DataConfig((data,)))
    classic = modality_of(model.spec.kind).classic(source, by_frame, look_ahead)
    classic.prepare(measured := classic.measure(source.recordings))
    return classic, measured


def test_mfcc_and_their_deltas_are_scipys(tones):
    model, samples = small_model(), np.random.default_rng(0).normal(0, 0.1, (9000, 1)).astype(np.float32)
    cepstra = scipy.fft.dct(
        LogMel(model.spec.audio)(torch.from_numpy(samples)[None])[0].numpy(), norm="ortho"
    )[:, :20]
    deltas = [4 * n * scipy.signal.savgol_filter(cepstra, 9, 2, n, axis=0, mode="nearest") for n in (1, 2)]
    frames = np.hstack([cepstra, *deltas])
    expected = np.concatenate([frames.mean(0), frames.std(0), frames.min(0), frames.max(0)])
    np.testing.assert_allclose(prepared(model, tones)[0].describe(samples)[0], expected, atol=1e-3)


@pytest.mark.parametrize("name", ["mel", "waveform", "series"])
@pytest.mark.parametrize("layer", ["context", "latent"])
def test_a_frame_sees_as_far_ahead_as_the_models_and_no_further(name, layer, tones, sensors, series_run):
    model, data = (encoders.load(series_run), sensors) if name == "series" else (small_model(name), tones)
    classic, geometry = prepared(model, data, True, ahead := model.look_ahead(layer))[0], model.geometry
    x = np.random.default_rng(0).normal(0, 0.3, (geometry.samples(40), model.channels)).astype(np.float32)
    before, end = classic.describe(x), int(geometry.centres(20) + ahead)
    assert before.shape == (40, classic.dim)
    x[end:] += 1
    torch.testing.assert_close(classic.describe(x)[:21], before[:21])
    x[end - (1 if name == "series" else 200) :] *= -3
    assert not torch.allclose(classic.describe(x)[20], before[20])


def test_minirocket_is_the_share_of_each_convolution_above_its_threshold(series_run, sensors):
    classic, measured = prepared(encoders.load(series_run), sensors)
    x = classic.read(classic.source.recordings[:1])[0]
    standard, found = (x - measured["mean"]) / measured["deviation"], classic.describe(x)[0]
    thresholds, expected = np.array(measured["thresholds"]), []
    for dilation, summed, own in zip(measured["dilations"], measured["summed"], thresholds, strict=True):
        for high, signals, levels in zip(itertools.combinations(range(9), 3), summed, own, strict=True):
            kernel = np.zeros(8 * dilation + 1)
            kernel[::dilation] = [2 if tap in high else -1 for tap in range(9)]
            output = np.correlate(np.pad(standard[:, signals].sum(1), 4 * dilation), kernel)
            expected += [(output > level + 1e-4).mean() for level in levels]
    np.testing.assert_allclose(found[: len(expected)], expected, atol=1.01 / len(x))
    assert len(expected) > 2000 and 0.45 < np.mean(expected) < 0.55 and np.std(expected) > 0.2
    np.testing.assert_allclose(
        4 * found[len(expected) :][:6], [*standard.mean(0), *standard.std(0)], atol=1e-4
    )
    x[5:50, 1] = np.nan
    assert classic.describe(x).isfinite().all() and classic.describe(x[:1]).isfinite().all()


def test_histograms_find_a_colour_and_an_orientation(image_run, pictures):
    classic = prepared(encoders.load(image_run), pictures)[0]
    red = classic.describe(np.broadcast_to(np.uint8([255, 0, 0]), (SIDE, SIDE, 3)))[0].square()
    assert red[:96].view(3, 4, 8).argmax(2).tolist() == [[7] * 4, [0] * 4, [0] * 4] and not red[-9:].any()
    ramp = np.arange(SIDE, dtype=np.uint8)[:, None, None].repeat(SIDE, 1).repeat(3, 2) * 2
    down, across = (classic.describe(each)[0, -9:].square() for each in (ramp, ramp.transpose(1, 0, 2)))
    assert across.argmax() == 0 and abs(down[4] - down[5]) < 1e-4 and down[4] > 0.25


def test_tf_idf_is_scikit_learns(token_run, questions):
    classic, measured = prepared(encoders.load(token_run), questions)
    texts = classic.read(classic.source.recordings)
    counter = TfidfVectorizer(token_pattern=r"\S+", ngram_range=(1, 2), sublinear_tf=True)
    expected = counter.fit_transform(map(" ".join, texts)).toarray()
    assert measured["terms"] == counter.get_feature_names_out().tolist()
    np.testing.assert_allclose(torch.cat(list(map(classic.describe, texts))), expected, atol=1e-6)
