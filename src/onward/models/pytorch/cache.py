"""One sequence's keys and values, which last from turn to turn."""

from torch import Tensor

from onward.models.pytorch.packing import Row, Span, shared_length

_SPARE = 256


class Cache:
    def __init__(self) -> None:
        self.token_ids: list[int] = []
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}

    def begin(self, token_ids: list[int], others: list["Cache"]) -> None:
        """Keep as much of the start of `token_ids` as this cache has, or as another can lend."""
        wanted = token_ids[:-1]  # The last is computed in any case, for its logits.
        best = max([self, *others], key=lambda each: shared_length(each.token_ids, wanted))
        length = shared_length(best.token_ids, wanted)
        if best is not self:
            self._layers = {number: _copied(layer, length, len(token_ids)) for number, layer in best._layers.items()}
        self.token_ids = wanted[:length]

    def add(self, token_ids: list[int], row: Row) -> None:
        """The cache has these tokens once the row has been through the model."""
        start, end = len(self.token_ids), len(self.token_ids) + len(token_ids)
        rows = row.extend(token_ids, start)

        def past(number: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
            if number not in self._layers or self._layers[number][0].shape[2] < end:
                self._layers[number] = _copied(self._layers.get(number, (keys, values)), start, end)
            its_keys, its_values = self._layers[number]
            its_keys[:, :, start:end], its_values[:, :, start:end] = keys[:, :, rows], values[:, :, rows]
            return its_keys[:, :, :end], its_values[:, :, :end]

        row.spans.append(Span(rows, past))
        self.token_ids += token_ids


def _copied(layer: tuple[Tensor, Tensor], length: int, room: int) -> tuple[Tensor, Tensor]:
    """With room to grow, so that a new token seldom needs a copy."""
    keys, values = (each.new_empty(*each.shape[:2], room + _SPARE, each.shape[3]) for each in layer)
    keys[:, :, :length], values[:, :, :length] = (each[:, :, :length] for each in layer)
    return keys, values
