"""What every benchmark is given, and the tables that it prints."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks.inputs import CIFAR_FOLDER, Inputs
from benchmarks.measure import Command, Figures, compare, run

GANDATA = ("-m", "gandata")
CONVERTERS = ("-m", "benchmarks.converters")
LOADERS = ("-m", "benchmarks.loaders")
JOBS = ("-m", "benchmarks.jobs")
TORCH_LOADERS = ("-m", "benchmarks.torch_loaders")
AS_JPEG = ("--size", 256, "--encoding", "jpeg")


@dataclass(frozen=True)
class Bench:
    inputs: Inputs
    repeats: int
    scale: float
    peers: Mapping[str, Path]  # the program of each optional peer that is installed

    @property
    def out(self) -> Path:
        return self.inputs.folder / "out"

    def count(self, full: int) -> int:
        return max(12, round(full * self.scale))

    def dataset(self, name: str, source: Path, *options: object) -> Path:
        dest = self.inputs.folder / name
        run([*GANDATA, "convert", source, dest, *options])  # one that is up to date is kept
        return dest

    def cifar(self, count: int) -> Path:
        return self.dataset(f"records-{count}", self.inputs.cifar(self.count(count)) / CIFAR_FOLDER)

    def converting(self, title: str, commands: Mapping[str, Command], warm: bool = True) -> None:
        found = compare(commands, self.repeats, self.out, warm)
        ours = next(iter(found.values()))["seconds"]

        def row(f: Figures) -> str:
            ratio = f"{f['seconds'] / ours:7.2f}x the time (at least {f['lowest']:.2f}x)"
            return f"{f['seconds']:9.2f} s {ratio}"

        table(title, found, row)

    def program(self, contender: str) -> Command:
        peer = "TORCH" if contender in ("ImageFolder", "litdata", "WebDataset") else contender
        if peer in self.peers:
            return self.peers[peer], "-m", f"benchmarks.{peer.lower()}_peer"
        return TORCH_LOADERS if "Loader" in contender else LOADERS

    def written(self, kind: str, source: Path) -> Path:
        """Photos in litdata's or Mosaic's format."""
        if not (dest := source.with_name(f"{kind}-{source.name}")).exists():
            run([*self.program("litdata"), "write", kind, source, dest])
        return dest

    def ffcv(self, kind: str, source: Path) -> dict[str, tuple[str, Path]]:
        """FFCV as a contender if it is installed, with the source written in its own format."""
        if "FFCV" not in self.peers:
            return {}
        file = self.inputs.folder / f"{kind}.beton"
        if not file.exists():
            run([*self.program("FFCV"), "write", kind, source, file])
        return {"FFCV": (kind, file)}

    def loading(
        self, title: str, loaders: Mapping[str, tuple[str, Path]], program: Command = ()
    ) -> None:
        seconds = max(0.2, 8 * self.scale)
        commands = {
            name: [*(program or self.program(name)), *what, seconds]
            for name, what in loaders.items()
        }
        found = compare(commands, self.repeats)
        ours = next(iter(found.values()))["rate"]

        def row(f: Figures) -> str:
            above = (f["peak"] - f["baseline"]) / 1e6
            return (
                f"{f['rate']:9,.0f} images/s {ours / f['rate']:6.2f}x the time, "
                f"first batch {f['first']:4.1f} s, {above:5,.0f} MB above its imports"
            )

        table(title, found, row)


def table(title: str, found: Mapping[str, Figures], row: Callable[[Figures], str]) -> None:
    click.echo(f"\n{title}")
    for name, figures in found.items():
        peak = f", peak {figures['peak'] / 1e6:5,.0f} MB" if "peak" in figures else ""
        click.echo(f"  {name:<30}{row(figures)}{peak}")
