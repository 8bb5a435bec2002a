"""What a loader's saved state says of its stream, and whether another loader may continue it."""

from collections.abc import Mapping, Sequence
from typing import Any

from gandata._base.console import warn
from gandata._base.errors import UsageError
from gandata._dataset.mixture import Mixture

State = dict[str, Any]


def described(data: Mixture, seed: int, batch_size: int, selection: str) -> State:
    """All that decides the order. It is the same on every rank."""
    return {
        "seed": seed,
        "batch_size": batch_size,
        "split": data.split,
        "fingerprint": data.info().fingerprint,
        "selection": selection,
    }


def class_lists(data: Mixture) -> State:
    return {"classes": {name: list(f.names) for name, f in data.schema.items() if f.names}}


def check(state: Any, ours: State, fixed: Sequence[str], loader: str) -> None:
    """`fixed` names the settings that must not have changed."""
    if not isinstance(state, Mapping) or ours.keys() - state.keys() - {"classes"}:
        raise UsageError(f"This is not what a gandata.{loader}'s state_dict() returns.")
    for name in (name for name in fixed if state[name] != ours[name]):
        raise UsageError(
            f"The state was saved with {name}={state[name]}, and this loader has "
            f"{name}={ours[name]}, so it would not continue that stream. Use the same {name}, "
            "or leave the state out."
        )
    for field, names in state.get("classes", {}).items():
        now = ours["classes"].get(field, ())
        for number, (name, current) in enumerate(zip(names, now, strict=False)):
            if name != current:
                went = f"has the id {now.index(name)}" if name in now else "is gone"
                raise UsageError(
                    f"When the state was saved, the class {name!r} of {field} had the id {number}. "
                    f"It now {went}, and {number} is {current!r}, so the model would train on "
                    "wrong labels. To keep the ids, pass the loader a list of the old dataset "
                    "and one with the new examples. Or start a new run."
                )
    if any(state[name] != ours[name] for name in ("split", "fingerprint", "selection")):
        warn(
            "The state was saved for another dataset, split, selection, weights or shapes. The "
            "loader goes on at the same place in its own order."
        )
