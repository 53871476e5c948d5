"""An answer counts as copied when an example in its prompt has the same output, or the same pattern."""

from collections.abc import Sequence

from epr_assets.data.patterns import pattern


def copied_from(
    text: str, prediction: str, hit_inputs: Sequence[str], hit_outputs: Sequence[str], abstract: bool
) -> int | None:
    """Give the rank, from 0, of the best hit that the prediction copies. An exact copy is an abstract one too."""
    wanted = pattern(text, prediction)
    for rank, (hit_input, hit_output) in enumerate(zip(hit_inputs, hit_outputs, strict=True)):
        if prediction == hit_output or (abstract and wanted == pattern(hit_input, hit_output)):
            return rank
    return None
