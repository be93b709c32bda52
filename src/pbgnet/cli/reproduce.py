"""`pbgnet reproduce` and `pbgnet validate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pbgnet.cli import common
from pbgnet.errors import InputError

_FITS_WITH_A_FAULT = 16  # for each model; a fault that spoils half of them then raises the alarm

Jobs = Annotated[int | None, typer.Option(help="How many fits to run at once.")]


def reproduce(
    tasks: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TASK]...",
            help="Tasks, or the groups paper (the default), records, others, gaussian, cnn, transfer, tables, text.",
        ),
    ] = None,
    data_dir: Annotated[
        Path | None,
        typer.Option(envvar="PBGNET_DATA_DIR", help="A folder of data sets. Without it, they are downloaded."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for results. A run resumes from it.")] = Path("results"),
    full_grid: Annotated[
        bool, typer.Option("--full-grid", help="Search the paper's whole grid, which takes days.")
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
    from pbgnet.experiments import claim_validity, misuse, validity
    from pbgnet.experiments.display import markdown_table

    with progress.showing():
        repeats = -(-fits // len(validity.SCENARIOS))
        rows = validity.count_violations(repeats, seed=seed, jobs=jobs)
        further = claim_validity.count_violations(repeats, seed=seed, jobs=jobs)
        planted = {
            fault: validity.count_violations(_FITS_WITH_A_FAULT, fault=fault, seed=seed, only=where, jobs=jobs)
            for fault, where in validity.FAULTS.items()
        }
        for fault in claim_validity.FAULTS:
            planted[fault] = claim_validity.count_violations(2 * _FITS_WITH_A_FAULT, fault=fault, seed=seed, jobs=jobs)
        misused = misuse.count_violations(_FITS_WITH_A_FAULT, seed=seed, jobs=jobs)
    caught = {fault: any(row["alarm"] for row in found) for fault, found in planted.items()}
    caught |= {f"overruled: {row['case']}": row["false_if_overruled"] > 0 for row in misused}
    pooled = validity.pooled_alarms(rows) + validity.pooled_alarms(further, claim_validity.KINDS)
    passed = all(caught.values()) and not any(row["alarm"] for row in rows + further + misused) and not pooled
    if as_json:
        common.print_json(
            {
                "passed": passed,
                "delta": validity.DELTA,
                "results": rows,
                "claims": further,
                "misuse": misused,
                "planted": planted,
                "caught": caught,
            }
        )
    else:
        lines = [["Model", "Distribution", "Fits", *validity.BOUNDS, "Least gap"]]
        for row in rows:
            counts = [str(row["violations"].get(name, "")) for name in validity.BOUNDS]
            lines.append([row["scenario"], row["distribution"], str(row["fits"]), *counts, f"{row['least_gap']:.3f}"])
        print(f"Violations of each bound, at delta = {validity.DELTA}:\n\n{markdown_table(lines)}\n")
        lines = [["Claims", "Fits", "Refused", *claim_validity.KINDS]]
        for row in further:
            counts = [str(row["violations"].get(kind, "")) for kind in claim_validity.KINDS]
            lines.append([row["scenario"], str(row["fits"]), str(row["refused"]), *counts])
        print(f"Violations of each kind of claim. A table counts once:\n\n{markdown_table(lines)}\n")
        lines = [["Case", "Fits", "Stopped", "False", "False if overruled"]]
        lines += [
            [str(row[key]) for key in ("case", "fits", "stopped", "false", "false_if_overruled")] for row in misused
        ]
        print(f"Ordinary ways to break an assumption:\n\n{markdown_table(lines)}\n")
        for fault, found in planted.items():
            false = sum(max(row["violations"].values()) for row in found)
            total = sum(row["fits"] for row in found)
            print(f"Planted fault {fault!r}: {'caught' if caught[fault] else 'MISSED'}, {false} false in {total} fits.")
        print("No bound failed more often than delta allows." if passed else "FAILED.")
    if not passed:
        raise typer.Exit(1)
