"""`gwasbma demo`: runs the other commands on small simulated studies."""

import multiprocessing
import os
import threading
from collections.abc import Generator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from gwasbma.cli.console import echo_message
from gwasbma.cli.demo import steps
from gwasbma.cli.demo.steps import Step, Transcript
from gwasbma.cli.process import prepare_process
from gwasbma.cli.run import cluster_options, force_option
from gwasbma.storage.results import stage_results, write_summary
from gwasbma.version import __version__

_MAX_PROCESSES = 4  # each imports every library


@click.command()
@click.option("-o", "--output", metavar="DIR", default="gwasbma-demo", help="The output directory.")
@force_option
@click.option("--no-report", is_flag=True, help="Skip the reports.")
@cluster_options
@click.option("--seed", type=click.IntRange(0), default=0, help="Seed of every random choice.")
def demo(output: str, force: bool, no_report: bool, **shared_options: Any) -> None:
    """Simulate small studies, and analyse them from symptoms and genotypes to loci and risk."""
    from dask.system import CPU_COUNT

    from gwasbma.report.page import Page

    echo_message("The first run after installing also compiles the kernels, which takes about a minute.")
    options = [f"--{name}={value}" for name, value in shared_options.items() if value is not None]
    options += ["--no-report"] * no_report
    uses_cluster = shared_options["workers"] or shared_options["scheduler"]
    process_count = 1 if uses_cluster else min(shared_options["threads"] or CPU_COUNT, _MAX_PROCESSES)
    page = Page("gwasbma on simulated studies", "Each command was run in this directory.")
    findings: dict[str, Any] = {}
    with (
        stage_results(output, force=force, kind="demo") as directory,
        closing(_run_steps(directory, options, shared_options["seed"], process_count)) as transcripts,
    ):
        for transcript in transcripts:
            findings |= transcript.findings
            for entry in transcript.entries:
                echo_message(f"\n{entry.heading}\n  $ {entry.command}\n  {entry.result}")
                page.add_section(entry.heading)
                page.add_command(entry.command)
                if (directory / entry.output / "report.html").exists():
                    page.add_link(f"Open the report in {entry.output}", f"{entry.output}/report.html")
                page.add_text(entry.result)
        if not no_report:
            (directory / "report.html").write_text(page.render_html(), "utf-8")
        provenance = {"version": __version__, "command": "gwasbma demo", "seed": shared_options["seed"]}
        write_summary(directory, "demo", findings | {"provenance": provenance})
    echo_message(
        f"\nResults are in {output}." + ("" if no_report else f" The report is {output}/report.html")
    )


def _run_steps(directory: Path, options: list[str], seed: int, process_count: int) -> Generator[Transcript]:
    """Yield the transcripts in order. Steps run in processes, as Numba compiles on one thread per process."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(process_count, context, _initialize_process, (directory.absolute(),)) as pool:

        def submit_steps(*batch: Step) -> dict[Step, Future[Transcript]]:
            return {step: pool.submit(steps.run_step, step, options, seed) for step in batch}

        try:
            futures = submit_steps(steps.simulate_study, steps.scan_families)
            yield futures[steps.simulate_study].result()
            # The longest steps start first.
            futures |= submit_steps(
                steps.scan_symptoms, steps.scan_study, steps.predict_risk,
                steps.scan_relatives, steps.fit_mixture,
            )  # fmt: skip
            yield from (futures[step].result() for step in steps.STEPS[1:])
        except BaseException:
            pool.kill_workers()
            raise


def _initialize_process(directory: Path) -> None:
    def exit_with_parent() -> None:
        """Prevent an orphan, which would wait for its next step forever."""
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    prepare_process()
    os.chdir(directory)
    threading.Thread(target=exit_with_parent, daemon=True).start()
