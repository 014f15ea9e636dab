"""Any model as a scikit-learn transformer."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

from cpc.runtime.device import choose_device
from encoders.errors import InputError
from encoders.models.base import Model
from encoders.models.build import ModelOrRun, as_model, load


class Embedder(TransformerMixin, BaseEstimator):
    """Turns each of a list of files, arrays or tables into one vector. Fitting learns nothing.

    `model` is a run folder, a loaded model or a Hugging Face model. `layer` and `pool` default to its own.
    Once it is fitted, `joblib.dump` saves the weights with it.

        pipeline = make_pipeline(cpc.Embedder("runs/speech"), StandardScaler(), LogisticRegression())
        pipeline.fit(files, labels).predict(["clip.flac"])
    """

    def __init__(
        self,
        model: ModelOrRun,
        layer: str | int | None = None,
        pool: str | None = None,
        sample_rate: float | None = None,
        device: str = "auto",
    ) -> None:
        self.model, self.layer, self.pool, self.sample_rate, self.device = (
            model,
            layer,
            pool,
            sample_rate,
            device,
        )

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Load the model, and check the layer and the pooling."""
        self.model_: Any = as_model(self.model)
        self._choices()
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Give (items, dim). A table of one column, as a ColumnTransformer passes it, is a list of items."""
        if isinstance(X, pd.DataFrame) and X.shape[1] == 1:
            X = X.iloc[:, 0]
        if isinstance(X, str | Path | pd.DataFrame) or not len(X):
            raise InputError("An Embedder takes a list of one or more files, arrays or tables.")
        options = self._choices() | ({} if self.sample_rate is None else {"sample_rate": self.sample_rate})
        model = self.model_.to(choose_device(self.device))
        return np.stack([model.embed(each, **options).numpy() for each in X])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Number the features."""
        choices = self._choices()
        return np.array([f"embedder{n}" for n in range(self.model_.pooled_width(**choices))], object)

    def _choices(self) -> dict[str, Any]:
        model = self.model_ if hasattr(self, "model_") else self.fit().model_
        model.require_pool(self.pool)
        if self.pool == "none":
            raise InputError("An Embedder gives one vector for each item, so `pool` cannot be none.")
        return {
            "layer": (layer := model.choose_layer(self.layer)),
            "pool": self.pool or model.default_pool(layer),
        }

    def __getstate__(self) -> dict[str, Any]:
        # A model's folder opens in every later release, which its classes need not.
        state = super().__getstate__()
        return {name: _packed(each) if isinstance(each, Model) else each for name, each in state.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(
            {name: _unpacked(each) if _is_packed(each) else each for name, each in state.items()}
        )


def _packed(model: Model) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        model.write(Path(folder))
        files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
    return {"model_files": files, "modules": model.custom._asdict()}


def _is_packed(value: object) -> bool:
    return isinstance(value, dict) and "model_files" in value


def _unpacked(packed: dict[str, Any]) -> Model:
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, content in packed["model_files"].items():
            Path(folder, name).write_bytes(content)
        model = as_model(load(Path(folder), **packed["modules"]))  # A copy maps none of the files.
    model.origin = None
    return model
