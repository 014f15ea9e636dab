import numpy as np
import pytest
import torch

import cpc
from cpc.data.batch import as_tensors
from cpc.modalities.series.augment import draw_time_warp, draw_variation, find_axes, vary
from cpc.modalities.series.corpus import read_series
from cpc.modalities.series.settings import SeriesAugmentConfig
from encoders import InputError
from encoders.io.tables.files import holds_arrays
from encoders.networks.layers import at_places

X = np.random.default_rng(0).normal(size=(12, 50, 3)).astype(np.float32)


def held(path, **settings):
    config = cpc.make_config(data=path, **settings)
    return read_series(config.source, config.model).corpus.samples.held


@pytest.mark.parametrize("channels_first", [False, True])
def test_windows_take_their_labels_and_groups_from_the_arrays_beside_them(channels_first, tmp_path):
    np.savez(
        tmp_path / "set.npz",
        x=X.swapaxes(1, 2) if channels_first else X,
        y=np.arange(12) % 2,
        subject=[*"abc"] * 4,
    )
    found = held(tmp_path / "set.npz")
    np.testing.assert_array_equal([each.values for each in found], X)
    assert found[5].item.columns == {"label": "1", "subject": "c"}


def test_a_parallel_folder_gives_a_label_for_each_row(tmp_path):
    for name, values in (("signals", X[0]), ("labels", np.repeat([-1, 0, 1], [10, 20, 20]))):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "walk.npy", values)
    (found,) = held(tmp_path)
    assert list(found.tracks["label"][[0, 10, 49]]) == ["", "0", "1"]


def test_an_ambiguous_layout_names_its_flag(tmp_path):
    np.save(path := tmp_path / "x.npy", np.ones((30, 40)))
    with pytest.raises(InputError, match="`layout` time-first or `layout` channels-first"):
        held(path)
    shapes = [held(path, layout=each)[0].values.shape for each in ("time-first", "channels-first", "windows")]
    assert shapes == [(30, 40), (40, 30), (40, 1)]


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_object_arrays_are_refused_and_never_unpickled(save, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    save(tmp_path / "x", np.array([Trap()]))
    with pytest.raises(InputError, match="Python objects"):
        held(tmp_path, kind="series")
    assert not (tmp_path / "sprung").exists()


def test_axes_are_found_by_name():
    names = ["x_acc", "temp", "y_acc", "z_acc", "gyrox", "gyroy", "gyroz", "max"]
    assert find_axes(names, (), np.ones(8)) == ("x_acc", "y_acc", "z_acc", "gyrox", "gyroy", "gyroz")
    with pytest.raises(InputError, match="three by three"):
        find_axes(names, ["temp"], np.ones(8))


def varied(x, **settings):
    groups, zeros = np.array([[0, 1, 2], [3, 4, 5]]), torch.zeros(7)
    draws = draw_variation(SeriesAugmentConfig(**settings), groups, x.shape, np.random.default_rng(0))
    return vary(torch.from_numpy(x), zeros + 3, zeros + 2, as_tensors(draws)).numpy()


def test_a_turn_is_one_rotation_of_all_groups_within_its_angle():
    x = np.random.default_rng(1).normal(size=(50, 20, 7)).astype(np.float32)
    turned = varied(x, turn=30)
    turns = np.linalg.pinv(x[..., :3]) @ turned[..., :3]
    np.testing.assert_allclose(turns @ turns.swapaxes(1, 2), np.eye(3)[None].repeat(50, 0), atol=1e-4)
    np.testing.assert_allclose(x[..., 3:6] @ turns, turned[..., 3:6], atol=1e-4)
    angles = np.degrees(np.arccos(((np.trace(turns, axis1=1, axis2=2) - 1) / 2).clip(max=1)))
    assert 25 < angles.max() < 30.01 and (turned[..., 6] == x[..., 6]).all()


def test_scale_and_jitter_keep_their_limits_and_what_is_missing():
    x = np.full((200, 100, 7), 4, np.float32)
    x[0, 0, 0] = np.nan
    scaled, noisy = varied(x, scale=0.25), varied(x, signal_jitter=0.1, turn=0)
    factors = scaled[:, 1, 0] / 4
    assert 0.8 <= factors.min() < 0.82 and 1.22 < factors.max() <= 1.25
    np.testing.assert_allclose(scaled[:, 1, 6] - 3, factors, atol=1e-6)
    assert 0.18 < noisy[1:].std((1, 2)).max() < 0.22
    assert np.isnan(varied(x, turn=30, scale=0.2)).sum() == 1


def test_a_time_warp_keeps_its_speed_limits_and_reads_no_padding():
    lengths = np.array([60, 40] * 50)
    ramp = np.where(np.arange(60) < lengths[:, None], np.arange(60, dtype=np.float32), np.nan)[..., None]
    places, new_lengths = draw_time_warp(lengths, 60, 0.25, 5, np.random.default_rng(0))
    warped = at_places(torch.from_numpy(ramp), torch.from_numpy(places).float()).numpy()
    speeds = np.concatenate([np.diff(row[:n, 0]) for row, n in zip(warped, new_lengths, strict=True)])
    assert 0.799 < speeds.min() < 0.85 and 1.2 < speeds.max() < 1.251


def test_a_column_is_no_split_because_it_holds_ones_name(tmp_path):
    np.savez(tmp_path / "table.npz", strain=np.zeros(9), interval=np.zeros(9))
    np.savez(tmp_path / "splits.npz", x_train=np.zeros(9), x_val=np.zeros(9))
    assert not holds_arrays(tmp_path / "table.npz") and holds_arrays(tmp_path / "splits.npz")
