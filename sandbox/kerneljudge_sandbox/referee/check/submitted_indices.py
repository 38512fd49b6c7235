"""Running the reference with a submission's indices in place of those of its top-k, sort or argmax.

Among many tied keys, too many selections are right for any number of runs to show them all. So the
submission's is checked against the keys, and the reference goes on with it if they allow it.
"""

import torch

from kerneljudge_sandbox.referee.check.selections import KeySelection, a_step_up

_MIN_EQUAL_ROWS = 0.75  # A reference with atomics may not repeat itself exactly.


class SubmittedIndices:
    """The handlers of the selections in a series of runs of one call.

    `outputs` has the submission's and the reference's integer outputs, by their number. The first run uses
    `find_output`, and the later ones `substitute`.
    """

    def __init__(self, outputs: dict[int, tuple[torch.Tensor, torch.Tensor]]) -> None:
        self.index_outputs: set[int] = set()
        """The numbers of the outputs from which a selection's indices were taken."""
        self._outputs = outputs
        self._submitted: dict[int, torch.Tensor] = {}
        self._key_ranges: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        """For each of those selections, the lowest and the highest that each key has been in the runs."""

    def find_output(self, selection: KeySelection) -> None:
        """Look for an output in which the reference returns the selection's indices."""
        for number, (actual, expected) in self._outputs.items():
            submitted, returned = _as_rows(actual, selection), _as_rows(expected, selection)
            if submitted is None or returned is None:
                continue
            found = _as_indices(submitted, returned, selection)
            if found is None and (width := returned.shape[-1]) > 1:  # Each row may have an offset.
                offsets = returned.amin(-1, True) - selection.indices[..., :width].amin(-1, True)
                found = _as_indices(submitted - offsets, returned - offsets, selection)
            if found is None and returned.shape == selection.keys.shape:  # It may hold each key's rank.
                found = _as_indices(submitted.argsort(), returned.argsort(), selection)
            if found is not None:
                self.add(selection.number, found, [number])
                return

    def add(self, selection_number: int, indices: torch.Tensor, output_numbers: list[int]) -> None:
        self._submitted[selection_number] = indices
        self.index_outputs.update(output_numbers)

    def substitute(self, selection: KeySelection) -> None:
        """Put the submission's indices in the selection's result, in each row where the keys allow them."""
        if (submitted := self._submitted.get(selection.number)) is None:
            return
        keys, own = selection.ranking_keys(), selection.indices
        low, high = self._key_ranges.get(selection.number, (keys, keys))
        self._key_ranges[selection.number] = low, high = low.minimum(keys), high.maximum(keys)

        # Indices out of range, or repeated, must never reach the reference's later operators.
        chosen = submitted.clamp(0, keys.shape[-1] - 1)
        is_chosen = torch.zeros_like(keys, dtype=torch.bool).scatter_(-1, chosen, True)
        is_allowed = (chosen == submitted).all(-1) & (is_chosen.sum(-1) == chosen.shape[-1])
        if selection.is_stable:  # Without noise in its keys, it has only one right result.
            is_allowed &= (low != high).any(-1)
        chosen_keys = keys.gather(-1, chosen)
        # At best, each chosen key is as high as it can be, but no higher than those before it.
        at_best = a_step_up(chosen_keys).maximum(high.gather(-1, chosen)).cummin(-1).values
        is_allowed &= (is_chosen | (low <= at_best[..., -1:])).all(-1)
        if selection.is_sorted:  # Another order can still be right, if the reference goes on to change it.
            by_key = chosen.gather(-1, chosen_keys.argsort(descending=True, stable=True))
            chosen = chosen.where((low.gather(-1, chosen) <= at_best).all(-1, keepdim=True), by_key)

        others_first = own.gather(-1, is_chosen.gather(-1, own).byte().argsort(stable=True))
        whole = torch.cat([chosen, others_first], -1)[..., : own.shape[-1]]
        selection.replace_result(whole.where(is_allowed[..., None], own))


def _as_rows(output: torch.Tensor, selection: KeySelection) -> torch.Tensor | None:
    """An output in the shape of the indices, or of the first few in each row. None if it fits neither."""
    *rows, count = selection.indices.shape
    width, rest = divmod(output.numel(), torch.Size(rows).numel())
    if rest or not 0 < width <= count:
        return None
    moved = output.movedim(selection.dim, -1) if output.dim() == selection.indices.dim() else output
    return moved.reshape(*rows, width).long()


def _as_indices(
    submitted: torch.Tensor, returned: torch.Tensor, selection: KeySelection
) -> torch.Tensor | None:
    """The submitted rows without their padding, or None if the returned ones are not the selection's."""
    key_count = selection.keys.shape[-1]
    own = selection.indices[..., : returned.shape[-1]]
    is_index = (returned >= 0) & (returned != key_count)
    pair = returned.where(is_index, own), own
    # A few of the indices may come in any order. With all of them, only the order tells.
    first, second = pair if own.shape[-1] == key_count else (rows.sort().values for rows in pair)
    if is_index.any() and (first == second).all(-1).float().mean() > _MIN_EQUAL_ROWS:
        return submitted.where(is_index, own)
    return None
