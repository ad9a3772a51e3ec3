"""Plans training batches: which examples form each step, and in what shape.

Examples are sorted by length and cut into strata, and every batch is dealt one example from each.
Half the strata are dealt by chance, and the others so as to even out the totals. So each batch is a
fair sample with nearly the same number of tokens, and one or two tight shapes hold them all. The
plan is a pure function of the seed and the epoch.
"""

import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from flaxcls.data.batches import Placement, Shape
from flaxcls.data.packing import assign_chunks, assign_rows, cut_into_chunks
from flaxcls.data.sampling import Sampler, each_once
from flaxcls.data.tokens import UNCHUNKED

MOST_SHAPES = 3
_SAMPLED_BATCHES = 64
# Attention costs about as much as the rest of a layer at this row width.
_WIDTH_THAT_DOUBLES_COST = 640


class Planner:
    """Each shape is a compilation: it is used only if it saves `shape_price` tokens an epoch."""

    def __init__(
        self,
        lengths: Int[np.ndarray, " examples"],
        batch_size: int,
        micro_batches: int = 1,
        shards: int = 1,
        shape_price: float = 0,
        width_multiple: int = 8,
        segment_length: int = UNCHUNKED,
        sampler: Sampler | None = None,
    ) -> None:
        self._lengths, self._segment_length = lengths, segment_length
        self._bounds, self._choose, per_text = sampler or each_once(lengths)
        self.steps_per_epoch = math.ceil(len(self._bounds) / (batch_size * per_text))
        # The longest example of every stratum: no batch can be harder to fit.
        self._ceiling = np.sort(self._bounds)[::-1][:: self.steps_per_epoch]
        self._ceiling_chunks = cut_into_chunks(self._ceiling, segment_length)[1]
        self._micro_batches = micro_batches
        self._shards = shards
        self._width_multiple = width_multiple
        self.shapes = self._choose_shapes(shape_price)

    def steps(self, seed: int, start: int, stop: int) -> Iterator[Placement]:
        """The batches of steps `start` to `stop`, counted across epochs."""
        for step in range(start, stop):
            epoch, index = divmod(step, self.steps_per_epoch)
            if step == start or index == 0:
                batches = self._deal(np.random.default_rng([seed, epoch]))
            yield self._place(self._choose(_filled(batches[index]), (seed, epoch)))

    def _deal(self, rng: np.random.Generator) -> Int[np.ndarray, "steps strata"]:
        """One epoch's batches, each with its longest example first. -1 marks a gap."""
        shuffled = rng.permutation(len(self._bounds))  # breaks ties between equal lengths
        strata = np.full((len(self._ceiling), self.steps_per_epoch), -1)
        # NumPy sorts small integer types in linear time.
        longest = self._ceiling[0]
        shortfalls = (longest - self._bounds).astype(np.min_scalar_type(longest))
        strata.ravel()[: len(shuffled)] = shuffled[np.argsort(shortfalls[shuffled], kind="stable")]
        by_chance, to_even_out = strata[::2], strata[1::2]
        rng.permuted(by_chance, axis=1, out=by_chance)
        lengths = np.append(self._bounds, 0)
        loads = lengths[by_chance].sum(axis=0) + rng.random(self.steps_per_epoch)
        for stratum in to_even_out:  # its longest example goes to the lightest batch
            stratum[np.argsort(loads)] = stratum.copy()
            loads += lengths[stratum]
        return strata.T

    def _place(self, examples: Int[np.ndarray, " examples"]) -> Placement:
        lengths = self._lengths[examples]
        owners, chunks = cut_into_chunks(lengths, self._segment_length)
        longest = self._longest_segment(lengths)
        for shape in self.shapes:
            if longest <= shape.width:
                rows = self._rows(lengths, shape.width)
                needed = self._shape_for(rows, shape.width)
                if needed.rows <= shape.rows and needed.slots <= shape.slots:
                    return Placement(examples[owners], rows, shape, chunks)
        # Best fit can pack shorter segments worse. The ceiling's rows always have room.
        shape, firsts = self.shapes[-1], np.flatnonzero(self._ceiling_chunks == 0)
        rows = self._rows(self._ceiling, shape.width)[firsts[owners] + chunks]
        return Placement(examples[owners], rows, shape, chunks)

    def _shape_for(self, rows: Int[np.ndarray, " examples"], width: int) -> Shape:
        groups = self._micro_batches * self._shards
        # Slots are cheap; spare ones keep their count from deciding what fits.
        most = len(self._ceiling_chunks)
        roomy = min(most, 2 * math.ceil(most / groups))
        slots = max(roomy, int(np.bincount(rows % groups).max()))
        return Shape(self._micro_batches, self._shards, int(rows.max()) // groups + 1, width, slots)

    def _choose_shapes(self, price: float) -> list[Shape]:
        """The cheapest few shapes for a typical epoch, cheapest first; the last holds any batch."""
        rng, epochs = np.random.default_rng(0), -(-_SAMPLED_BATCHES // self.steps_per_epoch)
        batches = np.concatenate([self._deal(rng) for _ in range(epochs)])
        batches = batches[np.argsort(self._bounds[batches[:, 0]], kind="stable")]
        picks = np.linspace(0, len(batches) - 1, min(len(batches), _SAMPLED_BATCHES)).astype(int)
        samples = [self._bounds[_filled(batch)] for batch in batches[picks]]

        costs: dict[Shape, np.ndarray] = {}  # of each sample; infinite where it does not fit
        holds_all = []
        narrowest, longest = map(self._longest_segment, (samples[0], self._ceiling))
        for width in _widths(narrowest, longest, self._width_multiple):
            needs = [self._tightest(lengths, width) for lengths in samples]
            worst = self._tightest(self._ceiling, width)
            for shape in filter(None, dict.fromkeys([*needs, worst])):
                fits = [need is not None and need.rows <= shape.rows for need in needs]
                costs[shape] = np.where(fits, _cost(shape), np.inf)
            if worst:
                holds_all.append(worst)

        def epoch_cost(shapes: list[Shape]) -> float:
            each = np.array([costs[shape] for shape in shapes])
            each[-1] = _cost(shapes[-1])
            used = len(set(each.argmin(axis=0).tolist()))  # a shape is compiled when first needed
            return each.min(axis=0).mean() * self.steps_per_epoch + used * price + len(shapes)

        choices = []
        for last in holds_all:
            choices.append([last])
            while len(choices[-1]) < MOST_SHAPES:
                choices.append(min(([shape, *choices[-1]] for shape in costs), key=epoch_cost))
        *cheaper, last = min(choices, key=epoch_cost)
        return [*sorted(cheaper, key=_cost), last]

    def _tightest(self, lengths: Int[np.ndarray, " examples"], width: int) -> Shape | None:
        fits = self._longest_segment(lengths) <= width
        return self._shape_for(self._rows(lengths, width), width) if fits else None

    def _longest_segment(self, lengths: Int[np.ndarray, " examples"]) -> int:
        return min(int(lengths.max()), self._segment_length)

    def _rows(
        self, lengths: Int[np.ndarray, " examples"], width: int
    ) -> Int[np.ndarray, " segments"]:
        if self._ceiling[0] <= self._segment_length:
            return assign_rows(lengths, width)
        groups = self._micro_batches * self._shards
        return assign_chunks(lengths, self._segment_length, width, groups)


def _filled(batch: Int[np.ndarray, " strata"]) -> Int[np.ndarray, " examples"]:
    return batch[batch >= 0]


def _cost(shape: Shape) -> float:
    return shape.tokens * (1 + shape.width / _WIDTH_THAT_DOUBLES_COST)


def _widths(narrowest: int, longest: int, multiple: int) -> list[int]:
    """Row widths worth trying. Somewhat wider than the longest example often packs tighter."""
    spread = [*np.geomspace(narrowest, max(1.5 * longest, 96), 24), longest]
    return sorted({multiple * math.ceil(width / multiple) for width in spread})
