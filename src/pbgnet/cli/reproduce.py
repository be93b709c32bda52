"""`pbgnet reproduce` and `pbgnet validate`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from pbgnet.cli import common
from pbgnet.errors import InputError

_FITS_WITH_A_FAULT = 32  # a fault that spoils a third of them then raises the alarm
_FITS_OF_A_MISUSE = 16

Jobs = Annotated[int | None, typer.Option(help="How many fits to run at once.")]


def reproduce(
    tasks: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TASK]...",
            help="Tasks, or the groups paper (the default), hidden, sweeps, records, others, gaussian, cnn, transfer, "
            "tables and text.",
        ),
    ] = None,
    data_dir: Annotated[
        Path | None,
        typer.Option(envvar="PBGNET_DATA_DIR", help="A folder of data sets. Without it, they are downloaded."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for results. A run resumes from it.")] = Path("results"),
    full_grid: Annotated[
        bool,
        typer.Option("--full-grid", help="Search the paper's whole grid, which takes from minutes to hours a task."),
    ] = False,
    model: Annotated[
        list[str] | None, typer.Option(help="Run only the rows with this model's name. Repeatable.")
    ] = None,
    splits: Annotated[int | None, typer.Option(min=1, help="Random splits to average; by default 3 or 1.")] = None,
    jobs: Jobs = None,
    as_json: common.AsJson = False,
) -> None:
    """Run published experiments, and print our figures beside theirs."""
    from pbgnet.experiments import catalog, display, runner

    if data_dir is not None and not data_dir.is_dir():
        raise InputError(f"The data folder {data_dir} does not exist. Correct --data-dir, or leave it out to download.")
    asked = tasks or ["paper"]
    names = dict.fromkeys(name for task in asked for name in catalog.GROUPS.get(task, (task,)))
    offered = [experiment for name in names for experiment in catalog.experiments(name, full_grid)]
    chosen = [experiment for experiment in offered if not model or experiment.name in model]
    if not chosen:
        raise InputError(f"No row has that --model. Choose from: {', '.join(dict.fromkeys(e.name for e in offered))}.")
    # A task that was asked for by name must run, so find missing data before the hours of fitting.
    for load in {e.task: e.load for e in chosen if e.task in asked}.values():
        load(data_dir, 0)

    rows: list[dict[str, Any]] = []
    skipped: dict[str, str] = {}
    for number, experiment in enumerate(chosen, 1):
        if experiment.task in skipped:
            continue
        common.note(f"[{number}/{len(chosen)}] {experiment.task}: {experiment.name}")
        try:
            runs = [runner.run_split(experiment, k, data_dir, out, jobs) for k in range(splits or experiment.splits)]
        except InputError as error:
            # One missing data set should not stop a whole group.
            if experiment.task in asked:
                raise
            skipped[experiment.task] = str(error)
            common.note(f"Skipped {experiment.task}: {error}")
            continue
        rows.append(runner.summarise(experiment, runs))
    if not rows:
        raise InputError("No task could run. Give --data-dir a folder with the data sets.")
    runner.write_json({"results": rows, "skipped": skipped}, out / "results.json")
    display.save_plot(rows, out / "results.png")
    if display.rival_pairs(rows):
        display.save_ratio_plot(rows, out / "by-hand.png")
    if any(row["task"] in catalog.GROUPS["sweeps"] for row in rows):
        display.save_sweep_plot(rows, out / "sweeps.png")
    common.note(f"Wrote {out / 'results.json'}, and the plots beside it.")
    if as_json:
        common.print_json({"results": rows, "skipped": skipped})
    else:
        print(display.results_table(rows))


def validate(
    fits: Annotated[int, typer.Option(min=1, help="At least how many fits to run.")] = 1000,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other samples.")] = 0,
    jobs: Jobs = None,
    as_json: common.AsJson = False,
) -> None:
    """Count false certificates where the truth is known, and check that planted faults are caught."""
    from pbgnet import progress
    from pbgnet.experiments import misuse, scenarios, validity
    from pbgnet.experiments.display import markdown_table

    simulate = partial(validity.simulate, seed=seed, jobs=jobs)
    with progress.showing():
        rows = simulate(scenarios.TRIALS, -(-fits // len(scenarios.TRIALS)))
        planted = simulate(scenarios.PLANTED, _FITS_WITH_A_FAULT, label="Fits with a planted fault")
        misused = simulate(misuse.GUARDED, _FITS_OF_A_MISUSE, label="Fits that break an assumption")
        overruled = simulate(misuse.OVERRULED, _FITS_OF_A_MISUSE, label="The same, with the guards overruled")
    totals = validity.totals(rows)
    caught = {row["scenario"]: row["alarm"] for row in planted}
    caught |= {f"overruled: {row['scenario']}": any(row["violations"].values()) for row in overruled}
    never_ran = any(row["stopped"] == row["fits"] > 5 for row in rows)
    passed = (
        all(caught.values()) and not never_ran and not any(row["alarm"] for row in [*rows, *misused, *totals.values()])
    )
    if as_json:
        found = {"results": rows, "totals": totals, "misuse": misused, "overruled": overruled, "planted": planted}
        common.print_json({"passed": passed, "delta": validity.DELTA, **found, "caught": caught})
    else:
        for title, part in {
            f"False claims of each kind, at delta = {validity.DELTA}. A table of claims counts once": rows,
            "Ordinary ways to break an assumption": misused,
            "The same, with the guards overruled": overruled,
            "Planted faults": planted,
        }.items():
            cells = [["", "Fits", "Stopped", "False claims"]]
            for row in part:
                false = ", ".join(f"{kind} {count}" for kind, count in row["violations"].items() if count)
                cells.append([row["scenario"], str(row["fits"]), str(row["stopped"]), false or "none"])
            print(f"{title}:\n\n{markdown_table(cells)}\n")
        print(
            "False in all: "
            + "; ".join(f"{kind} {each['false']} of {each['fits']:,}" for kind, each in totals.items())
            + "."
        )
        for fault in (fault for fault, noticed in caught.items() if not noticed):
            print(f"MISSED: {fault}.")
        print("No bound failed more often than delta allows, and each fault was caught." if passed else "FAILED.")
    if not passed:
        raise typer.Exit(1)
