import json
import math
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import mean
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from helpers import tone, write_audio
from scipy import stats

import encoders
from cpc.data.alignments import Alignment
from cpc.data.config import DataConfig
from cpc.evaluation.abx import cells, dtw
from cpc.evaluation.abx.task import abx
from cpc.evaluation.abx.tokens import Token, read_item_file, triphones
from cpc.evaluation.config import AbxConfig
from cpc.modalities.audio.classic import Mfcc


def plain_distance(first, second):
    best = {(-1, -1): (0.0, 0)}
    for i, j in product(range(len(first)), range(len(second))):
        cosine = np.dot(first[i], second[j]) / np.linalg.norm(first[i]) / np.linalg.norm(second[j])
        total, steps = min(best[cell] for cell in ((i - 1, j - 1), (i, j - 1), (i - 1, j)) if cell in best)
        best[i, j] = total + math.acos(min(1, max(-1, cosine))) / math.pi, steps + 1
    return best[i, j][0] / best[i, j][1]


def plain_abx(tokens, features, mode):
    distances = [[plain_distance(a, b) for b in features] for a in features]
    triples = defaultdict(list)
    for (i, a), (j, b), (k, x) in product(enumerate(tokens), repeat=3):
        comparable = (
            a.context == b.context == x.context and x.phone == a.phone != b.phone and a.speaker == b.speaker
        )
        if comparable and i != k and (x.speaker == a.speaker) == (mode == "within"):
            error = 0.5 if distances[i][k] == distances[j][k] else float(distances[i][k] > distances[j][k])
            triples[(a.phone, b.phone), a.speaker, (a.context, x.speaker)].append(error)
    while len(next(iter(triples))) > 0:
        coarser = defaultdict(list)
        for key, errors in triples.items():
            coarser[key[:-1]].append(mean(errors))
        triples = coarser
    return mean(triples[()])


def fast_table(tokens, features, most_tokens=None, most_speakers=None):
    lengths = np.array([len(each) for each in features])
    frames = F.normalize(torch.from_numpy(np.concatenate(features)).float(), dim=1)
    spans = np.column_stack([lengths.cumsum() - lengths, lengths])
    return cells.cell_errors(cells.cells(tokens, most_tokens, most_speakers), {"model": frames}, spans)


def random_tokens(count):
    rng = np.random.default_rng(0)
    tokens = [
        Token(Path(), 0, 1, str(rng.integers(3)), ("x", str(rng.integers(2))), str(rng.integers(3)))
        for _ in range(count)
    ]
    return tokens, [
        rng.normal(size=(rng.integers(1, 7), 4)) + np.eye(4)[int(token.phone)] for token in tokens
    ]


def test_warping_equals_a_plain_loop(monkeypatch):
    monkeypatch.setattr(dtw, "GATHERED_NUMBERS", 100)
    monkeypatch.setattr(dtw, "TABLE_NUMBERS", 30)
    frames, lengths = F.normalize(torch.randn(60, 4), dim=1), np.array([1, 1, 2, 5, 5, 5, 9, 12])
    spans, pairs = np.column_stack([lengths.cumsum() - lengths, lengths]), np.argwhere(~np.eye(8, dtype=bool))
    pieces = [frames[start : start + count].double().numpy() for start, count in spans]
    expected = [plain_distance(pieces[a], pieces[b]) for a, b in pairs]
    np.testing.assert_allclose(dtw.warped_distances(frames, spans, pairs), expected, atol=1e-5)


@pytest.mark.parametrize("mode", ["within", "across"])
def test_the_error_equals_a_plain_loop(mode, monkeypatch):
    monkeypatch.setattr(cells, "TRIPLES_AT_ONCE", 200)
    tokens, features = random_tokens(45)
    table = fast_table(tokens, features)
    assert cells.average(table[table["mode"] == mode], "model")[0] == pytest.approx(
        plain_abx(tokens, features, mode)
    )


def test_a_collapsed_model_is_at_chance_and_limits_limit():
    tokens, features = random_tokens(90)
    table = fast_table(
        tokens, [np.eye(4)[[0] * len(each)] for each in features], most_tokens=2, most_speakers=1
    )
    assert (table["model"] == 0.5).all() and table["triples"].max() == 8
    assert table[table["mode"] == "across"].groupby(["a_phone", "b_phone", "speaker"]).size().max() == 2


def test_the_jackknife_of_a_full_table_is_students_interval():
    errors = np.random.default_rng(0).random((3, 5))
    rows = [(pair, "b", speaker, errors[pair, speaker]) for pair, speaker in np.ndindex(3, 5)]
    _, interval = cells.average(
        pd.DataFrame(rows, columns=["a_phone", "b_phone", "speaker", "model"]), "model"
    )
    assert interval == pytest.approx(list(stats.ttest_1samp(errors.mean(0), 0).confidence_interval()))


