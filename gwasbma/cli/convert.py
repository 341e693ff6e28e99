"""`gwasbma convert`."""

import click

from gwasbma.cli.console import capture_warnings, echo_message
from gwasbma.cli.inputs import GenotypeInput, genotype_options
from gwasbma.cli.run import cluster_options, find_command_inputs, open_checkpoints, refuse_replacing_inputs


@click.command()
@genotype_options
@click.option("-o", "--output", metavar="STORE.vcz", help="The store: a directory or an fsspec URL.")
@click.option("--force", is_flag=True, help="Replace a previous store.")
@cluster_options
@click.option("--dry-run", is_flag=True, help="Print how the inputs were parsed, and stop.")
def convert(
    *, genotypes: GenotypeInput, output: str | None, force: bool, threads: int | None, workers: int | None,
    scheduler: str | None, dry_run: bool,
) -> None:  # fmt: skip
    """Write genotypes as a VCF Zarr store.

    sgkit opens the store, and gwasbma reads it about as fast as a .bed.
    """
    from gwasbma.execution.cluster import use_scheduler
    from gwasbma.genotypes.decode_cache import read_metadata_only
    from gwasbma.genotypes.vcz.staging import claim_target
    from gwasbma.storage.directory import Directory

    if output is None and not dry_run:
        raise click.UsageError("Missing option '-o': name the store.")
    with capture_warnings():
        if output is None or dry_run:
            with read_metadata_only():
                genotypes.open_dataset()
            return
        target = Directory.from_location(output, allow_anonymous=False)
        if force and target.list_entries():
            refuse_replacing_inputs(output)
        with (
            claim_target(target, force=force) as workspace,
            use_scheduler(
                threads, workers, scheduler, open_checkpoints(workspace), inputs=find_command_inputs()
            ),
        ):
            ds = genotypes.open_dataset()
            from gwasbma.genotypes.vcz.convert import write_store

            write_store(ds, target, force=force)
    echo_message(f"The store is {target.name}.")
