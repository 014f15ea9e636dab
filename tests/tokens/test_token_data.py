import numpy as np
import pytest
import torch
from helpers import TINY_TOKENS, mean_loss

import cpc
import encoders
from cpc.modalities.tokens.corpus import read_all_documents
from cpc.training.learner import Learner
from cpc.training.setup import set_up
from encoders import InputError
from encoders.io.tokens import tokenise


def documents(path, **settings):
    config = cpc.make_config(data=path, **settings)
    assert config.model.kind == "tokens"
    documents = read_all_documents(config.source, config.model)
    return [documents.whole(number) for number in range(len(documents))]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("story.txt", "It rained.\r\nAll day.", ["It rained.\nAll day."]),
        ("ids.txt", "3 007 5\n5 3\n3 3 3 3\n1\n", [["3", "007", "5"], ["5", "3"], ["3"] * 4, ["1"]]),
        ("events.log", "E1\nE2\nE1\n", [["E1", "E2", "E1"]]),
        ("units.txt", "a\t1,2,2\nb\t2,1,1\n", [["1", "2", "2"], ["2", "1", "1"]]),
        ("notes.csv", 'Label;Text\nx;"one; two"\ny;NA is text\n', ["one; two", "NA is text"]),
        ("blocks.txt", "blk_0\tE1 E2\nblk_1\tE2 E2\n", [["E1", "E2"], ["E2", "E2"]]),
        (
            "sms.txt",
            "ham\tsee you\nspam\twin now\nham\ton my way\nham\tat home\n",
            ["see you", "win now", "on my way", "at home"],
        ),
        ("lines.tsv", 'text\n"two\nlines"\n# a heading\n', ["two\nlines", "# a heading"]),
        ("lists.csv", "name,events\na,E1;E2\nb,E2;E1\nc,E3;E1\n", ["E1;E2", "E2;E1", "E3;E1"]),
        ("hdfs.csv", "pid,EventId\n148,E5\n35,E22\n977,E5\n", [["E5", "E22", "E5"]]),
        ("log.csv", "machine,event\na,open\nb,stop\na,NA\nb,open\n", [["open", "NA"], ["stop", "open"]]),
    ],
)
def test_text_and_events_are_read(name, text, expected, tmp_path):
    (tmp_path / name).write_text(text, newline="")
    assert documents(tmp_path / name) == expected


def test_whole_numbers_may_be_either_kind(tmp_path):
    np.save(tmp_path / "x.npy", np.array([[4, 9, 4], [1, 1, 2]]))
    with pytest.raises(InputError, match="`kind` series or `kind` tokens"):
        documents(tmp_path)
    assert documents(tmp_path, kind="tokens") == [["4", "9", "4"], ["1", "1", "2"]]


def test_words_are_folded_and_composed():
    assert tokenise("Cafe\u0301\u2019s OPEN, \u65e5\u672c", "words") == [
        "caf\xe9",
        "'",
        "s",
        "open",
        ",",
        "\u65e5",
        "\u672c",
    ]


def test_the_vocabulary_comes_from_the_training_split(tmp_path):
    (tmp_path / "train.tsv").write_text("text\n" + "the cat sat down\n" * 30)
    (tmp_path / "test.tsv").write_text("text\n" + "the dog sat down\n" * 30)
    model = set_up(cpc.make_config(data=tmp_path)).model
    assert sorted(model.vocabulary) == ["cat", "down", "sat", "the"]
    assert model.encode("The dog")[:, 0].tolist() == [model.vocabulary.index("the") + 1, 0]


@pytest.mark.parametrize(
    ("count", "settings", "limit"), [(150_000, {}, "100,000"), (5000, {"lexinvariant": True}, "4,096")]
)
def test_too_many_symbols_are_refused(count, settings, limit, tmp_path):
    (tmp_path / "ids.log").write_text(" ".join(f"E{number}" for number in range(count)))
    with pytest.raises(InputError, match=limit):
        set_up(cpc.make_config(data=tmp_path / "ids.log", **settings))


def test_streamed_text_equals_the_whole_and_a_mistyped_file_is_no_text(token_run):
    model = encoders.load(token_run)
    stream = model.stream()
    pieces = [stream.push("The rain"), stream.push("is salt ?"), stream.flush()]
    torch.testing.assert_close(torch.cat(pieces), model.embed("the rain is salt?"))
    with pytest.raises(InputError, match="no such file"):
        model.embed("quesitons.txt")


def test_a_negative_that_is_the_same_token_is_no_miss(tmp_path):
    (tmp_path / "cycle.log").write_text("E1 E2 E3 " * 300)
    setup = set_up(cpc.make_config(data=tmp_path, **TINY_TOKENS | {"steps": 80, "learning_rate": 0.03}))
    learner = Learner(setup.model, setup.config, torch.device("cpu"))
    *_, last = (learner.update(setup.batch(step), step) for step in range(80))
    assert last.hits.sum() == last.predictions.sum()
    # All that there is to know is one of three tokens.
    assert last.chance_loss.sum() / last.predictions.sum() - mean_loss(last) == pytest.approx(
        np.log(3), abs=0.1
    )


def test_the_sentence_model_has_a_frame_for_each_sentence(tmp_path):
    (tmp_path / "book.txt").write_text("It rained all day. Nobody came! Did the cat mind? " * 60)
    cpc.train(
        cpc.make_config("tokens-sentences", data=tmp_path / "book.txt", out=tmp_path / "run", **TINY_TOKENS)
    )
    latent = encoders.load(tmp_path / "run").embed("Nobody came. It rained. Nobody came.", layer="latent")
    assert (
        len(latent) == 3 and torch.allclose(latent[0], latent[2]) and not torch.allclose(latent[0], latent[1])
    )


def test_a_continued_token_model_counts_the_new_text(token_run, tmp_path):
    config = cpc.make_config(init=token_run, out=tmp_path, **TINY_TOKENS)
    model = cpc.train(config, dataset=["rain sun " * 8 + "rain" * (n + 2) for n in range(20)])
    counts = dict(zip(model.vocabulary, model.encoder.counts[1:].tolist(), strict=True))
    assert counts["rain"] == counts["sun"] > 0 == counts["soup"]


def test_a_mistyped_argument_is_refused_for_text_too(token_run):
    with pytest.raises(TypeError, match="pooling"):
        encoders.load(token_run).embed("the rain is the wind", pooling="mean")
