"""Writes what a program has cost, for the end of `exec`'s summary."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from npucompat.model.costs import CardMemory, Costs, Counts, by_line, total

_MOST_LINES = 3
_Lines = Mapping[tuple[str, ...], Counts]


def size(count: int) -> str:
    """The units are those of torch_npu's own messages."""
    for unit, power in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >= 2**power:
            return f"{count / 2**power:.2f} {unit}"
    return f"{count} B"


def _memory(processes: Sequence[Costs]) -> Iterator[str]:
    """Processes may share a card at once or in turn, so their peaks cannot be added."""
    cards: dict[int, list[CardMemory]] = {}
    for memory in (memory for costs in processes for memory in costs.cards):
        cards.setdefault(memory.card, []).append(memory)
    alike: dict[str, list[str]] = {}
    for card, users in sorted(cards.items()):
        peak = max(users, key=lambda memory: memory.allocated)
        text = f"{size(peak.allocated)} allocated, {size(peak.reserved)} reserved"
        text += f", of {size(peak.capacity)}" if peak.capacity else ""
        text += f" (the largest of {len(users)} processes)" if len(users) > 1 else ""
        text += ". It ran out of memory." if any(memory.out_of_memory for memory in users) else ""
        alike.setdefault(text, []).append(str(card))
    for text, numbers in alike.items():
        yield f"  Peak memory of {'each of the cards' if len(numbers) > 1 else 'card'} {', '.join(numbers)}: {text}"


def _costliest(lines: _Lines, measure: Callable[[Counts], int]) -> Iterator[str]:
    ranked = sorted((places for places in lines if places), key=lambda places: -measure(lines[places]))
    for places in ranked[:_MOST_LINES]:
        if count := measure(lines[places]):
            yield f"    {count:>7,}  {places[0]}"
            yield from (f"{'':13}{place}" for place in places[1:])


def _launches(lines: _Lines) -> Iterator[str]:
    counts = total(lines.values())
    skipped = f", of which {counts.not_computed:,} were not computed" if counts.not_computed else ""
    yield f"  Kernel launches: {counts.kernels:,}{skipped}"
    yield from _costliest(lines, lambda line: line.kernels)
    yield f"  Legacy compiles: up to {counts.legacy_compiles:,}, for {counts.legacy:,} legacy launches"
    yield from _costliest(lines, lambda line: line.legacy_compiles)
    to_card = f"{counts.copies_to_card:,} to the card ({size(counts.bytes_to_card)})"
    yield f"  Copies: {to_card}, {counts.copies_to_host:,} to the host ({size(counts.bytes_to_host)})"
    yield from _costliest(lines, lambda line: line.copies_to_card + line.copies_to_host)
    yield f"  Waits for the card: {counts.waits:,}"
    yield from _costliest(lines, lambda line: line.waits)


def cost_lines(processes: Sequence[Costs]) -> Iterator[str]:
    if not processes:
        return
    yield "Costs:" if len(processes) == 1 else f"Costs of {len(processes)} processes together:"
    yield from _memory(processes)
    if any(costs.lines is not None for costs in processes):
        yield "  CANN's workspaces are not counted, so a real card needs more."
        yield from _launches(by_line(processes))
    if times := [costs.seconds for costs in processes if costs.seconds is not None]:
        yield "  That is what torch_npu's allocator held. CANN's and HCCL's own memory is not counted."
        yield f"  Time: {max(times):.1f} s from the import of torch_npu, with npucompat's tracing"
    if killed := sum(not costs.has_ended for costs in processes):
        yield f"  Processes that were killed: {killed}. About the last second of each is not counted."
