"""Open the data that is searched, and the normal data that it is compared with."""

import logging
from dataclasses import replace
from pathlib import Path

from cpc.adaptation.anomalies.config import AnomalyConfig
from cpc.adaptation.anomalies.findings import Findings
from cpc.adaptation.anomalies.in_time import find_in_time
from cpc.adaptation.anomalies.patches import find_in_images
from cpc.data.config import DataConfig
from cpc.data.splits import with_test_named
from cpc.modalities.sequence_source import SequenceSource, along_time
from cpc.modalities.source import open_source
from cpc.runtime.device import choose_device, memory_advice
from cpc.runtime.settings import override
from encoders.errors import InputError
from encoders.io.tables.reading import Reading
from encoders.messages import some
from encoders.models.base import Model
from encoders.models.description import training_settings

log = logging.getLogger(__name__)


def find_anomalies(model: Model, config: AnomalyConfig) -> Findings:
    """Rank the stretches or images of the data. The test split of the normal data is left out."""
    source = open_source(model.to(choose_device(config.device)), config.source, completes_splits=False)
    _ = source.items
    listed = replace(config.source, data=config.normal, train_split=None, test_split=None)
    listed = listed if config.normal else _pretrained_on(model, listed)
    try:
        normal_source = (
            source if listed == config.source else open_source(model, listed, completes_splits=False)
        )
        every = with_test_named(normal_source.recordings)
    except InputError as error:
        raise InputError(error.with_flags.replace("--data", "--normal")) from None
    normal = [recording for recording in every if recording.split != "test"] or every
    with memory_advice("Give --device cpu."):
        if isinstance(source, SequenceSource):
            return find_in_time(source, along_time(normal_source, "--normal"), normal, config)
        return find_in_images(source, normal_source, normal, config)


def _pretrained_on(model: Model, listed: DataConfig) -> DataConfig:
    """It is read as training read it, whatever the flags say of the other data."""
    training = training_settings(model.origin)
    paths = tuple(map(Path, training.get("data") or ()))
    lists = {name: Path(training[name]) for name in ("train_split", "test_split") if training.get(name)}
    if not paths or not all(path.exists() for path in (*paths, *lists.values())):
        raise InputError(
            "The data that this model was pretrained on is not here, so say what is normal with --normal. It "
            "may be the same as --data, if most of that is normal."
        )
    log.info("Normal is what the run was pretrained on (--normal): %s.", some(paths, 3))
    return override(replace(listed, data=paths, group=training.get("group"), reading=Reading()), lists)
