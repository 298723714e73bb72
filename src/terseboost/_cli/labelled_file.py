"""A file of labelled rows for a fitted model, with the options that say how to read it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .._io.options import ReadOptions
    from .._io.prediction_input import LabelledData
    from .._model.model import Model


class LabelledFile(NamedTuple):
    path: Path | None
    read_options: "ReadOptions"
    target_columns: Sequence[str] = ()
    weight_column: str | None = None
    exposure_column: str | None = None

    def check_options(self) -> None:
        has_options = self.target_columns or self.weight_column or self.exposure_column
        if self.path is None and has_options:
            raise ValueError("--target, --weight and --exposure require a file of labelled rows.")

    def read(
        self, model: "Model", by: str | None = None, for_refit: bool = False
    ) -> "LabelledData":
        """Read the rows for `model`, and the column `by`. Without a path, every field is None.

        A refit requires the weight column that the model was fitted with.
        """
        # Lazy imports keep --help fast.
        from .._io.files import open_data
        from .._io.prediction_input import LabelledData, read_labelled

        if self.path is None:
            self.check_options()
            return LabelledData(None, None)
        return read_labelled(
            open_data(self.path, self.read_options),
            model,
            self.target_columns,
            self.weight_column,
            self.exposure_column,
            by=by,
            requires_weights=for_refit,
        )
