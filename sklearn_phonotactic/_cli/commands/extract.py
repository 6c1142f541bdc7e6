"""The ``extract`` command."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...io import write_ivectors
from ..inputs import add_ids_to_errors
from ..model import LoadedModel
from ..outputs import check_outputs
from ..terminal import logger, print_json, print_table


def run_extract(args: Namespace) -> None:
    """Print or write each utterance's iVector."""
    check_outputs(args)
    model = LoadedModel(args)
    if not (extractor := model.find_extractor()):
        raise ValueError(
            f"{args.model} has no step that makes iVectors. Train on tokens or with "
            "--front-end phones, or use a model with an SnGMTransformer."
        )
    del model.steps[extractor.step_index + 1 :]
    utterances = model.read_utterances(allow_missing=True)
    final_input = model.transform_readable(utterances)
    ids, X, errors = final_input.utterances.ids, final_input.X, final_input.errors
    with add_ids_to_errors(ids):
        ivectors = np.asarray(extractor.extract(X)) if ids else np.empty((0, 0))
    if args.output:
        final_input.print_skipped()
        if ids:
            write_ivectors(args.output, ids, ivectors)
            logger.info(f"Saved {args.output}")
    elif args.json:
        print_json(_iter_records(utterances.ids, ivectors, errors))
    else:
        print_table(_iter_rows(utterances.ids, ivectors, errors))
    final_input.raise_on_errors()


def _iter_records(
    ids: list[str], ivectors: NDArray, errors: dict[str, str]
) -> Iterator[dict[str, Any]]:
    # Converting to str first gives float32 values their shortest representation.
    rows = (list(map(float, row.astype(str))) for row in ivectors)
    for key in ids:
        if key in errors:
            yield {"id": key, "ivector": None, "error": errors[key]}
        else:
            yield {"id": key, "ivector": next(rows)}


def _iter_rows(
    ids: list[str], ivectors: NDArray, errors: dict[str, str]
) -> Iterator[list[Any]]:
    rows, n_components = iter(ivectors), ivectors.shape[1]
    yield ["id", *(f"w{i}" for i in range(n_components)), *["error"] * bool(errors)]
    for key in ids:
        if key in errors:
            yield [key, *[""] * n_components, errors[key]]
        else:
            yield [key, *next(rows), *[""] * bool(errors)]
