"""Speed, memory and agreement of embedding, streaming, ONNX and imported models. Linux only."""

import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
import tyro
from benchmarking import median_seconds, process_bytes

import encoders
from cpc import make_config
from cpc.cli.process import set_up_process
from cpc.data.config import DataConfig
from cpc.features.embedding import embed_all
from cpc.sharing.cpc_audio import import_checkpoint
from cpc.sharing.onnx_file import export_onnx
from encoders.models.audio import AudioModel
from encoders.models.build import build_model

RATE, UTTERANCES, ROUNDS = 16_000, 20, 3


def embed_folder(run: Path, data: Path, out: Path) -> tuple[float, float]:
    """Seconds, and the MB added to a process that has its libraries loaded."""
    set_up_process()
    before, start = process_bytes("VmRSS"), time.perf_counter()
    embed_all(run, DataConfig((data,), cache_dir=out.parent), out, "context", "none", "cpu", False)
    return time.perf_counter() - start, (process_bytes("VmHWM") - before) / 1e6


def whole_files(run: Path, data: Path, files: list[Path], scratch: Path) -> None:
    with soundfile.SoundFile(long := scratch / "long.flac", "w", RATE, 1) as file:
        while file.frames < 3 * 3600 * RATE:
            for path in files:
                file.write(soundfile.read(path, 3 * 3600 * RATE - file.frames, dtype="int16")[0])
    for name, source, paths in (("The folder", data, files), ("One 3-hour file", long, [long])):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, added = pool.submit(embed_folder, run, source, scratch / name).result()
        speed = sum(soundfile.info(path).duration for path in paths) / seconds
        print(f"{name}: {speed:,.0f}x real time, with decoding and writing; {added:,.0f} MB added.")


def streaming(model: AudioModel, clips: list[np.ndarray]) -> None:
    threads, speech = torch.get_num_threads(), np.concatenate(clips[:4])
    torch.set_num_threads(1)
    chunks = np.split(speech, range(RATE // 50, len(speech), RATE // 50))
    seconds = median_seconds(lambda: list(model.stream().over(chunks)))
    error = (torch.cat(list(model.stream().over(chunks))) - model.embed(speech)).abs().max()
    torch.set_num_threads(threads)
    print(f"20 ms chunks on one core: {len(speech) / RATE / seconds:.0f}x real time, {error:.1g} from whole.")


def onnx(run: Path, model: AudioModel, clips: list[np.ndarray], scratch: Path) -> None:
    import onnxruntime

    export_onnx(run, scratch / "model.onnx", False)
    session, errors = onnxruntime.InferenceSession(scratch / "model.onnx"), []
    for clip in clips:
        found = session.run(["context"], {"x": clip[None, :, None], "lengths": np.array([len(clip)])})[0][0]
        errors.append(np.abs(found - model.embed(clip).numpy()).max())
    print(f"ONNX Runtime is within {np.max(errors):.1g} of torch.")


def against_cpc_audio(checkout: Path, clips: list[np.ndarray], scratch: Path) -> None:
    np.savez(scratch / "clips.npz", *clips)

    def theirs(cell: str) -> float:
        worker = Path(__file__).with_name("embedding_worker.py")
        return float(subprocess.check_output([sys.executable, worker, checkout, cell, scratch]))

    for cell in ("GRU", "LSTM"):
        theirs(cell)
        model: Any = import_checkpoint(scratch / "checkpoint_0.pt", scratch / cell, False)
        expected = np.load(scratch / "features.npz").values()
        errors = [np.abs(model.embed(x).numpy() - c).max() for x, c in zip(clips, expected, strict=True)]
        print(f"An imported {cell} model is within {np.max(errors):.1g} of CPC_audio itself.")
    ours: Any = build_model(make_config("speech-modified").model).eval()
    duration = sum(map(len, clips)) / RATE
    rounds = [
        (median_seconds(lambda: list(map(ours.embed, clips)), calls=1), theirs("GRU")) for _ in range(ROUNDS)
    ]
    own, peer = np.median(rounds, axis=0)
    print(
        f"speech-modified: {duration / own:.0f}x real time, and CPC_audio {duration / peer:.0f}x: "
        f"{peer / own:.2f} times."
    )


def main(run: Path, data: Path, cpc_audio: Path | None = None) -> None:
    """Equalities are the largest differences in the context, on real speech.

    Args:
        run: A run of speech-small.
        data: A folder of FLAC files at 16 kHz, such as librispeech-mini/test-clean.
        cpc_audio: A checkout of facebookresearch/CPC_audio. Without one, it is not compared.
    """
    files, model = sorted(data.rglob("*.flac")), encoders.load(run)
    assert isinstance(model, AudioModel)
    clips = [soundfile.read(path, dtype="float32")[0] for path in files[:: max(1, len(files) // UTTERANCES)]]
    with tempfile.TemporaryDirectory() as scratch:
        if cpc_audio is not None:
            against_cpc_audio(cpc_audio, clips, Path(scratch))
        streaming(model, clips)
        onnx(run, model, clips, Path(scratch))
        whole_files(run, data, files, Path(scratch))


if __name__ == "__main__":
    set_up_process()
    tyro.cli(main)