def test_triphones_skip_silence_and_gaps():
    edges = [(0, 1, "SIL"), (1, 2, "a"), (2, 3, "b"), (3, 4, "c"), (4, 5, "d"), (6, 7, "e"), (7, 8, "f")]
    found = triphones({Path("u"): Alignment("", edges)}, {Path("u"): "s"})
    assert found == [
        Token(Path("u"), 1, 4, "b", ("a", "c"), "s"),
        Token(Path("u"), 2, 5, "c", ("b", "d"), "s"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        b"#file onset offset #phone prev-phone next-phone speaker\nu 0.5 0.75 b a c 007\n",
        b"u 0.5 0.75 b a c 007",
        "Items\r\n\r\nfile;onset;offset;phone;prev;next;speaker\r\nu.wav;0,5;0,75;b;a;c;007\r\n;;;;;;\r\n".encode(
            "utf-16"
        ),
        b'\xef\xbb\xbffile,onset,offset,phone,prev,next,speaker\n"u",0.5,0.75,"b","a","c","007"\n',
    ],
)
def test_item_files_as_people_save_them(content, tmp_path):
    (tmp_path / "x.item").write_bytes(content)
    assert read_item_file(tmp_path / "x.item", [Path("u.wav")]) == [
        Token(Path("u.wav"), 0.5, 0.75, "b", ("a", "c"), "007")
    ]


@pytest.fixture
def spoken(tmp_path):
    """Three speakers say aba and aca twice each, in much noise."""
    rng, ctm, tokens = np.random.default_rng(0), [], []
    for speaker, take in product("pqr", range(4)):
        phones, name = ("a", "bc"[take % 2], "a"), f"{speaker}{take}"
        signal = np.concatenate(
            [tone({"a": 500, "b": 1500, "c": 1600}[phone], 0.1, level=0.02) for phone in phones]
        )
        path = write_audio(
            tmp_path / "data" / speaker / f"{name}.wav", signal + rng.normal(0, 0.05, len(signal))
        )
        ctm += [f"{name} 1 {index / 10} 0.1 {phone}\n" for index, phone in enumerate(phones)]
        tokens.append(Token(path, 0, 0.3, phones[1], ("a", "a"), speaker))
    (tmp_path / "phones.ctm").write_text("".join(ctm))
    return tokens


def test_the_command_equals_the_plain_loop_from_either_source(tiny_run, spoken, tmp_path, cli):
    model = encoders.load(tiny_run)
    for flag, name, start, end in (("--segments", "phones.ctm", 0, 0.3), ("--item", "x.item", 0.05, 0.2)):
        lines = (f"{t.path.stem} {start} {end} {t.phone} a a {t.speaker}\n" for t in spoken)
        (tmp_path / "x.item").write_text("#file onset offset #phone prev next speaker\n" + "".join(lines))
        status, out, _ = cli(
            "abx",
            tiny_run,
            "--data",
            tmp_path / "data",
            flag,
            tmp_path / name,
            "--json",
            tmp_path / "abx.json",
        )
        assert status == 0 and out.count("untrained") == 2
        result, frames = (
            json.loads((tmp_path / "abx.json").read_text()),
            [model.embed(t.path) for t in spoken],
        )
        times = model.frame_times(len(frames[0]))
        features = [each[(start <= times) & (times <= end)].double().numpy() for each in frames]
        for mode in ("within", "across"):
            assert 0 < result[mode]["error"] == pytest.approx(plain_abx(spoken, features, mode))


def test_the_classic_control_is_standardised_mfccs(tiny_run, spoken, tmp_path):
    model, data = encoders.load(tiny_run), DataConfig((tmp_path / "data",))
    result = abx(model, AbxConfig(data, segments=tmp_path / "phones.ctm"))
    mfcc = Mfcc(SimpleNamespace(model=model), True, model.look_ahead("context"))
    mfcc.prepare({})
    frames = torch.stack([mfcc.describe(np.concatenate([*model.read(t.path, None)])) for t in spoken])
    features = ((frames - frames.mean((0, 1))) / frames.std((0, 1))).double().numpy()
    for mode in ("within", "across"):
        scores = result[mode]
        assert 0 < scores["controls"]["classic"] == pytest.approx(plain_abx(spoken, features, mode))
        gain = scores["controls"]["classic"] - scores["error"]
        assert scores["gains"]["classic"]["difference"] == pytest.approx(gain)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("p0 0 300 b a a p", "in seconds"),
        ("p0 0.2 0.1 b a a p", "before its start"),
        ("p0 0 0.1 b a p", "should read"),
        ("nobody 0 0.1 b a a p", "names a file"),
        ("p0 0 0.2 b a a p", "nothing to compare"),
    ],
)
def test_bad_items_are_explained(tiny_run, spoken, tmp_path, cli, line, message):
    (tmp_path / "x.item").write_text(line)
    status, _, error = cli("abx", tiny_run, "--data", tmp_path / "data", "--item", tmp_path / "x.item")
    assert status == 2 and message in error
