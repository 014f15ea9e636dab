"""What each preset's update may ask of a GPU. eval/fake_card.py counts it, and needs no card."""

import pytest
import torch
from fake_card import count_update, graph_breaks
from helpers import ALL_IMAGE_EFFECTS, EVERY_PRESET, FULL_AUGMENTATION, slow

import cpc
import encoders
from cpc.config.presets import PRESETS

pytestmark = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch")

# Device operations and gigabytes: about a twentieth above the counts.
BUDGETS = {
    "audio-conv": (510, 0.66),
    "audio-medium": (510, 0.94),
    "audio-base": (605, 7.7),
    "speech-conv": (665, 0.65),
    "speech-student": (315, 0.71),
    "speech-base": (965, 15.2),
    "series-conv": (685, 0.36),
    "series-medium": (685, 0.58),
    "series-large": (685, 1.22),
    "series-base": (945, 5.5),
    "audio-small": (260, 0.27),
    "speech-small": (275, 0.27),
    "speech-medium": (325, 0.45),
    "speaker-small": (185, 0.21),
    "speech-paper": (175, 7.9),
    "speech-modified": (205, 0.72),
    "image-conv": (435, 0.58),
    "image-wide": (435, 0.69),
    "image-base": (475, 4.79),
    "image-small": (475, 0.79),
    "image-vit": (780, 0.78),
    "image-medium": (1310, 56),
    "imagenet-paper": (1350, 34),
    "imagenet-v2": (3130, 147),
    "series-small": (375, 0.13),
    "tokens-small": (110, 0.07),
    "tokens-lexinvariant": (215, 0.12),
    "tokens-sentences": (137, 0.17),
}
# Muon takes three more operations for each further shape of weight.
MANY_SHAPES = (
    "image-conv",
    "image-wide",
    "image-base",
    "image-vit",
    "audio-conv",
    "audio-medium",
    "audio-base",
    "speech-conv",
    "speech-base",
    "series-conv",
    "series-medium",
    "series-large",
)


def exceeded(preset, plant=None):
    count, (operations, gigabytes) = count_update(PRESETS[preset], plant=plant), BUDGETS[preset]
    excesses = {
        "operations": count.operations.total() - operations,
        "optimiser": count.of_optimiser - (95 if preset in MANY_SHAPES else 80),
        "bytes": count.bytes - 1e9 * gigabytes,
        "host reads": count.host_reads,
        "graph breaks": len(graph_breaks(PRESETS[preset], plant)),
    }
    return {name for name, excess in excesses.items() if excess > 0}


def on_latents(fault):
    return lambda learner: learner.head.project.register_forward_hook(lambda _, __, latents: fault(latents))


def reading_in_the_optimiser(learner):
    learner.optimiser.members[0].register_step_pre_hook(lambda *_: learner.guard.has_diverged() and None)


@pytest.mark.parametrize("preset", EVERY_PRESET)
@pytest.mark.slow
def test_every_preset_keeps_its_budgets(preset):
    assert not exceeded(preset)


@pytest.mark.parametrize(
    ("plant", "expected"),
    [
        (on_latents(lambda z: sum(z[:1, :1, :1].detach() * each for each in range(20)) + z), {"operations"}),
        (on_latents(lambda z: z + z.detach().repeat(400, 1, 1).sum()), {"bytes"}),
        (on_latents(lambda z: z if z.sum() > 0 else -z), {"host reads", "graph breaks"}),
        (on_latents(lambda z: torch._dynamo.graph_break() or z), {"graph breaks"}),
        (reading_in_the_optimiser, {"host reads"}),
    ],
)
def test_each_check_fails_on_its_planted_fault(plant, expected):
    assert exceeded("speaker-small", plant) == expected


@pytest.mark.parametrize(
    ("flag", "family"),
    [
        *(("teacher", family) for family in ("whisper", "dinov2")),
        *(("init", family) for family in ("whisper", "wav2vec2", "timm-resnet", "dinov2", "bert")),
    ],
)
def test_a_teacher_or_a_pretrained_start_makes_the_host_read_nothing(flag, family, tiny_model):
    name = tiny_model(family)[0]
    settings = {"kind": encoders.load(name).spec.kind, flag: name, "batch_size": 4, "device": "cpu"}
    count = count_update(cpc.make_config(**settings))
    assert count.operations.total() > 100 and not count.host_reads


def test_the_optimisers_check_fails_when_it_loops_over_the_weights():
    def plant(learner):
        muon = learner.optimiser.members[1]
        muon.param_groups = [
            group | {"params": [each]} for group in muon.param_groups for each in group["params"]
        ]

    assert "optimiser" in exceeded("series-small", plant)


@pytest.mark.parametrize(("preset", "gigabytes"), [slow("image-medium", 64), ("speech-modified", 1.2)])
def test_activations_stay_in_bf16_through_torchs_own_norms(preset, gigabytes, monkeypatch):
    assert count_update(PRESETS[preset], fuses=False).bytes < 1e9 * gigabytes
    monkeypatch.setattr("encoders.networks.norms.is_half_on_cuda", lambda _: False)
    assert count_update(PRESETS[preset], fuses=False).bytes > 1e9 * gigabytes


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("speech-small", FULL_AUGMENTATION | {"context": "transformer", "accumulate": 2}),
        ("speech-modified", FULL_AUGMENTATION | {"precision": "fp16"}),
        ("speech-small", {"objective": "masked", "hard_negatives": 9}),
        ("image-small", ALL_IMAGE_EFFECTS | {"negatives": "row"}),
        ("series-small", {}),
        ("tokens-small", {}),
    ],
)
@pytest.mark.parametrize("fuses", [True, False])
def test_no_option_leaves_the_device_or_reads_a_value(preset, settings, fuses):
    config = cpc.make_config(preset, bank_size=64, bank_momentum=0.9, **settings)
    assert count_update(config, fuses).host_reads == 0


def test_a_planted_cpu_tensor_fails():
    with pytest.raises(RuntimeError, match=r"(?i)device"):
        count_update(PRESETS["tokens-small"], plant=on_latents(lambda z: z + torch.ones(z.shape[-1])))


def test_the_count_is_a_known_layers():
    """A linear layer's three products, over 16 windows of 62 latents."""
    counts = [count_update(cpc.make_config("speaker-small", encoder_layers=layers)) for layers in (1, 2)]
    width = PRESETS["speaker-small"].model.network.encoder_width
    assert counts[1].flop - counts[0].flop == 3 * 2 * 16 * 62 * width**2
