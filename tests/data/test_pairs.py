import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cpc.data.batch import as_tensors
from cpc.data.corpus import DatasetSamples, dataset_corpus
from cpc.data.pairs import REACH_WINDOWS, ItemPairSampler, PairSampler
from cpc.modalities.audio.augment import augment_mel, augment_waveform
from cpc.modalities.audio.draws import draw_backgrounds
from cpc.modalities.audio.energy import relative_weights

WINDOW, SHORTEST = 40, 6


def corpus_of(recordings):
    return dataset_corpus(DatasetSamples(recordings, 1, lambda x, _: x[:, None], False), 1)


def counting(lengths):
    """Each sample names its recording and its place."""
    return corpus_of([10_000 * n + np.arange(length, dtype=np.float32) for n, length in enumerate(lengths)])


@pytest.mark.parametrize("kind", ["even", "weighted", "items"])
@given(lengths=st.lists(st.integers(SHORTEST, 900), min_size=1, max_size=6), size=st.integers(1, 21))
def test_a_pair_is_two_windows_of_one_recording_that_share_no_sample(kind, lengths, size):
    corpus = counting(lengths)
    weights = relative_weights(corpus, WINDOW, 0.5, None) if kind == "weighted" else None
    sampler = (
        ItemPairSampler(corpus, WINDOW, 2, SHORTEST, SHORTEST)
        if kind == "items"
        else PairSampler(corpus, WINDOW, 2, SHORTEST, weights)
    )
    batch = sampler.draw(np.random.default_rng(size), size)
    assert batch.x.shape == (size, WINDOW, 1) and batch.lengths.min() >= SHORTEST
    for row, (x, length, source) in enumerate(
        zip(batch.x[..., 0], batch.lengths, batch.sources, strict=True)
    ):
        assert (np.diff(x[:length]) == 1).all() and x[0] // 10_000 == source and not x[length:].any()
        has_partner = lengths[source] >= 2 * SHORTEST and row ^ 1 < size
        assert batch.partners[row] == ((row ^ 1) - row) * has_partner
        if batch.partners[row] == 1:
            assert 0 < batch.x[row + 1, 0, 0] - x[length - 1] <= 2 * REACH_WINDOWS * WINDOW


def test_both_windows_hold_a_lone_sound_and_a_quiet_recording_is_drawn_as_often():
    rng, recordings = np.random.default_rng(0), [np.zeros(2000, np.float32) for _ in range(3)]
    recordings[0][:60], recordings[1][900:960] = rng.normal(0, 1, 60), rng.normal(0, 1e-3, 60)
    corpus = corpus_of(recordings)
    weighted, even = (
        PairSampler(corpus, WINDOW, 2, SHORTEST, weights).draw(rng, 3000)
        for weights in (relative_weights(corpus, WINDOW, 0.5, None), None)
    )
    assert np.bincount(weighted.sources) / 3000 == pytest.approx([1 / 3] * 3, abs=0.04)
    assert weighted.x[weighted.sources < 2].any((1, 2)).mean() > 0.95
    assert even.x[even.sources < 2].any((1, 2)).mean() < 0.1


def test_a_background_is_mixed_in_at_its_share_of_the_power():
    rng, lengths = np.random.default_rng(0), torch.tensor([50, 20, 50])
    draws = as_tensors(draw_backgrounds(0.5, np.ones((4, 60, 1, 8)), rng, 3, 50))
    shares = draws["mix_share"][:, 0]
    assert ((shares >= 5e-4) & (shares <= 0.5)).all()
    power = torch.full((3, 50, 1, 8), 7.0)
    power[1, 20:] = 1e3  # Padding does not count.
    torch.testing.assert_close(augment_mel(power, lengths, draws)[:, 0, 0, 0], 7 * (1 + shares))
    draws["background"], x = draws["background"][..., 0], torch.full((3, 50, 1), 2.0)
    x[1, 20:] = 0
    torch.testing.assert_close((augment_waveform(x, lengths, 1, draws) - x)[:, 0, 0] ** 2, 4 * shares)
